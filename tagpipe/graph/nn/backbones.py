"""Networks from a view of the graph to one embedding a node.

Each works a layer at a time: on all nodes, or on a batch whose nodes come first among those that they hear from.
"""

from itertools import pairwise
from math import gcd

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from tagpipe.config.settings import Settings
from tagpipe.graph.inputs import Inputs
from tagpipe.graph.nn.views import View
from tagpipe.graph.ops.adjacency import PPR_STEPS, ppr
from tagpipe.graph.ops.norms import unit_rows
from tagpipe.graph.ops.sparse import Sparse, log_sum_rows
from tagpipe.runtime import scratch

EXACT_COMPONENTS_UP_TO = 1024  # columns; beyond that a randomised SVD is much faster
MOST_ROWS = 50_000  # that the components are estimated from


class Backbone(nn.Module):
    def __init__(self, width: int, settings: Settings) -> None:
        super().__init__()
        self.width, self._halved = width, settings.precision == "bfloat16"

    def start_from(self, inputs: Inputs) -> None:
        """Set the weights from the graph, if they do not start at random."""

    def _times(self, h: Tensor | Sparse, weight: Tensor) -> Tensor:
        if self._halved and isinstance(h, Tensor) and torch.is_grad_enabled():
            return (h.bfloat16() @ weight.bfloat16()).to(weight.dtype)
        if isinstance(h, Tensor) and not torch.is_grad_enabled() and scratch.is_large(*h.shape):
            out = h.new_empty(len(h), weight.shape[1])
            for rows in scratch.chunks(*h.shape):
                torch.mm(h[rows], weight, out=out[rows])
            return out
        return h @ weight

    def _first(self, x: Tensor | Sparse, weight: Tensor, view: View) -> Tensor:
        """Zeroing feature columns equals zeroing rows of the first weight matrix, so features are never copied."""
        h = self._times(x, weight if view.columns is None else weight * view.columns[:, None])
        return h if view.shuffle is None else h.index_select(0, view.shuffle)


class GCN(Backbone):
    """GRACE's encoder: graph convolutions (Kipf and Welling 2017), in → 2h → h, each with its activation."""

    MAPS = 1  # linear maps in a layer

    def __init__(self, columns: int, settings: Settings) -> None:
        super().__init__(settings.hidden, settings)
        self.widths = [2 * self.width] * (settings.layers - 1) + [self.width]
        self.weights = nn.ParameterList(
            nn.init.xavier_uniform_(torch.empty(before, self.MAPS * after))
            for before, after in pairwise([columns, *self.widths])
        )
        self.biases = nn.ParameterList(torch.zeros(width) for width in self.widths)
        self.norms = nn.ModuleList((nn.BatchNorm1d if settings.batch_norm else nn.Identity)(n) for n in self.widths)
        self.activation = nn.PReLU() if settings.activation == "prelu" else nn.ReLU(inplace=True)

    def forward(self, x: Tensor | Sparse, view: View) -> Tensor:
        h = self._first(x, self.weights[0], view)
        for layer, adjacency in enumerate(view.hops(len(self.widths))):
            h = self._times(h, self.weights[layer]) if layer else h
            h = self.activation(self.norms[layer](self._aggregate(layer, adjacency, h).add_(self.biases[layer])))
        return h

    def _aggregate(self, layer: int, adjacency: Sparse, h: Tensor) -> Tensor:
        return adjacency @ h


class SAGE(GCN):
    """GraphSAGE (Hamilton et al. 2017): one map of the node, plus another of its neighbours' mean."""

    MAPS = 2

    def _aggregate(self, layer: int, adjacency: Sparse, h: Tensor) -> Tensor:
        row, size = adjacency.pattern.row, adjacency.shape[0]
        heard = ((adjacency.values > 0) & (row != adjacency.pattern.column)).to(h)
        mean = adjacency.with_values(heard / h.new_zeros(size).index_add_(0, row, heard).clamp(min=1)[row])
        own, others = h.chunk(2, dim=1)
        return own[:size] + mean @ others


class GAT(GCN):
    """Graph attention (Veličković et al. 2018), with the heads side by side."""

    HEADS = 4

    def __init__(self, columns: int, settings: Settings) -> None:
        super().__init__(columns, settings)
        heads = gcd(self.HEADS, self.width)
        self.attention = nn.ParameterList(  # [target or source, head, column]
            torch.empty(2, heads, width // heads).uniform_(-1, 1) * (6 / (heads + width // heads)) ** 0.5
            for width in self.widths
        )

    def _aggregate(self, layer: int, adjacency: Sparse, h: Tensor) -> Tensor:
        row, column, attention = adjacency.pattern.row, adjacency.pattern.column, self.attention[layer]
        heads, nothing = [], h.new_full(adjacency.shape[:1], -torch.inf)
        for head, (target, source) in zip(h.chunk(attention.shape[1], dim=1), attention.unbind(1), strict=True):
            scores = leaky_relu((head @ target).index_select(0, row) + (head @ source).index_select(0, column), 0.2)
            scores = scores.masked_fill(adjacency.values == 0, -torch.inf)  # a self-loop always stays
            heads.append(adjacency.with_values((scores - log_sum_rows(row, scores, nothing)[row]).exp()) @ head)
        return torch.cat(heads, dim=1)


class Smooth(Backbone):
    """A linear map, then personalised PageRank smoothing. It starts as the leading components of `ppr`.

    With few labels, smoothing alone beats a GCN trained from random weights, so training starts from there.
    """

    TRAINING_STEPS = 4  # further steps change a view little, and cost as much as the first

    def __init__(self, columns: int, settings: Settings) -> None:
        super().__init__(min(settings.hidden, columns), settings)
        self.weight = nn.Parameter(torch.zeros(columns, self.width))

    @torch.no_grad()
    def start_from(self, inputs: Inputs) -> None:
        nodes = torch.from_numpy(inputs.anchor_nodes)
        if len(nodes) > MOST_ROWS:
            nodes = nodes[torch.randperm(len(nodes))[:MOST_ROWS]]
        smoothed = unit_rows(inputs.smoothed[nodes])
        centred = smoothed.sub_(smoothed.mean(0)).cpu()
        if centred.shape[1] <= EXACT_COMPONENTS_UP_TO:
            self.weight.copy_(torch.linalg.eigh((centred.T @ centred).double())[1].flip(1)[:, : self.width])
        else:
            components = torch.svd_lowrank(centred, q=min(2 * self.width, *centred.shape), niter=4)[2][:, : self.width]
            self.weight[:, : components.shape[1]] = components

    def forward(self, x: Tensor | Sparse, view: View) -> Tensor:
        steps = PPR_STEPS if view.columns is None else self.TRAINING_STEPS
        return ppr(view.hops(steps), self._first(x, self.weight, view))


def make_backbone(columns: int, settings: Settings) -> Backbone:
    kinds: dict[str, type[GCN | Smooth]] = {"gcn": GCN, "sage": SAGE, "gat": GAT, "smooth": Smooth}
    return kinds[settings.backbone](columns, settings)


def make_projector(backbone: Backbone) -> nn.Module:
    """GRACE's h → h → h. A random one would scramble the start that the smooth backbone is given."""
    if isinstance(backbone, Smooth):
        return nn.Identity()
    return nn.Sequential(nn.Linear(backbone.width, backbone.width), nn.ELU(), nn.Linear(backbone.width, backbone.width))
