"""Networks from a view of the graph to one embedding a node."""

import torch
from torch import Tensor, nn

from tagpipe.core.settings import Settings
from tagpipe.graph.adjacency import PPR_STEPS, ppr
from tagpipe.graph.sparse import Sparse
from tagpipe.graph.views import View

EXACT_COMPONENTS_UP_TO = 1024  # columns; beyond that a randomised SVD is much faster


def _masked(weight: Tensor, view: View) -> Tensor:
    """Zeroing feature columns equals zeroing rows of the first weight matrix, so features are never copied."""
    return weight if view.columns is None else weight * view.columns[:, None]


class GCN(nn.Module):
    """GRACE's encoder: two graph convolutions (Kipf and Welling 2017), in → 2h → h, each with its activation."""

    def __init__(self, columns: int, settings: Settings) -> None:
        super().__init__()
        self.width = settings.hidden
        shapes = [(columns, 2 * self.width), (2 * self.width, self.width)]
        self.weights = nn.ParameterList(nn.init.xavier_uniform_(torch.empty(shape)) for shape in shapes)
        self.biases = nn.ParameterList(torch.zeros(shape[1]) for shape in shapes)
        self.activation = nn.PReLU() if settings.activation == "prelu" else nn.ReLU(inplace=True)

    def forward(self, x: Tensor | Sparse, view: View) -> Tensor:
        h = self.activation((view.adjacency @ (x @ _masked(self.weights[0], view))).add_(self.biases[0]))
        return self.activation((view.adjacency @ (h @ self.weights[1])).add_(self.biases[1]))


class Smooth(nn.Module):
    """A linear map, then personalised PageRank smoothing. It starts as the leading components of `ppr`.

    With few labels, smoothing alone beats a GCN trained from random weights, so training starts from there.
    """

    TRAINING_STEPS = 4  # further steps change a view little, and cost as much as the first

    def __init__(self, columns: int, settings: Settings) -> None:
        super().__init__()
        self.width = min(settings.hidden, columns)
        self.weight = nn.Parameter(torch.zeros(columns, self.width))

    @torch.no_grad()
    def start_from(self, smoothed: Tensor) -> None:
        centred = (smoothed - smoothed.mean(0)).cpu()
        if centred.shape[1] <= EXACT_COMPONENTS_UP_TO:
            self.weight.copy_(torch.linalg.eigh((centred.T @ centred).double())[1].flip(1)[:, : self.width])
        else:
            components = torch.svd_lowrank(centred, q=min(2 * self.width, *centred.shape), niter=4)[2][:, : self.width]
            self.weight[:, : components.shape[1]] = components

    def forward(self, x: Tensor | Sparse, view: View) -> Tensor:
        steps = PPR_STEPS if view.columns is None else self.TRAINING_STEPS
        return ppr(view.adjacency, x @ _masked(self.weight, view), steps)
