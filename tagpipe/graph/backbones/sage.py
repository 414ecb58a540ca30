"""GraphSAGE (Hamilton et al. 2017): one map of the node, plus another of its neighbours' mean."""

from torch import Tensor

from tagpipe.graph.backbones.gcn import GCN
from tagpipe.ops.sparse import Sparse


class SAGE(GCN):
    MAPS = 2

    def _aggregate(self, layer: int, adjacency: Sparse, h: Tensor) -> Tensor:
        row = adjacency.pattern.row
        size = adjacency.shape[0]
        kept = ((adjacency.values > 0) & (row != adjacency.pattern.column)).to(h)
        mean = adjacency.with_values(kept / h.new_zeros(size).index_add_(0, row, kept).clamp(min=1)[row])
        own, others = h.chunk(2, dim=1)
        return own[:size] + mean @ others
