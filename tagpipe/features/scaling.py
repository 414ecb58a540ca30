"""Raw feature blocks to the x that every method and control gets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import scipy.sparse as sp
from sklearn.preprocessing import normalize

from tagpipe.runtime import scratch
from tagpipe.runtime.arrays import Matrix, dense
from tagpipe.runtime.errors import TagpipeError

# auto      a bag of words only gets rows of length 1; other features are standardised first
# unscaled  a bag of words stays as it is
# sum       all features only get rows whose magnitudes sum to 1
Scaling = Literal["auto", "unscaled", "sum"]
RowNorm = Literal["l2", "l1", "none"]


@dataclass(frozen=True, eq=False)
class Scaler:
    """Columns are centred and scaled, then each block's rows get one length, so that no model outweighs another.

    Middle layers of language models hold a few huge columns, which drown the rest unless standardised. TF-IDF's
    components are only centred, since their scale is their importance. A lone sparse block stays sparse.
    """

    means: Sequence[np.ndarray]
    scales: Sequence[np.ndarray]
    row_norm: RowNorm = "l2"
    standardised: bool = False  # whether every column was

    @classmethod
    def fit(cls, blocks: Sequence[Matrix], standardise: Sequence[bool], scaling: Scaling = "auto") -> Self:
        as_they_are = [scaling == "sum" or is_bag_of_words(block) for block in blocks]
        means, scales = [], []
        for block, wanted, kept in zip(blocks, standardise, as_they_are, strict=True):
            mean, scale = np.zeros(block.shape[1]), np.ones(block.shape[1])
            if not kept:
                size, parts = block.shape[0], scratch.chunks
                mean = sum(dense(block[rows]).sum(axis=0, dtype=np.float64) for rows in parts(*block.shape)) / size
                squares = sum(np.square(dense(block[rows]) - mean).sum(axis=0) for rows in parts(*block.shape))
                spread = np.sqrt(squares / size)
                varies = spread > 1e-6 * np.abs(mean)  # a constant column must not have its rounding blown up
                scale = varies / np.where(varies & wanted, spread, 1)
            means.append(mean.astype(np.float32))
            scales.append(scale.astype(np.float32))
        unscaled = scaling == "unscaled" and as_they_are == [True]
        row_norm: RowNorm = "l1" if scaling == "sum" else "none" if unscaled else "l2"
        return cls(means, scales, row_norm, all(standardise) and not any(as_they_are))

    @property
    def in_channels(self) -> int:
        return sum(len(mean) for mean in self.means)

    def __call__(self, blocks: Sequence[Matrix]) -> Matrix:
        for block, mean in zip(blocks, self.means, strict=True):
            if block.shape[1] != len(mean):
                raise TagpipeError(
                    f"The features have {block.shape[1]} columns, but training had {len(mean)}. Use the same."
                )
        if len(blocks) == 1 and sp.issparse(blocks[0]) and not self.means[0].any() and (self.scales[0] == 1).all():
            return sp.csr_array(self._rows_scaled(blocks[0].copy()))
        x = scratch.matrix(blocks[0].shape[0], self.in_channels)
        for rows in scratch.chunks(*x.shape):
            parts = zip(blocks, self.means, self.scales, strict=True)
            scaled = [self._rows_scaled((dense(block[rows]) - mean) * scale) for block, mean, scale in parts]
            x[rows] = np.hstack(scaled) / np.float32(len(scaled) ** 0.5)
        return x

    def _rows_scaled(self, rows: Matrix) -> Matrix:
        return rows if self.row_norm == "none" else normalize(rows, self.row_norm, copy=False)


def is_bag_of_words(block: Matrix) -> bool:
    """Whether zero means absence: the values are 0 and 1, or none is negative and most are 0, or nearly all are 0."""
    filled, negative, binary = 0, False, True
    for rows in scratch.chunks(*block.shape) if isinstance(block, np.ndarray) else [slice(None)]:
        values = block[rows] if isinstance(block, np.ndarray) else block.data
        filled += int(np.count_nonzero(values))
        negative |= bool((values < 0).any())
        binary &= bool(((values == 0) | (values == 1)).all())
    return binary or filled < (0.1 if negative else 0.5) * block.shape[0] * block.shape[1]
