"""What the readouts need of a few nodes in a large graph, without smoothing all of its features.

Smoothing is a symmetric linear map. Applied to a node's indicator, it gives every node's weight in that node's row.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from tagpipe.ops.adjacency import Adjacency
from tagpipe.ops.ppr import PPR_STEPS, ppr
from tagpipe.runtime import scratch
from tagpipe.runtime.arrays import Matrix


class FewNodes(NamedTuple):
    """These nodes' rows of the `Inputs` attributes of the same names."""

    dense_x: Tensor
    smoothed: Tensor
    hops: tuple[Tensor, Tensor]

    @classmethod
    def of(cls, nodes: np.ndarray, blocks: Sequence[Matrix], edges: np.ndarray) -> Self:
        """`blocks` are the features' rows, in consecutive parts. `edges` has each edge once."""
        sizes = [block.shape[0] for block in blocks]
        whole = Adjacency(torch.from_numpy(np.hstack([edges, edges[::-1]])), sum(sizes)).whole
        own = torch.zeros(sum(sizes), len(nodes))
        own[nodes, np.arange(len(nodes))] = 1
        weights = torch.cat([own, ppr([whole] * PPR_STEPS, own), hop := whole @ own, whole @ hop], dim=1)
        rows = sum(
            part.numpy()[at].T @ block[at]
            for block, part in zip(blocks, weights.split(sizes), strict=True)
            for at in scratch.chunks(*block.shape)
        )
        x, smoothed, first, second = torch.tensor(rows, dtype=torch.float32).chunk(4)
        return cls(x, smoothed, (first, second))
