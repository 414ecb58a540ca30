"""Personalised PageRank smoothing, over the links or over each node's most similar nodes."""

import numpy as np
import scipy.sparse as sp
import torch

from tagpipe.runtime import scratch
from tagpipe.runtime.products import sparse_product

STEPS = 10
RESTART = 0.2
WIDTH = 64  # columns that are smoothed together


def diffuse(step: sp.csr_array, rows: np.ndarray, restart: float = RESTART, steps: int = STEPS) -> np.ndarray:
    """Repeat h = (1 − restart) · step · h + restart · rows."""
    out = scratch.matrix(*rows.shape)
    pointers, columns, values = map(torch.from_numpy, (step.indptr, step.indices, step.data.astype(np.float32)))
    for start in range(0, rows.shape[1], WIDTH):
        h = home = torch.tensor(rows[:, start : start + WIDTH], dtype=torch.float32)
        scratch.release()
        for _ in range(steps):
            h = sparse_product(pointers, columns, values, h).lerp_(home, restart)
        out[:, start : start + WIDTH] = h.numpy()
    return out


def diffuse_through_pool(step: sp.csr_array, pool: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`diffuse`, where every node hears from the pool alone. All steps but the last then stay inside it."""
    inside, out = diffuse(step[pool], rows[pool], steps=STEPS - 1), scratch.matrix(*rows.shape)
    for part in scratch.chunks(*rows.shape):
        out[part] = (1 - RESTART) * (step[part] @ inside) + RESTART * rows[part]
    return out
