"""BGRL (Thakoor et al. 2022): predict what a moving average of the encoder makes of the other view."""

from copy import deepcopy
from math import cos, pi

import torch
from torch import Tensor, nn

from tagpipe.config.settings import MethodName, Settings
from tagpipe.graph.inputs import Inputs
from tagpipe.graph.method import Trained
from tagpipe.graph.ops.norms import unit_rows

MOMENTUM = 0.99  # at the start; it rises to 1 along a cosine


class BGRL(Trained):
    def __init__(self, name: MethodName, settings: Settings, columns: int) -> None:
        super().__init__(name, settings, columns)
        width = self.backbone.width
        self.target = deepcopy(self.backbone).requires_grad_(False)
        self.predictor = nn.Sequential(nn.Linear(width, 2 * width), nn.PReLU(), nn.Linear(2 * width, width))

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
