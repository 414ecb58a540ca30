"""Graph attention (Veličković et al. 2018), with the heads side by side."""

from math import gcd

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from tagpipe.graph.backbones.gcn import GCN
from tagpipe.ops.sparse import Sparse, log_sum_rows


class GAT(GCN):
    HEADS = 4

    def __init__(self, in_channels: int, settings: GCN.Settings) -> None:
        super().__init__(in_channels, settings)
        heads = gcd(self.HEADS, self.width)
        self.attention = nn.ParameterList(  # [target or source, head, column]
            torch.empty(2, heads, width // heads).uniform_(-1, 1) * (6 / (heads + width // heads)) ** 0.5
            for width in self.widths
        )

    def _aggregate(self, layer: int, adjacency: Sparse, h: Tensor) -> Tensor:
        row = adjacency.pattern.row
        column = adjacency.pattern.column
        attention = self.attention[layer]
        heads = []
        nothing = h.new_full(adjacency.shape[:1], -torch.inf)
        for head, (target, source) in zip(h.chunk(attention.shape[1], dim=1), attention.unbind(1), strict=True):
            scores = leaky_relu((head @ target).index_select(0, row) + (head @ source).index_select(0, column), 0.2)
            scores = scores.masked_fill(adjacency.values == 0, -torch.inf)  # a self-loop always stays
            heads.append(adjacency.with_values((scores - log_sum_rows(row, scores, nothing)[row]).exp()) @ head)
        return torch.cat(heads, dim=1)
