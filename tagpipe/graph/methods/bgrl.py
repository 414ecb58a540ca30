"""BGRL (Thakoor et al. 2022): predict what a moving average of the encoder makes of the other view."""

from copy import deepcopy
from math import cos, pi
from typing import Any

import torch
from torch import Tensor, nn

from tagpipe.config.component import Context
from tagpipe.graph.inputs import Inputs
from tagpipe.graph.method import TrainedMethod
from tagpipe.ops.linalg import unit_rows

MOMENTUM = 0.99  # at the start; it rises to 1 along a cosine


class BGRL(TrainedMethod):
    def __init__(self, in_channels: int, settings: TrainedMethod.Settings) -> None:
        super().__init__(in_channels, settings)
        width = self.backbone.width
        self.target = deepcopy(self.backbone).requires_grad_(False)
        self.predictor = nn.Sequential(nn.Linear(width, 2 * width), nn.PReLU(), nn.Linear(2 * width, width))

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        architecture = {"hidden": 256, "batch_norm": True, "activation": "prelu"}
        return architecture | {"learning_rate": 5e-4, "epochs": 100, "edge_drop": 0.5, "column_drop": 0.5}

    def start(self, inputs: Inputs, seed: int) -> None:
        super().start(inputs, seed)
        self.target.load_state_dict(self.backbone.state_dict())

    def loss(self, step: int) -> Tensor:
        views = self.views.draw()
        with torch.no_grad():
            rate = (1 - MOMENTUM) * (1 + cos(pi * step / self.settings.epochs)) / 2
            for slow, fast in zip(self.target.parameters(), self.backbone.parameters(), strict=True):
                slow.lerp_(fast, rate)
            targets = torch.stack([self.encode(view, self.target) for view in reversed(views)])
        predictions = torch.stack([self.predictor(self.encode(view)) for view in views])
        return 2 - 2 * (unit_rows(predictions) * unit_rows(targets)).sum(2).mean()
