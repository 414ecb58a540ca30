"""Raw feature blocks to the x that every method and control gets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp
from sklearn.preprocessing import normalize

from tagpipe.runtime import scratch
from tagpipe.runtime.arrays import Matrix, dense
from tagpipe.runtime.errors import TagpipeError


@dataclass(frozen=True, eq=False)
class Scaler:
    """Columns are centred and scaled, then each block's rows get one length, so that no model outweighs another.

    Middle layers of language models hold a few huge columns, which drown the rest unless standardised. TF-IDF's
    components are only centred, since their scale is their importance. A lone sparse block stays sparse.
    """

    means: Sequence[np.ndarray]
    scales: Sequence[np.ndarray]

    @classmethod
    def fit(cls, blocks: Sequence[Matrix], standardise: Sequence[bool]) -> Self:
        means, scales = [], []
        for block, wanted in zip(blocks, standardise, strict=True):
            mean, scale = np.zeros(block.shape[1]), np.ones(block.shape[1])
            if not sp.issparse(block):
                size = block.shape[0]
                mean = sum(block[rows].sum(axis=0, dtype=np.float64) for rows in scratch.chunks(*block.shape)) / size
                squares = sum(np.square(block[rows] - mean).sum(axis=0) for rows in scratch.chunks(*block.shape))
                spread = np.sqrt(squares / size)
                varies = spread > 1e-6 * np.abs(mean)  # a constant column must not have its rounding blown up
                scale = varies / np.where(varies & wanted, spread, 1)
            means.append(mean.astype(np.float32))
            scales.append(scale.astype(np.float32))
        return cls(means, scales)

    def __call__(self, blocks: Sequence[Matrix]) -> Matrix:
        for block, mean in zip(blocks, self.means, strict=True):
            if block.shape[1] != len(mean):
                raise TagpipeError(
                    f"The features have {block.shape[1]} columns, but training had {len(mean)}. Use the same."
                )
        if len(blocks) == 1 and sp.issparse(blocks[0]) and not self.means[0].any():
            return sp.csr_array(normalize(blocks[0]))
        x = scratch.matrix(blocks[0].shape[0], sum(len(mean) for mean in self.means))
        for rows in scratch.chunks(*x.shape):
            parts = zip(blocks, self.means, self.scales, strict=True)
            scaled = [normalize((dense(block[rows]) - mean) * scale, copy=False) for block, mean, scale in parts]
            x[rows] = np.hstack(scaled) / np.float32(len(scaled) ** 0.5)
        return x
