"""COSTA (Zhang et al. 2022): InfoNCE between the views' Gaussian sketches, which keep the rows' covariance."""

import torch
from torch import Tensor

from tagpipe.config.settings import MethodName, Settings
from tagpipe.graph.method import Trained
from tagpipe.graph.nn.backbones import make_projector
from tagpipe.graph.ops.norms import unit_rows


class COSTA(Trained):
    def __init__(self, name: MethodName, settings: Settings, columns: int) -> None:
        super().__init__(name, settings, columns)
        self.projector = make_projector(self.backbone)

    def loss(self, step: int) -> Tensor:
        u, v = (self.encode(view) for view in self.views.draw())
        rows = min(self.settings.sketch, len(u))
        sketch = torch.randn(rows, len(u), generator=self.generator).to(u).div_(rows**0.5)
        return between_views(self.projector(sketch @ u), self.projector(sketch @ v), self.settings.temperature)


def between_views(u: Tensor, v: Tensor, temperature: float) -> Tensor:
    """InfoNCE whose negatives are the other view's rows only."""
    logits = unit_rows(u) @ unit_rows(v).T / temperature
    return ((logits.logsumexp(0) + logits.logsumexp(1)) / 2 - logits.diagonal()).mean()
