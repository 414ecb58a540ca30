"""Neighbour sampling on the CSR pattern of the adjacency."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tagpipe.ops.adjacency import Adjacency
from tagpipe.ops.sparse import Pattern, Sparse, ragged


class Hop(NamedTuple):
    """Messages to the first `pattern.shape[0]` nodes of a sample, from the first `pattern.shape[1]`."""

    pattern: Pattern
    entries: Tensor  # their places in the whole adjacency
    scale: Tensor  # 1 over the chance of being drawn, so that the sampled sum is unbiased

    def of(self, adjacency: Sparse) -> Sparse:
        return Sparse(self.pattern, adjacency.values[self.entries] * self.scale)


class NeighbourSampler:
    """A node's draw depends on the seed and on that node alone, so processes can share a batch in any way."""

    def __init__(self, adjacency: Adjacency, fanouts: Sequence[int]) -> None:
        self._pattern = adjacency.whole.pattern
        self._fanouts = fanouts
        self._loops = (~adjacency.is_edge).nonzero()[:, 0]
        self._place = torch.full((adjacency.num_nodes,), -1)  # in the current sample

    def sample(self, nodes: Tensor, seed: int) -> tuple[Tensor, list[Hop]]:
        """A sampled subgraph's nodes, with the distinct target `nodes` first, and its hops from the outermost in."""
        hops: list[Hop] = []
        self._place[nodes] = torch.arange(len(nodes))
        for depth, fanout in enumerate(self._fanouts):
            row, entries, scale = self._draw(nodes, fanout, _uniform(nodes, seed + depth))
            sources = self._pattern.column[entries]
            targets = len(nodes)
            fresh = sources[self._place[sources] < 0].unique()
            self._place[fresh] = torch.arange(targets, targets + len(fresh))
            nodes = torch.cat([nodes, fresh])
            hops.insert(0, Hop(Pattern(row, self._place[sources], (targets, len(nodes))), entries, scale))
        self._place[nodes] = -1
        return nodes, hops

    def _draw(self, nodes: Tensor, fanout: int, offsets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each node's self-loop, then evenly spaced neighbours from a random start, so that none is drawn twice."""
        starts = self._pattern.pointers[nodes]
        degrees = self._pattern.pointers[nodes + 1] - starts - 1
        counts = degrees.clamp(max=fanout)
        row, place = ragged(counts + 1)
        loops = self._loops[nodes][row]
        degrees = degrees[row]
        counts = counts[row].clamp(min=1)
        entries = starts[row] + ((offsets[row] * degrees).long() + (place - 1) * degrees) // counts
        entries += entries >= loops
        return row, torch.where(place == 0, loops, entries), torch.where(place == 0, 1, degrees / counts)


def _uniform(nodes: Tensor, seed: int) -> Tensor:
    """A number in [0, 1) for each node, from SplitMix64's mixing function."""
    bits = (nodes.numpy().astype(np.uint64) + np.uint64(seed << 31)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return torch.from_numpy((bits >> np.uint64(12)) / 2**52)
