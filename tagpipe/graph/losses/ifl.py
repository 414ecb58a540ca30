"""IFL's miner, from "InfoNCE is a Free Lunch": pairs of different nodes that are probably false negatives.

Rows are numbered as in Z: node i is row i in the first view and row N + i in the second. A pair's weight is
ŝ = (s − min s) / max s, with the extremes of its own block (UU, UV or VV).
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import inf

import torch
from torch import Tensor

from tagpipe.config.settings import IFL
from tagpipe.graph.losses.tiles import strips
from tagpipe.graph.ops.search import Search, is_too_many, top_k
from tagpipe.graph.ops.sparse import Sparse

SAMPLED_ANCHORS = 128  # of each view, from which a bank estimates the extremes


@dataclass(frozen=True, eq=False)
class MinedPairs:
    nodes: int
    anchor: Tensor
    other: Tensor
    weight: Tensor
    largest: float  # the largest ŝ between different nodes, mined or not
    capped: bool = False
    recall: float | None = None

    def as_matrix(self, device: torch.device) -> tuple[Sparse, Tensor]:
        """The weights W, and each anchor's total as [2, N]."""
        anchor, other, weight = (part.to(device) for part in (self.anchor, self.other, self.weight))
        totals = weight.new_zeros(2 * self.nodes).index_add_(0, anchor, weight).view(2, -1)
        return Sparse.from_entries(anchor, other, weight, (2 * self.nodes, 2 * self.nodes)), totals


@torch.no_grad()
def mine(z: Tensor, temperature: float, settings: IFL, order: Tensor) -> MinedPairs:
    """`z` is [2, N, h] with unit rows. `order` is a seeded permutation of the nodes, and decides among ties."""
    size = len(order)
    if _uses_index(settings, size):
        pairs = Bank(z[:, order], temperature, settings).all_pairs()
    elif settings.threshold is None:
        pairs = _Blocks(z[:, order], temperature).by_budget(min(settings.budget, 2 * size - 2))
    else:
        pairs = _Blocks(z[:, order], temperature).by_threshold(settings.threshold, settings.cap * 2 * size)
    rows = torch.cat([order, order + size])
    return replace(pairs, anchor=rows[pairs.anchor], other=rows[pairs.other])


def _uses_index(settings: IFL, nodes: int) -> bool:
    return is_too_many(2 * nodes) if settings.search == "auto" else settings.search == "approximate"


class Bank:
    """One round's rows, frozen, in which any anchor's pairs can be looked up. It never lists them all unasked.

    The nodes are in a random order. Under a threshold, the cap holds for each anchor.
    """

    def __init__(self, z: Tensor, temperature: float, settings: IFL) -> None:
        self._rows, self._size, self._threshold = z.flatten(0, 1), z.shape[1], settings.threshold
        self._count = min(settings.budget if settings.threshold is None else settings.cap, 2 * self._size - 2)
        self._blocks = _Blocks(z, temperature)
        self._blocks.estimate_extremes()
        self._search = Search(self._rows, self._count + 2, _uses_index(settings, self._size))
        self.recall = self._search.recall
        self.largest, self.capped = 0.0, False  # among the anchors that were looked up

    def pairs(self, anchors: Tensor) -> tuple[Tensor, Tensor]:
        """For each anchor, its candidate rows and their weights. A weight of 0 marks one that is not mined."""
        cosines, other = self._search.nearest(self._rows[anchors])
        anchor = anchors[:, None]
        cosines, best = cosines.masked_fill((other - anchor) % self._size == 0, -inf).topk(self._count)
        other = other.gather(1, best)
        weights = self._blocks.weights(cosines, anchor, other).clamp(0, 1)
        self.largest = max(self.largest, float(weights.max()))
        if self._threshold is None:
            return other, self._blocks.shares(cosines, anchor, other).nan_to_num()
        mined = weights > self._threshold
        self.capped |= self._count < 2 * self._size - 2 and bool(mined.all(1).any())
        return other, weights * mined

    def all_pairs(self) -> MinedPairs:
        found = []
        for anchors in torch.arange(2 * self._size, device=self._rows.device).split(1 << 14):
            other, weights = self.pairs(anchors)
            row, place = weights.nonzero(as_tuple=True)
            found.append((anchors[row], other[row, place], weights[row, place]))
        anchor, other, weight = (torch.cat(parts) for parts in zip(*found, strict=True))
        return MinedPairs(self._size, anchor, other, weight, self.largest, self.capped, self.recall)


