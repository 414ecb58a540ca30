"""The personalised PageRank matrix, α Σ (1 − α)^k Â^k, kept sparse all the way."""

import numpy as np
import scipy.sparse as sp

from tagpipe.ops.ppr import PPR_RESTART
from tagpipe.ops.sparse import Sparse

STEPS = 20
SMALLEST = 1e-4  # a walk's share of a node, below which it is not followed further
PER_NODE = 32  # entries that are kept
BLOCK = 2048


def diffusion(adjacency: Sparse) -> Sparse:
    row, column, values = (
        part.cpu().numpy() for part in (adjacency.pattern.row, adjacency.pattern.column, adjacency.values)
    )
    step = sp.csr_array(((1 - PPR_RESTART) * values, (row, column)), adjacency.shape)
    starts = PPR_RESTART * sp.eye_array(adjacency.shape[0], dtype=values.dtype, format="csr")
    blocks = [_largest(_walked(starts[at : at + BLOCK], step)) for at in range(0, adjacency.shape[0], BLOCK)]
    kept = sp.vstack(blocks)
    return Sparse.from_scipy(kept, adjacency.values.device)


def _walked(walk: sp.csr_array, step: sp.csr_array) -> sp.csr_array:
    total = walk
    for _ in range(STEPS):
        walk = walk @ step
        total = total + walk
        walk.data[walk.data < SMALLEST] = 0
        walk.eliminate_zeros()
    return total


def _largest(rows: sp.csr_array) -> sp.coo_array:
    entries = rows.tocoo()
    order = np.lexsort((-entries.data, entries.row))
    kept = order[np.arange(len(order)) - rows.indptr[entries.row[order]] < PER_NODE]
    return sp.coo_array((entries.data[kept], (entries.row[kept], entries.col[kept])), rows.shape)
