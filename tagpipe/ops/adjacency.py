"""The normalised adjacency Â, with edges dropped or not, and smoothing by it."""

from collections.abc import Callable, Iterable
from functools import cached_property

import torch
from torch import Tensor

from tagpipe.ops.diffusion import diffusion
from tagpipe.ops.sparse import Sparse
from tagpipe.runtime import scratch

PPR_STEPS = 10
PPR_RESTART = 0.2


class Adjacency:
    """One fixed pattern: entry (i, j) carries node j's message to node i, and every node has a self-loop."""

    def __init__(self, edge_index: Tensor, num_nodes: int, dtype: torch.dtype = torch.float32) -> None:
        """`edge_index` holds both directions of each edge."""
        nodes = torch.arange(num_nodes, device=edge_index.device)
        source, target = torch.cat([edge_index, nodes.expand(2, -1)], dim=1)
        ones = torch.ones(len(source), dtype=dtype, device=edge_index.device)
        self._matrix = Sparse.from_entries(target, source, ones, (num_nodes, num_nodes))
        self.target, self.source = self._matrix.pattern.row, self._matrix.pattern.column
        self.is_edge = self.target != self.source
        self.num_nodes = num_nodes
        self.whole = self.normalised(torch.ones_like(self.is_edge))

    @cached_property
    def diffusion(self) -> Sparse:
        return diffusion(self.whole)

    def normalised(self, keep: Tensor) -> Sparse:
        """Â of the entries that `keep` marks. Self-loops always stay; degrees count incoming edges, as GCNConv's do."""
        weights = (keep | ~self.is_edge).to(self._matrix.values.dtype)
        scale = weights.new_zeros(self.num_nodes).index_add_(0, self.target, weights).rsqrt()
        return self._matrix.with_values(weights * scale[self.target] * scale[self.source])


def ppr(hops: Iterable[Sparse], x: Tensor) -> Tensor:
    """Personalised PageRank smoothing: h = 0.8 Â h + 0.2 x, once for each of `hops`."""
    h = x
    for adjacency in hops:
        h = (adjacency @ h).lerp_(x[: adjacency.shape[0]] if adjacency.shape[0] < len(x) else x, PPR_RESTART)
    return h


def by_columns(smooth: Callable[[Tensor], Tensor], x: Tensor, width: int = 64) -> Tensor:
    """Smoothing treats each column by itself, so a large matrix goes through it a few columns at a time."""
    if x.device.type != "cpu" or not scratch.is_large(*x.shape):
        return smooth(x)
    out = torch.from_numpy(scratch.matrix(*x.shape))
    for columns, into in zip(x.split(width, 1), out.split(width, 1), strict=True):
        part = columns.contiguous()
        scratch.release()
        into.copy_(smooth(part))
        scratch.release()
    return out
