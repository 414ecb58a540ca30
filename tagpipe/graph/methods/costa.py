"""COSTA (Zhang et al. 2022): InfoNCE between the views' Gaussian sketches, which keep the rows' covariance."""

from typing import Annotated, Any

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from tagpipe.config.component import Context, Range, SearchSpace
from tagpipe.graph.method import Method, TrainedMethod
from tagpipe.graph.presets import CORA, grace_paper_settings
from tagpipe.ops.linalg import unit_rows

MAX_ROWS = 10_000  # the sketch and its loss are quadratic in size


class COSTA(TrainedMethod):
    class Settings(TrainedMethod.Settings):
        temperature: PositiveFloat = CORA.temperature
        sketch: Annotated[int, Field(ge=2)] = 512

    settings: Settings

    def __init__(self, in_channels: int, settings: Settings) -> None:
        super().__init__(in_channels, settings)
        self.projector = self.backbone.projector()

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        """The IFL authors sketch the nodes down to half as many rows."""
        sketch = max(2, min(context.nodes // 2, MAX_ROWS))
        return grace_paper_settings(context) | {"sketch": sketch} if context.preset == "paper" else {}

    @classmethod
    def search_space(cls, settings: Method.Settings) -> SearchSpace:
        return {"temperature": Range(0.1, 4, log=True), **super().search_space(settings)}

    def loss(self, step: int) -> Tensor:
        u, v = (self.encode(view) for view in self.views.draw())
        rows = min(self.settings.sketch, len(u))
        sketch = torch.randn(rows, len(u), generator=self.generator).to(u).div_(rows**0.5)
        return between_views(self.projector(sketch @ u), self.projector(sketch @ v), self.settings.temperature)


def between_views(u: Tensor, v: Tensor, temperature: float) -> Tensor:
    """InfoNCE whose negatives are the other view's rows only."""
    logits = unit_rows(u) @ unit_rows(v).T / temperature
    return ((logits.logsumexp(0) + logits.logsumexp(1)) / 2 - logits.diagonal()).mean()
