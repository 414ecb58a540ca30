"""What the training loop asks of a method."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from tagpipe.core.settings import MethodName, Settings
from tagpipe.graph.inputs import Inputs


class Method(nn.Module):
    """A loss and an embedding. The weights belong to no one graph, so a trained method can embed another."""

    trains = False

    def __init__(self, name: MethodName, settings: Settings, columns: int) -> None:
        super().__init__()
        self.name, self.settings = name, settings

    def embed(self, inputs: Inputs) -> Tensor:
        """[N, width], from the whole, unaugmented graph."""
        raise NotImplementedError

    def objective(self, inputs: Inputs, seed: int) -> Callable[[], Tensor]:
        """Prepare to train on a graph. Each call of the result gives the next epoch's loss."""
        raise NotImplementedError

    def pairs_used(self) -> dict[str, int]:
        return {}

    def mined_pairs(self) -> Tensor:
        return torch.empty(2, 0, dtype=torch.long)
