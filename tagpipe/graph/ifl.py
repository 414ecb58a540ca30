"""IFL's miner, from "InfoNCE is a Free Lunch": pairs of different nodes that are probably false negatives.

Rows are numbered as in Z: node i is row i in the first view and row N + i in the second. A pair's weight is
ŝ = (s − min s) / max s, with the extremes of its own block (UU, UV or VV).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

import torch
from torch import Tensor

from tagpipe.core.settings import IFL
from tagpipe.graph.tiles import strips


@dataclass(frozen=True, eq=False)
class MinedPairs:
    anchor: Tensor
    other: Tensor
    weight: Tensor
    largest: float  # the largest ŝ between different nodes, mined or not
    capped: bool = False


@torch.no_grad()
def mine(z: Tensor, temperature: float, settings: IFL, order: Tensor) -> MinedPairs:
    """`z` is [2, N, h] with unit rows. `order` is a seeded permutation of the nodes, and decides among ties."""
    miner = _Miner(z[:, order], temperature)
    if settings.threshold is None:
        pairs = miner.by_budget(min(settings.budget, 2 * len(order) - 2))
    else:
        pairs = miner.by_threshold(settings.threshold, settings.cap * 2 * len(order))
    rows = torch.cat([order, order + len(order)])
    return MinedPairs(rows[pairs.anchor], rows[pairs.other], pairs.weight, pairs.largest, pairs.capped)


class _Miner:
    def __init__(self, z: Tensor, temperature: float) -> None:
        self._z, self._temperature, self._size = z, temperature, z.shape[1]
        # The extreme cosines of each block, by [anchor's view, other's view].
        self._least, self._most = z.new_full((2, 2), inf), z.new_full((2, 2), -inf)

    def _strips(self) -> Iterator[tuple[int, int, Tensor]]:
        """The anchors' view, their first row, and their cosines as [anchor, view, node] with their own node out.

        The blocks' extremes are known once this has run to its end.
        """
        for view in (0, 1):
            for block, strip in strips(self._z[view], self._z.flatten(0, 1)):
                cosines = strip.unflatten(1, (2, -1))
                self._least[view] = self._least[view].minimum(cosines.amin(2).amin(0))
                self._most[view] = self._most[view].maximum(cosines.amax(2).amax(0))
                cosines.diagonal(block.start, 0, 2).fill_(-inf)
                yield view, view * self._size + block.start, cosines

    def _weights(self, cosines: Tensor, anchor: Tensor, other: Tensor) -> Tensor:
        block = (anchor // self._size, other // self._size)
        most = self._most[block]
        return ((cosines - most) / self._temperature).exp() - ((self._least[block] - most) / self._temperature).exp()

    def by_budget(self, budget: int) -> MinedPairs:
        """Each anchor's most similar rows, with weights that sum to 1."""
        best = [cosines.flatten(1).topk(budget, sorted=False) for _, _, cosines in self._strips()]
        cosines, other = (torch.cat(parts) for parts in zip(*best, strict=True))
        anchor = torch.arange(len(other), device=other.device)[:, None].expand_as(other)
        # ŝ underflows at a low τ, so the shares come from its logarithm.
        block = (anchor // self._size, other // self._size)
        gap = -((self._least[block] - cosines) / self._temperature).expm1()
        logits = (cosines - self._most[block]) / self._temperature + gap.clamp(min=torch.finfo(gap.dtype).tiny).log()
        largest = float(self._weights(cosines, anchor, other).max())
        return MinedPairs(anchor.flatten(), other.flatten(), logits.softmax(1).flatten(), largest)

    def by_threshold(self, threshold: float, cap: int) -> MinedPairs:
        """The pairs with ŝ above the threshold, or the best `cap` of them."""
        nearest = torch.full_like(self._most, -inf)
        for view, _, cosines in self._strips():
            nearest[view] = nearest[view].maximum(cosines.amax(2).amax(0))
        first_rows = torch.tensor([0, self._size], device=nearest.device)
        largest = float(self._weights(nearest, first_rows[:, None], first_rows).max())
        offset = ((self._least - self._most) / self._temperature).exp()

        found: list[tuple[Tensor, ...]] = []
        capped = False
        for view, start, cosines in self._strips():
            limits = self._most[view] + self._temperature * (threshold + offset[view]).log()
            row, side, node = (cosines > limits[:, None]).nonzero(as_tuple=True)
            anchor, other = row + start, side * self._size + node
            found.append((anchor, other, self._weights(cosines[row, side, node], anchor, other)))
            if sum(len(part[0]) for part in found) > 2 * cap:
                found, capped = [_best(found, cap)], True
                threshold = max(threshold, float(found[0][2][-1]))
        capped |= sum(len(part[0]) for part in found) > cap
        anchor, other, weight = _best(found, cap)
        return MinedPairs(anchor, other, weight, largest, capped)


def _best(found: list[tuple[Tensor, ...]], cap: int) -> tuple[Tensor, ...]:
    anchor, other, weight = (torch.cat(parts) for parts in zip(*found, strict=True))
    order = weight.argsort(descending=True, stable=True)[:cap]
    return anchor[order], other[order], weight[order]
