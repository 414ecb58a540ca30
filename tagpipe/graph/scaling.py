"""Raw feature blocks to the x that every method and control gets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp
from sklearn.preprocessing import normalize

from tagpipe.core.errors import TagpipeError
from tagpipe.core.types import Matrix, dense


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
                mean = block.mean(axis=0, dtype=np.float64)
                spread = block.std(axis=0, dtype=np.float64)
                varies = spread > 1e-6 * np.abs(mean)  # a constant column must not have its rounding blown up
                scale = varies / np.where(varies & wanted, spread, 1)
            means.append(mean.astype(np.float32))
            scales.append(scale.astype(np.float32))
        return cls(means, scales)

    def __call__(self, blocks: Sequence[Matrix]) -> Matrix:
        scaled = []
        for block, mean, scale in zip(blocks, self.means, self.scales, strict=True):
            if block.shape[1] != len(mean):
                raise TagpipeError(
                    f"The features have {block.shape[1]} columns, but training had {len(mean)}. Use the same."
                )
            if sp.issparse(block) and len(blocks) == 1 and not mean.any():
                return sp.csr_array(normalize(block))
            scaled.append(normalize((dense(block) - mean) * scale, copy=False))
        return scaled[0] if len(scaled) == 1 else np.hstack(scaled) / np.float32(len(scaled) ** 0.5)
