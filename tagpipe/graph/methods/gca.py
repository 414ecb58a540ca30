"""GCA, from "Graph Contrastive Learning with Adaptive Augmentation" (Zhu et al. 2021)."""

from typing import Any, Literal, get_args

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.linalg import eigsh
from torch import Tensor

from tagpipe.config.component import Context, SearchSpace
from tagpipe.graph.inputs import Inputs
from tagpipe.graph.method import Method, TrainedMethod
from tagpipe.graph.methods.grace import GRACE
from tagpipe.graph.nn.views import ViewSampler
from tagpipe.graph.presets import gca_paper_settings
from tagpipe.ops.adjacency import Adjacency
from tagpipe.ops.ppr import ppr
from tagpipe.ops.sparse import Sparse
from tagpipe.runtime import scratch
from tagpipe.runtime.devices import CPU

Centrality = Literal["degree", "pagerank", "eigenvector"]
MAX_DROP = 0.7
PAGERANK_STEPS = 100
PAGERANK_RESTART = 0.15


class GCA(GRACE):
    """GRACE, with views that drop the edges and feature columns of central nodes less often.

    Given a centrality c, the importance of edge (i, j) is (c_i + c_j) / 2, and that of column k is Σ_i |x_ik| · c_i.
    With g = log(importance), each is dropped with probability

        min(p · (max g − g) / (max g − mean g), 0.7)

    Args:
        in_channels: The number of feature columns.
        settings: GRACE's, whose `edge_drop` and `column_drop` are p, and `centrality`, which is c. The formula would
            stretch importances that differ only by noise, so with `column_rates=auto` the columns are dropped
            uniformly if they were standardised or differ no more than by chance. `adaptive` always applies it.
    """

    class Settings(GRACE.Settings):
        centrality: Centrality = "degree"
        column_rates: Literal["auto", "adaptive"] = "auto"

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        return gca_paper_settings(context)

    @classmethod
    def search_space(cls, settings: Method.Settings) -> SearchSpace:
        return super().search_space(settings) | {"centrality": list(get_args(Centrality))}

    @classmethod
    def view_sampler(cls, inputs: Inputs, settings: TrainedMethod.Settings, generator: torch.Generator) -> ViewSampler:
        assert isinstance(settings, GCA.Settings)
        centrality = node_centrality(inputs.adjacency, settings.centrality)
        edges = centrality[inputs.edge_index.cpu()].sum(0) / 2
        columns = column_importance(inputs.x, centrality)
        if settings.column_rates == "auto" and (
            inputs.standardised or not differs_beyond_chance(columns, inputs.x, centrality)
        ):
            columns = torch.ones_like(columns)
        edge_rates = [drop_rates(edges, p) for p in settings.edge_drop]
        column_rates = [drop_rates(columns, p) for p in settings.column_drop]
        return ViewSampler(inputs.adjacency, edge_rates, column_rates, generator)


def drop_rates(importance: Tensor, p: float) -> Tensor:
    """Apply GCA's formula. If all importances tie, the rate is p. An importance of 0 counts as the smallest one."""
    positive = importance[importance > 0].double()
    if len(positive) == 0 or positive.max() <= positive.min() * (1 + 1e-5):
        return torch.full(importance.shape, p)
    g = importance.double().clamp(min=positive.min()).log()
    return (p * (g.max() - g) / (g.max() - g.mean())).clamp(max=MAX_DROP).float()


def column_importance(x: Tensor | Sparse, centrality: Tensor, power: int = 1) -> Tensor:
    """Σ over nodes of |x| · c. Testing `x != 0` instead would make all dense columns tie."""
    if isinstance(x, Sparse):
        return (x.with_values(x.values.abs() ** power).T @ centrality.to(x.values)[:, None])[:, 0].cpu()
    parts = [centrality[rows].to(x) @ x[rows].abs().pow_(power) for rows in scratch.chunks(*x.shape)]
    return torch.stack(parts).sum(0).cpu()


def differs_beyond_chance(importance: Tensor, x: Tensor | Sparse, centrality: Tensor) -> bool:
    """Whether the columns' importances vary more than twice as much as they would with the nodes drawn anew."""
    share = torch.full((x.shape[0],), 1 / x.shape[0])
    variance = column_importance(x, share, 2) - column_importance(x, share).square()
    by_chance = variance.mean() * centrality.square().sum()
    return len(importance) > 1 and bool(importance.var() > 2 * by_chance)


def node_centrality(adjacency: Adjacency, kind: Centrality) -> Tensor:
    size = adjacency.num_nodes
    target, source = (ends[adjacency.is_edge].cpu().numpy() for ends in (adjacency.target, adjacency.source))
    links = sp.csr_array((np.ones(len(source)), (target, source)), shape=(size, size))
    degree = links.sum(axis=1)
    if kind == "degree" or links.nnz == 0:
        return torch.from_numpy(degree)
    if kind == "pagerank":
        walk = Sparse.from_scipy(links / np.maximum(degree, 1), CPU)
        return ppr([walk] * PAGERANK_STEPS, torch.ones(size, 1, dtype=torch.float64), PAGERANK_RESTART)[:, 0]
    # Outside the dominant component the true values are 0 and the computed ones noise; a floor makes them tie.
    vector = np.abs(eigsh(links, k=1, which="LA", v0=np.ones(size))[1][:, 0]) if degree.std() else np.ones(size)
    return torch.from_numpy(np.maximum(vector, 1e-8))
