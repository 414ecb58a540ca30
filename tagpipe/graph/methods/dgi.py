"""Deep Graph Infomax (Veličković et al. 2019): tell nodes from row-shuffled nodes, given the graph's mean."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from tagpipe.config.component import Context
from tagpipe.graph.method import TrainedMethod
from tagpipe.graph.nn.views import View
from tagpipe.ops.sparse import Sparse


class DGI(TrainedMethod):
    class Settings(TrainedMethod.Settings):
        def unused(self) -> set[str]:
            return {"edge_drop", "column_drop"}

    def __init__(self, in_channels: int, settings: TrainedMethod.Settings) -> None:
        super().__init__(in_channels, settings)
        self.bilinear = nn.Parameter(nn.init.xavier_uniform_(torch.empty(self.backbone.width, self.backbone.width)))

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        architecture = {"hidden": 512, "layers": 1, "activation": "prelu"}
        return architecture | {"learning_rate": 1e-3, "weight_decay": 0.0, "epochs": 200}

    def loss(self, step: int) -> Tensor:
        real, corrupt = (self.encode(view) for view in self.real_and_corrupt(self.inputs.adjacency.whole))
        return infomax(real, corrupt, self.bilinear, real)

    def real_and_corrupt(self, adjacency: Sparse) -> list[View]:
        anchors = torch.from_numpy(self.inputs.anchor_nodes)
        shuffle = torch.arange(adjacency.shape[0])
        shuffle[anchors] = anchors[torch.randperm(len(anchors), generator=self.generator)]
        return [View(adjacency), View(adjacency, shuffle=shuffle.to(self.inputs.device))]


def infomax(real: Tensor, corrupt: Tensor, bilinear: Tensor, summarised: Tensor) -> Tensor:
    """The binary cross-entropy of the scores hᵀ W s, where s is the sigmoid of the mean of `summarised`."""
    direction = bilinear @ summarised.mean(0).sigmoid()
    return (softplus(-(real @ direction)).mean() + softplus(corrupt @ direction).mean()) / 2
