"""The supervised references. They are handed the training labels only, and the probe reads their last layer."""

from typing import Any

import numpy as np
import torch
from pydantic import field_validator
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from tagpipe.config.component import Context
from tagpipe.graph.method import TrainedMethod
from tagpipe.runtime.arrays import UNLABELLED
from tagpipe.runtime.errors import TagpipeError

DROPOUT = 0.5


class SupervisedMethod(TrainedMethod):
    """A subclass is named after its backbone."""

    kind = "supervised"

    class Settings(TrainedMethod.Settings):
        @field_validator("backbone")
        @classmethod
        def _is_the_methods_own(cls, backbone: str) -> str:
            if backbone != (name := cls.model_fields["backbone"].default):
                raise TagpipeError(f"The method {name} is named after its backbone. Give the others NAME:backbone=...")
            return backbone

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        architecture = {"hidden": 64, "activation": "relu", "edge_drop": 0.2, "column_drop": 0.5}
        return architecture | {"learning_rate": 1e-2, "weight_decay": 5e-4, "epochs": 100}

    def learn(self, labels: np.ndarray) -> None:
        """One label for each anchor, UNLABELLED outside the training set."""
        self._labels = torch.from_numpy(labels).to(self.inputs.device)
        self.head = nn.Linear(self.backbone.width, int(labels.max()) + 1).to(self.inputs.device)

    def loss(self, step: int) -> Tensor:
        h = self.encode(self.views.draw()[0])
        kept = (torch.rand(h.shape, generator=self.generator) >= DROPOUT).to(h) / (1 - DROPOUT)
        return cross_entropy(self.head(h * kept), self._labels, ignore_index=UNLABELLED)
