"""Graph Barlow Twins (Bielak et al. 2022): push the two views' cross-correlation to the identity."""

from typing import Any

from torch import Tensor

from tagpipe.config.component import Context
from tagpipe.graph.method import TrainedMethod


class GBT(TrainedMethod):
    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        architecture = {"hidden": 256, "batch_norm": True, "activation": "prelu"}
        return architecture | {"learning_rate": 5e-4, "epochs": 100, "edge_drop": 0.5, "column_drop": 0.5}

    def loss(self, step: int) -> Tensor:
        return barlow_twins(*(self.encode(view) for view in self.views.draw()))


def barlow_twins(u: Tensor, v: Tensor) -> Tensor:
    u, v = ((h - h.mean(0)) * (h.var(0, correction=0) + 1e-12).rsqrt() for h in (u, v))
    correlation = u.T @ v / len(u)
    diagonal = correlation.diagonal()
    return (1 - diagonal).square().sum() + (correlation.square().sum() - diagonal.square().sum()) / u.shape[1]
