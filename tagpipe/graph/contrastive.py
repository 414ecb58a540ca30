"""GRACE and GCA: one method with two ways of drawing views, and any of the corrections."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from tagpipe.core.seeds import stream_seed
from tagpipe.core.settings import MethodName, Settings
from tagpipe.graph.backbones import GCN, Smooth
from tagpipe.graph.inputs import Inputs
from tagpipe.graph.loss import ContrastiveLoss, unit_rows
from tagpipe.graph.method import Method
from tagpipe.graph.views import View, ViewSampler


class Contrastive(Method):
    trains = True

    def __init__(self, name: MethodName, settings: Settings, columns: int) -> None:
        super().__init__(name, settings, columns)
        self.backbone: GCN | Smooth
        self.projector: nn.Module
        if settings.backbone == "gcn":
            self.backbone, width = GCN(columns, settings), settings.hidden
            self.projector = nn.Sequential(nn.Linear(width, width), nn.ELU(), nn.Linear(width, width))
        else:  # a random projector would scramble the start that this backbone is given
            self.backbone, self.projector = Smooth(columns, settings), nn.Identity()
        self._loss = ContrastiveLoss(settings.temperature)

    def embed(self, inputs: Inputs) -> Tensor:
        return self.backbone(inputs.x, View(inputs.adjacency.whole))

    def objective(self, inputs: Inputs, seed: int) -> Callable[[], Tensor]:
        settings, corrections = self.settings, self.name.corrections
        if isinstance(self.backbone, Smooth):
            self.backbone.start_from(unit_rows(inputs.smoothed))
        views = ViewSampler(
            inputs.adjacency,
            inputs.x,
            settings.edge_drop,
            settings.column_drop,
            settings.centrality if self.name.base == "gca" else None,
            torch.Generator().manual_seed(stream_seed(seed, "views")),
        )
        self._loss = ContrastiveLoss(
            settings.temperature,
            negatives=settings.negatives,
            ifl=settings.ifl if "ifl" in corrections else None,
            nap=settings.nap if "nap" in corrections else None,
            domains=inputs.domains,
            seed=seed,
        )
        return lambda: self._loss(*(self.projector(self.backbone(inputs.x, view)) for view in views.draw()))

    def pairs_used(self) -> dict[str, int]:
        return self._loss.pairs_used

    def mined_pairs(self) -> Tensor:
        return self._loss.mined_pairs
