"""GRACE and GCA: one method with two ways of drawing views, and any of the corrections."""

from typing import Any

import torch
from torch import Tensor

from tagpipe.config.settings import MethodName, Settings
from tagpipe.graph.inputs import Inputs
from tagpipe.graph.losses.contrastive import ContrastiveLoss
from tagpipe.graph.losses.removal import loss_with_removal
from tagpipe.graph.method import Mining, Trained
from tagpipe.graph.nn.backbones import make_projector

MOST_REPORTED = 1 << 20  # mined pairs


class Contrastive(Trained):
    def __init__(self, name: MethodName, settings: Settings, columns: int) -> None:
        super().__init__(name, settings, columns)
        self.projector = make_projector(self.backbone)
        self.ifl = settings.ifl if "ifl" in name.corrections else None
        self.nap = settings.nap if "nap" in name.corrections else None

    def start(self, inputs: Inputs, seed: int) -> None:
        super().start(inputs, seed)
        settings = self.settings
        self._loss = ContrastiveLoss(
            settings.temperature,
            negatives=settings.negatives,
            ifl=self.ifl,
            nap=self.nap,
            domains=inputs.domains,
            seed=seed,
        )

    def loss(self, step: int) -> Tensor:
        u, v = (self.projector(self.encode(view)) for view in self.views.draw())
        if self.settings.removed_share:
            return loss_with_removal(u, v, self.inputs.domains, self.settings, self.generator)
        return self._loss(u, v)

    def mining(self) -> Mining:
        mined = self._loss.mined_pairs.cpu()
        if mined.shape[1] > MOST_REPORTED:
            mined = mined[:, torch.randint(mined.shape[1], (MOST_REPORTED,), generator=torch.Generator())]
        return Mining(self._loss.pairs_used, mined.numpy(), self._loss.mining_recall)

    def progress(self) -> dict[str, Any]:
        return super().progress() | {"loss": self._loss.state_dict()}

    def resume(self, progress: dict[str, Any]) -> None:
        super().resume(progress)
        self._loss.load_state_dict(progress["loss"])
