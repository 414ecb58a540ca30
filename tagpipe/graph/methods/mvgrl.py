"""MVGRL (Hassani and Khasahmadi 2020): DGI across two encoders, one on the adjacency and one on its diffusion."""

from typing import Any

from torch import Tensor

from tagpipe.config.component import Context
from tagpipe.graph.inputs import Inputs
from tagpipe.graph.method import TrainedMethod
from tagpipe.graph.methods.dgi import DGI, infomax
from tagpipe.graph.nn.views import View


class MVGRL(DGI):
    def __init__(self, in_channels: int, settings: TrainedMethod.Settings) -> None:
        super().__init__(in_channels, settings)
        self.diffused = self.make_backbone(in_channels)

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        return {"epochs": 100}

    def embed(self, inputs: Inputs) -> Tensor:
        return super().embed(inputs) + self.diffused(inputs.x, View(inputs.adjacency.diffusion))

    def start(self, inputs: Inputs, seed: int) -> None:
        super().start(inputs, seed)
        self.diffused.initialise(inputs)

    def loss(self, step: int) -> Tensor:
        views = self.real_and_corrupt(self.inputs.adjacency.whole)
        near, near_corrupt = (self.encode(view) for view in views)
        wide = self.inputs.adjacency.diffusion
        far, far_corrupt = (self.encode(view._replace(adjacency=wide), self.diffused) for view in views)
        return (infomax(near, near_corrupt, self.bilinear, far) + infomax(far, far_corrupt, self.bilinear, near)) / 2
