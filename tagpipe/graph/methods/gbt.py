"""Graph Barlow Twins (Bielak et al. 2022): push the two views' cross-correlation to the identity."""

from torch import Tensor

from tagpipe.graph.method import Trained


class GBT(Trained):
    def loss(self, step: int) -> Tensor:
        return barlow_twins(*(self.encode(view) for view in self.views.draw()))


def barlow_twins(u: Tensor, v: Tensor) -> Tensor:
    u, v = ((h - h.mean(0)) * (h.var(0, correction=0) + 1e-12).rsqrt() for h in (u, v))
    correlation = u.T @ v / len(u)
    diagonal = correlation.diagonal()
    return (1 - diagonal).square().sum() + (correlation.square().sum() - diagonal.square().sum()) / u.shape[1]
