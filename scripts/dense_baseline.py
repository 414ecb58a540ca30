"""GRACE as it is usually written: GCNConv, copied features, and four dense similarity matrices under autograd."""

import time

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv
from torch_geometric.utils import dropout_edge

HIDDEN, TEMPERATURE = 128, 0.4


def one_side(u: Tensor, v: Tensor) -> Tensor:
    within, between = torch.exp(u @ u.T / TEMPERATURE), torch.exp(u @ v.T / TEMPERATURE)
    return -torch.log(between.diag() / (within.sum(1) + between.sum(1) - within.diag()))


def epoch_seconds(data: Data, epochs: int) -> float:
    """The mean time of an epoch, after one to warm up."""
    first, second = GCNConv(data.num_features, 2 * HIDDEN), GCNConv(2 * HIDDEN, HIDDEN)
    projector = nn.Sequential(nn.Linear(HIDDEN, HIDDEN), nn.ELU(), nn.Linear(HIDDEN, HIDDEN))
    optimizer = torch.optim.Adam(nn.ModuleList([first, second, projector]).parameters(), 5e-4, weight_decay=1e-5)

    def view(edge_drop: float, column_drop: float) -> Tensor:
        edges, x = dropout_edge(data.edge_index, edge_drop)[0], data.x.clone()
        x[:, torch.rand(x.shape[1]) < column_drop] = 0
        return normalize(projector(second(first(x, edges).relu(), edges).relu()))

    def epoch() -> None:
        optimizer.zero_grad()
        u, v = view(0.2, 0.3), view(0.4, 0.4)
        ((one_side(u, v) + one_side(v, u)) / 2).mean().backward()
        optimizer.step()

    epoch()
    started = time.perf_counter()
    for _ in range(epochs):
        epoch()
    return (time.perf_counter() - started) / epochs
