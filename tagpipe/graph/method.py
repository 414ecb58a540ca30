"""What the training loop asks of a method."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tagpipe.config.settings import MethodName, Settings
from tagpipe.graph.inputs import Inputs
from tagpipe.graph.nn.backbones import make_backbone
from tagpipe.graph.nn.views import View, ViewSampler
from tagpipe.runtime.seeds import stream_seed


class Mining(NamedTuple):
    """What the corrections did in the last epoch."""

    pairs: dict[str, int] = {}  # how many each used
    mined: np.ndarray = np.zeros((2, 0), int)  # the nodes of IFL's pairs, or of a sample of them
    recall: float | None = None


class Method(nn.Module):
    """An embedding. The weights belong to no one graph, so a trained method can embed another."""

    def __init__(self, name: MethodName, settings: Settings, columns: int) -> None:
        super().__init__()
        self.name, self.settings = name, settings

    def embed(self, inputs: Inputs) -> Tensor:
        """[N, width], from the whole, unaugmented graph."""
        raise NotImplementedError

    def mining(self) -> Mining:
        return Mining()


class Trained(Method):
    """A backbone and a loss. Most methods need only write `loss`, and draw all their chance from `generator`."""

    steps = 1  # in an epoch

    def __init__(self, name: MethodName, settings: Settings, columns: int) -> None:
        super().__init__(name, settings, columns)
        self.backbone = make_backbone(columns, settings)

    def embed(self, inputs: Inputs) -> Tensor:
        return self.backbone(inputs.x, View(inputs.adjacency.whole))

    def start(self, inputs: Inputs, seed: int) -> None:
        """Prepare to train on a graph."""
        self.inputs, self.seed = inputs, seed
        self.generator = torch.Generator().manual_seed(stream_seed(seed, "views"))
        self.backbone.start_from(inputs)

    def loss(self, step: int) -> Tensor:
        """The loss of the next update. `step` counts the updates so far."""
        raise NotImplementedError

    @cached_property
    def views(self) -> ViewSampler:
        inputs, settings = self.inputs, self.settings
        centrality = settings.centrality if self.name.base == "gca" else None
        return ViewSampler(
            inputs.adjacency, inputs.x, settings.edge_drop, settings.column_drop, centrality, self.generator
        )

    def encode(self, view: View, network: nn.Module | None = None) -> Tensor:
        """The backbone's output on a view, for the nodes that the loss may see."""
        return self.inputs.of_anchors((network or self.backbone)(self.inputs.x, view))

    def progress(self) -> dict[str, Any]:
        """What a checkpoint needs beside the weights."""
        return {"generator": self.generator.get_state()}

    def resume(self, progress: dict[str, Any]) -> None:
        self.generator.set_state(progress["generator"])
