"""GRACE's GCN, with its random initial weights. It is a control, so its definition is fixed."""

from typing import Any

from pydantic import PositiveInt
from torch import Tensor

from tagpipe.config.component import Context
from tagpipe.config.settings import Activation
from tagpipe.graph.backbones.gcn import GCN
from tagpipe.graph.inputs import Inputs
from tagpipe.graph.method import Method
from tagpipe.graph.nn.views import View
from tagpipe.graph.presets import CORA, grace_paper_settings


class Untrained(Method):
    class Settings(Method.Settings):
        hidden: PositiveInt = CORA.hidden
        activation: Activation = CORA.activation

    def __init__(self, in_channels: int, settings: Settings) -> None:
        super().__init__(in_channels, settings)
        self.backbone = GCN(in_channels, GCN.Settings(hidden=settings.hidden, activation=settings.activation))

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        return grace_paper_settings(context)

    def embed(self, inputs: Inputs) -> Tensor:
        return self.backbone(inputs.x, View(inputs.adjacency.whole))
