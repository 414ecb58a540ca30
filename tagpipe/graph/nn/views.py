"""Random views of a graph. GRACE (Zhu et al. 2020) drops uniformly; GCA (Zhu et al. 2021) spares what is central."""

from typing import Literal, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.linalg import eigsh
from torch import Tensor

from tagpipe.ops.adjacency import Adjacency
from tagpipe.ops.ppr import ppr
from tagpipe.ops.sparse import Sparse
from tagpipe.runtime import scratch
from tagpipe.runtime.devices import CPU

Centrality = Literal["degree", "pagerank", "eigenvector"]
MAX_DROP = 0.7
PAGERANK_STEPS = 100
PAGERANK_RESTART = 0.15


class View(NamedTuple):
    adjacency: Sparse | list[Sparse]  # for a batch, one for each hop from the outermost in
    columns: Tensor | None = None  # [columns]: 1 where a feature column is kept, 0 where it is dropped
    shuffle: Tensor | None = None  # whose features each node has

    def hops(self, count: int) -> list[Sparse]:
        return self.adjacency if isinstance(self.adjacency, list) else [self.adjacency] * count


class ViewSampler:
    def __init__(
        self,
        adjacency: Adjacency,
        x: Tensor | Sparse,
        edge_drop: tuple[float, float],
        column_drop: tuple[float, float],
        generator: torch.Generator,
        centrality: Tensor | None = None,
        column_importance: Tensor | None = None,
    ) -> None:
        """Edges between nodes of high `centrality` are dropped less often, and so are important columns."""
        self._adjacency, self._generator = adjacency, generator
        is_edge = adjacency.is_edge.cpu()
        central = torch.ones(adjacency.num_nodes) if centrality is None else centrality
        edges = (central[adjacency.source.cpu()] + central[adjacency.target.cpu()])[is_edge] / 2
        columns = torch.ones(x.shape[1]) if column_importance is None else column_importance
        self._edge_rates = [torch.zeros(len(is_edge)).masked_scatter(is_edge, drop_rates(edges, p)) for p in edge_drop]
        self._column_rates = [drop_rates(columns, p) for p in column_drop]

    def draw(self) -> list[View]:
        return [View(self.edges(side), self.columns(side)) for side in (0, 1)]

    def edges(self, side: int) -> Sparse:
        return self._adjacency.normalised(self._keep(self._edge_rates[side]).to(self._adjacency.source.device))

    def columns(self, side: int) -> Tensor:
        return self._keep(self._column_rates[side]).to(self._adjacency.whole.values)

    def _keep(self, rates: Tensor) -> Tensor:
        # Drawn on the CPU, so that a seed gives the same views on every device.
        return torch.rand(len(rates), generator=self._generator) >= rates


def drop_rates(importance: Tensor, p: float) -> Tensor:
    """min(p · (max g − g) / (max g − mean g), 0.7) with g = log(importance).

    Where all tie the formula is 0/0, and the rate is p. What has no importance (log 0) ranks with the least.
    """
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
