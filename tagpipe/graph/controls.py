"""Controls: what the probe achieves with no training. Their definitions are fixed."""

from torch import Tensor

from tagpipe.config.settings import MethodName, Settings
from tagpipe.graph.inputs import Inputs
from tagpipe.graph.method import Method
from tagpipe.graph.nn.backbones import GCN
from tagpipe.graph.nn.views import View


class Raw(Method):
    """The features, with no graph."""

    def embed(self, inputs: Inputs) -> Tensor:
        return inputs.dense_x


class SGC(Method):
    """Â²x (Wu et al. 2019)."""

    def embed(self, inputs: Inputs) -> Tensor:
        return inputs.hops[1]


class PPR(Method):
    """Ten steps of h = 0.8 Â h + 0.2 x."""

    def embed(self, inputs: Inputs) -> Tensor:
        return inputs.smoothed


class Untrained(Method):
    """GRACE's GCN, with its random initial weights."""

    def __init__(self, name: MethodName, settings: Settings, columns: int) -> None:
        super().__init__(name, settings, columns)
        self.backbone = GCN(columns, settings.updated(layers=2, batch_norm=False))

    def embed(self, inputs: Inputs) -> Tensor:
        return self.backbone(inputs.x, View(inputs.adjacency.whole))
