"""Finding each anchor's most similar rows of other nodes, which a correction then weighs.

Rows are numbered as in Z: node i is row i in the first view and row N + i in the second.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import inf
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from tagpipe.ops.search import Search, chooses_index, top_k
from tagpipe.ops.tiles import strips

SAMPLED_ANCHORS = 128  # of each view, from which a bank estimates the extremes


class Candidates(NamedTuple):
    """Some anchors' most similar rows."""

    cosines: Tensor  # [anchors, nearest]
    least: Tensor  # the smallest cosine in each pair's block (UU, UV or VV)
    most: Tensor  # and the largest
    temperature: float

    @property
    def similarity(self) -> Tensor:
        """ŝ = (s − min s) / max s, with s = exp(cosine / τ)."""
        cosines, least, most, temperature = self
        return ((cosines - most) / temperature).exp() - ((least - most) / temperature).exp()


class Miner(Protocol):
    nearest: int
    search: str

    def weigh(self, candidates: Candidates) -> Tensor: ...


@dataclass(frozen=True, eq=False)
class MinedPairs:
    nodes: int
    anchor: Tensor
    other: Tensor
    weight: Tensor
    largest: float  # the largest ŝ between different nodes, mined or not
    capped: bool = False  # whether some anchor took every row that it was shown, and so may have wanted more
    recall: float | None = None

    def in_order(self, order: Tensor) -> "MinedPairs":
        """Pairs that were mined on `z[:, order]`, numbered as in `z`."""
        rows = torch.cat([order, order + self.nodes])
        return replace(self, anchor=rows[self.anchor], other=rows[self.other])


@torch.no_grad()
def mine(z: Tensor, temperature: float, miner: Miner, order: Tensor) -> MinedPairs:
    """`z` is [2, N, h] with unit rows. `order` is a seeded permutation of the nodes, and decides among ties."""
    if uses_index(miner, len(order)):
        return Bank(z[:, order], temperature, miner).all_pairs().in_order(order)
    blocks = CosineBlocks(z[:, order], temperature)
    count = min(miner.nearest, 2 * len(order) - 2)
    best = [top_k(cosines.flatten(1), count) for _, _, cosines in blocks.strips()]
    cosines, other = (torch.cat(parts) for parts in zip(*best, strict=True))
    anchor = torch.arange(len(other), device=other.device)[:, None].expand_as(other)
    weight = miner.weigh(blocks.candidates(cosines, anchor, other))
    return MinedPairs(len(order), anchor.flatten(), other.flatten(), weight.flatten(), blocks.largest()).in_order(order)


def uses_index(miner: Miner, nodes: int) -> bool:
    return chooses_index(2 * nodes) if miner.search == "auto" else miner.search == "approximate"


class Bank:
    """One round's rows, frozen and in a random order, in which any anchor's pairs can be looked up."""

    def __init__(self, z: Tensor, temperature: float, miner: Miner) -> None:
        self._rows = z.flatten(0, 1)
        self._size = z.shape[1]
        self._miner = miner
        self._count = min(miner.nearest, 2 * self._size - 2)
        self._blocks = CosineBlocks(z, temperature)
        deque(self._blocks.strips(SAMPLED_ANCHORS), maxlen=0)
        self._search = Search(self._rows, self._count + 2, uses_index(miner, self._size))
        self.recall = self._search.recall
        self.largest, self.capped = 0.0, False  # among the anchors that were looked up

    def pairs(self, anchors: Tensor) -> tuple[Tensor, Tensor]:
        """For each anchor, its candidate rows and their weights. A weight of 0 marks one that is not mined."""
        cosines, other = self._search.nearest(self._rows[anchors])
        anchor = anchors[:, None]
        cosines, best = cosines.masked_fill((other - anchor) % self._size == 0, -inf).topk(self._count)
        other = other.gather(1, best)
        candidates = self._blocks.candidates(cosines, anchor, other)
        weights = self._miner.weigh(candidates).nan_to_num()
        self.largest = max(self.largest, float(candidates.similarity.clamp(0, 1).max()))
        self.capped |= self._count < 2 * self._size - 2 and bool((weights > 0).all(1).any())
        return other, weights

    def all_pairs(self) -> MinedPairs:
        found = []
        for anchors in torch.arange(2 * self._size, device=self._rows.device).split(1 << 14):
            other, weights = self.pairs(anchors)
            row, place = weights.nonzero(as_tuple=True)
            found.append((anchors[row], other[row, place], weights[row, place]))
        anchor, other, weight = (torch.cat(parts) for parts in zip(*found, strict=True))
        return MinedPairs(self._size, anchor, other, weight, self.largest, self.capped, self.recall)


class CosineBlocks:
    """The cosines of all rows, exactly, and the extremes that turn a cosine into ŝ."""

    def __init__(self, z: Tensor, temperature: float) -> None:
        self._z = z
        self._temperature = temperature
        self._size = z.shape[1]
        # By [anchor's view, other's view]. `_nearest` leaves out a node's own rows.
        self._least = z.new_full((2, 2), inf)
        self._nearest = z.new_full((2, 2), -inf)
        self._own = torch.stack([torch.einsum("nh,nh->n", a, b).max() for a in z for b in z]).view(2, 2)

    @property
    def _most(self) -> Tensor:
        return self._own.maximum(self._nearest)

    def strips(self, anchors: int | None = None, measure: bool = True) -> Iterator[tuple[int, int, Tensor]]:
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

    def candidates(self, cosines: Tensor, anchor: Tensor, other: Tensor) -> Candidates:
        block = (anchor // self._size, other // self._size)
        return Candidates(cosines, self._least[block], self._most[block], self._temperature)

    def largest(self) -> float:
        return float(Candidates(self._nearest, self._least, self._most, self._temperature).similarity.max())

    def above(self, threshold: float, cap: int) -> MinedPairs:
        """The pairs with ŝ above the threshold, weighted by ŝ, or the best `cap` of them."""
        deque(self.strips(), maxlen=0)
        most = self._most
        offset = ((self._least - self._most) / self._temperature).exp()
        found: list[tuple[Tensor, ...]] = []
        held = 0
        capped = False
        for view, start, cosines in self.strips(measure=False):
            limits = most[view] + self._temperature * (threshold + offset[view]).log()
            row, side, node = (cosines > limits[:, None]).nonzero(as_tuple=True)
            anchor = row + start
            other = side * self._size + node
            found.append((anchor, other, self.candidates(cosines[row, side, node], anchor, other).similarity))
            held += len(row)
            if held > 2 * cap:
                found = [_best(found, cap)]
                held = cap
                capped = True
                threshold = max(threshold, float(found[0][2][-1]))
        anchor, other, weight = _best(found, cap)
        return MinedPairs(self._size, anchor, other, weight, self.largest(), capped or held > cap)


def _best(found: list[tuple[Tensor, ...]], cap: int) -> tuple[Tensor, ...]:
    anchor, other, weight = (torch.cat(parts) for parts in zip(*found, strict=True))
    order = weight.argsort(descending=True, stable=True)[:cap]
    return anchor[order], other[order], weight[order]
