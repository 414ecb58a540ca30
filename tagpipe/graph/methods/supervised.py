"""The supervised references. They are handed the training labels only, and the probe reads their last layer."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from tagpipe.graph.method import Trained
from tagpipe.runtime.arrays import UNLABELLED

DROPOUT = 0.5


class Supervised(Trained):
    def learn(self, labels: np.ndarray) -> None:
        """One label for each anchor, UNLABELLED outside the training set."""
        self._labels = torch.from_numpy(labels).to(self.inputs.device)
        self.head = nn.Linear(self.backbone.width, int(labels.max()) + 1).to(self.inputs.device)

    def loss(self, step: int) -> Tensor:
        h = self.encode(self.views.draw()[0])
        kept = (torch.rand(h.shape, generator=self.generator) >= DROPOUT).to(h) / (1 - DROPOUT)
        return cross_entropy(self.head(h * kept), self._labels, ignore_index=UNLABELLED)
