"""GRACE's encoder: graph convolutions (Kipf and Welling 2017), in → 2h → h, each with its activation."""

from functools import partial
from itertools import pairwise
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn

from tagpipe.config.settings import Activation
from tagpipe.graph.nn.backbone import Backbone
from tagpipe.graph.nn.views import View
from tagpipe.graph.presets import CORA
from tagpipe.ops.sparse import Sparse


class _RReLU(nn.RReLU):
    """torch has no kernel for it on MPS, so there this one step runs on the CPU."""

    def forward(self, x: Tensor) -> Tensor:
        if x.device.type == "mps":
            return super().forward(x.cpu()).to(x.device)
        return super().forward(x)


_ACTIVATIONS: dict[str, Any] = {"relu": partial(nn.ReLU, inplace=True), "prelu": nn.PReLU, "rrelu": _RReLU}


class GCN(Backbone):
    MAPS = 1  # linear maps in a layer

    class Settings(Backbone.Settings):
        layers: Annotated[int, Field(ge=1, le=8)] = 2
        batch_norm: bool = False
        activation: Activation = CORA.activation

        def whole_graph_only(self) -> list[str]:
            return ["batch_norm"] if self.batch_norm else []

        def training_floats(self, in_channels: int) -> tuple[int, int]:
            return 10 * (self.layers + 1) * self.hidden, 0

    def __init__(self, in_channels: int, settings: Settings) -> None:
        super().__init__(in_channels, settings)
        self.widths = [2 * self.width] * (settings.layers - 1) + [self.width]
        self.weights = nn.ParameterList(
            nn.init.xavier_uniform_(torch.empty(before, self.MAPS * after))
            for before, after in pairwise([in_channels, *self.widths])
        )
        self.biases = nn.ParameterList(torch.zeros(width) for width in self.widths)
        self.norms = nn.ModuleList((nn.BatchNorm1d if settings.batch_norm else nn.Identity)(n) for n in self.widths)
        self.activation = _ACTIVATIONS[settings.activation]()

    def fanouts(self, asked: list[int]) -> list[int]:
        return (asked + asked[-1:] * len(self.widths))[: len(self.widths)]

    def forward(self, x: Tensor | Sparse, view: View) -> Tensor:
        h = self._first_layer(x, self.weights[0], view)
        for layer, adjacency in enumerate(view.hops(len(self.widths))):
            h = self._linear(h, self.weights[layer]) if layer else h
            h = self.activation(self.norms[layer](self._aggregate(layer, adjacency, h).add_(self.biases[layer])))
        return h

    def _aggregate(self, layer: int, adjacency: Sparse, h: Tensor) -> Tensor:
        return adjacency @ h
