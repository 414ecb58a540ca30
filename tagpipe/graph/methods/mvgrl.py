"""MVGRL (Hassani and Khasahmadi 2020): DGI across two encoders, one on the adjacency and one on its diffusion."""

from torch import Tensor

from tagpipe.config.settings import MethodName, Settings
from tagpipe.graph.inputs import Inputs
from tagpipe.graph.methods.dgi import DGI, infomax
from tagpipe.graph.nn.backbones import make_backbone
from tagpipe.graph.nn.views import View


class MVGRL(DGI):
    def __init__(self, name: MethodName, settings: Settings, columns: int) -> None:
        super().__init__(name, settings, columns)
        self.diffused = make_backbone(columns, settings)

    def embed(self, inputs: Inputs) -> Tensor:
        return super().embed(inputs) + self.diffused(inputs.x, View(inputs.adjacency.diffusion))

    def start(self, inputs: Inputs, seed: int) -> None:
        super().start(inputs, seed)
        self.diffused.start_from(inputs)

    def loss(self, step: int) -> Tensor:
        views = self.real_and_corrupt(self.inputs.adjacency.whole)
        near, near_corrupt = (self.encode(view) for view in views)
        wide = self.inputs.adjacency.diffusion
        far, far_corrupt = (self.encode(view._replace(adjacency=wide), self.diffused) for view in views)
        return (infomax(near, near_corrupt, self.bilinear, far) + infomax(far, far_corrupt, self.bilinear, near)) / 2