class _Blocks:
    """The cosines of all rows, exactly, and the extremes that turn a cosine into ŝ."""

    def __init__(self, z: Tensor, temperature: float) -> None:
        self._z, self._temperature, self._size = z, temperature, z.shape[1]
        # By [anchor's view, other's view]. `_nearest` leaves out a node's own rows.
        self._least, self._nearest = z.new_full((2, 2), inf), z.new_full((2, 2), -inf)
        self._own = torch.stack([torch.einsum("nh,nh->n", a, b).max() for a in z for b in z]).view(2, 2)

    @property
    def _most(self) -> Tensor:
        return self._own.maximum(self._nearest)

    def _strips(self, anchors: int | None = None, measure: bool = True) -> Iterator[tuple[int, int, Tensor]]:
        """The anchors' view, their first row, and their cosines as [anchor, view, node] with their own node out.

        The blocks' extremes are known once this has run to its end.
        """
        for view in (0, 1):
            for block, strip in strips(self._z[view, :anchors], self._z.flatten(0, 1)):
                cosines = strip.unflatten(1, (2, -1))
                if measure:
                    self._least[view] = self._least[view].minimum(cosines.amin(2).amin(0))
                cosines.diagonal(block.start, 0, 2).fill_(-inf)
                if measure:
                    self._nearest[view] = self._nearest[view].maximum(cosines.amax(2).amax(0))
                yield view, view * self._size + block.start, cosines

    def estimate_extremes(self) -> None:
        deque(self._strips(SAMPLED_ANCHORS), maxlen=0)

    def weights(self, cosines: Tensor, anchor: Tensor, other: Tensor) -> Tensor:
        block = (anchor // self._size, other // self._size)
        most = self._most[block]
        return ((cosines - most) / self._temperature).exp() - ((self._least[block] - most) / self._temperature).exp()

    def shares(self, cosines: Tensor, anchor: Tensor, other: Tensor) -> Tensor:
        """Each anchor's weights, scaled to sum to 1. ŝ underflows at a low τ, so they come from its logarithm."""
        block = (anchor // self._size, other // self._size)
        gap = -((self._least[block] - cosines) / self._temperature).expm1()
        logits = (cosines - self._most[block]) / self._temperature + gap.clamp(min=torch.finfo(gap.dtype).tiny).log()
        return logits.softmax(1)

    def _largest(self) -> float:
        first_rows = torch.tensor([0, self._size], device=self._z.device)
        return float(self.weights(self._nearest, first_rows[:, None], first_rows).max())

    def by_budget(self, budget: int) -> MinedPairs:
        """Each anchor's most similar rows."""
        best = [top_k(cosines.flatten(1), budget) for _, _, cosines in self._strips()]
        cosines, other = (torch.cat(parts) for parts in zip(*best, strict=True))
        anchor = torch.arange(len(other), device=other.device)[:, None].expand_as(other)
        weight = self.shares(cosines, anchor, other)
        return MinedPairs(self._size, anchor.flatten(), other.flatten(), weight.flatten(), self._largest())

    def by_threshold(self, threshold: float, cap: int) -> MinedPairs:
        """The pairs with ŝ above the threshold, or the best `cap` of them."""
        deque(self._strips(), maxlen=0)
        most, offset = self._most, ((self._least - self._most) / self._temperature).exp()
        found: list[tuple[Tensor, ...]] = []
        held, capped = 0, False
        for view, start, cosines in self._strips(measure=False):
            limits = most[view] + self._temperature * (threshold + offset[view]).log()
            row, side, node = (cosines > limits[:, None]).nonzero(as_tuple=True)
            anchor, other = row + start, side * self._size + node
            found.append((anchor, other, self.weights(cosines[row, side, node], anchor, other)))
            held += len(row)
            if held > 2 * cap:
                found, held, capped = [_best(found, cap)], cap, True
                threshold = max(threshold, float(found[0][2][-1]))
        anchor, other, weight = _best(found, cap)
        return MinedPairs(self._size, anchor, other, weight, self._largest(), capped or held > cap)


def _best(found: list[tuple[Tensor, ...]], cap: int) -> tuple[Tensor, ...]:
    anchor, other, weight = (torch.cat(parts) for parts in zip(*found, strict=True))
    order = weight.argsort(descending=True, stable=True)[:cap]
    return anchor[order], other[order], weight[order]
