"""The normalised adjacency Â, with edges dropped or not."""

from functools import cached_property

import torch
from torch import Tensor

from tagpipe.ops.ppr import ppr_matrix
from tagpipe.ops.sparse import Sparse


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
        return ppr_matrix(self.whole)

    def normalised(self, keep: Tensor) -> Sparse:
        """Â of the entries that `keep` marks. Self-loops always stay; degrees count incoming edges, as GCNConv's do."""
        weights = (keep | ~self.is_edge).to(self._matrix.values.dtype)
        scale = weights.new_zeros(self.num_nodes).index_add_(0, self.target, weights).rsqrt()
        return self._matrix.with_values(weights * scale[self.target] * scale[self.source])
