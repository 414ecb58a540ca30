"""Raw feature blocks to the x that every method and control gets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
import scipy.sparse as sp
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd, row_norms

from tagpipe.runtime import scratch
from tagpipe.runtime.arrays import Matrix, dense
from tagpipe.runtime.errors import TagpipeError, log

# unit      a bag of words only gets rows of length 1; other features are standardised first
# auto      the same, but a bag of words that is too wide to smooth is reduced first
# unscaled  a bag of words stays as it is
# sum       all features only get rows whose magnitudes sum to 1
Scaling = Literal["auto", "unit", "unscaled", "sum"]
RowNorm = Literal["l2", "l1", "none"]
# Smoothing makes a bag of words dense, so one that is beyond both limits is reduced.
MAX_COLUMNS = 1024
MAX_CELLS = 50_000_000
REDUCED_COLUMNS = 256
# Of scaled rows, and of those smoothed, a third to a half point away from their mean. Of a model's raw rows none do.
MIN_OPPOSED_SHARE = 0.1
SCALED_LENGTHS = (0.1, 1.5)  # of a row on average; smoothing shortens rows, and the readout `joined` lengthens them
MAX_STANDARDISED_SPREAD = 1.5  # the largest column's standard deviation over the median one's


@dataclass(frozen=True, eq=False)
class Scaler:
    """Columns are centred and scaled, then each block's rows get one length, so that no model outweighs another.

    Middle layers of language models hold a few huge columns, which drown the rest unless standardised. TF-IDF's
    components are only centred, since their scale is their importance. A bag of words that is too wide is reduced
    to such components. Any other stays sparse, if it is the only block.
    """

    means: Sequence[np.ndarray]
    scales: Sequence[np.ndarray]
    row_norm: RowNorm = "l2"
    standardised: bool = False  # whether every column was
    axes: Mapping[int, np.ndarray] = field(default_factory=dict)  # [columns, fewer], by the index of a reduced block

    @classmethod
    def fit(cls, blocks: Sequence[Matrix], standardise: Sequence[bool], scaling: Scaling = "auto") -> Self:
        as_they_are = [scaling == "sum" or is_bag_of_words(block) for block in blocks]
        means, scales, axes = [], [], {}
        for index, (block, wanted, kept) in enumerate(zip(blocks, standardise, as_they_are, strict=True)):
            mean, scale = np.zeros(block.shape[1]), np.ones(block.shape[1])
            if not kept:
                size, parts = block.shape[0], scratch.chunks
                mean = sum(dense(block[rows]).sum(axis=0, dtype=np.float64) for rows in parts(*block.shape)) / size
                squares = sum(np.square(dense(block[rows]) - mean).sum(axis=0) for rows in parts(*block.shape))
                spread = np.sqrt(squares / size)
                varies = spread > 1e-6 * np.abs(mean)  # a constant column must not have its rounding blown up
                scale = varies / np.where(varies & wanted, spread, 1)
            elif scaling == "auto" and _is_too_wide(*block.shape):
                bag = normalize(sp.csr_array(block))
                mean, axes[index] = bag.mean(axis=0), _leading_axes(bag)
            means.append(mean.astype(np.float32))
            scales.append(scale.astype(np.float32))
        unscaled = scaling == "unscaled" and as_they_are == [True]
        row_norm: RowNorm = "l1" if scaling == "sum" else "none" if unscaled else "l2"
        return cls(means, scales, row_norm, all(standardise) and not any(as_they_are), axes)

    @classmethod
    def identity(cls, width: int) -> Self:
        return cls([np.zeros(width, np.float32)], [np.ones(width, np.float32)], "none")

    @classmethod
    def of_scaled(cls, block: np.ndarray) -> Self:
        """Return the scaler of rows that are scaled already. They only get length 1, unless they have it."""
        spread = np.sqrt(np.einsum("ij,ij->j", block, block))
        return replace(
            cls.identity(block.shape[1]),
            row_norm="none" if np.allclose(row_norms(block), 1) else "l2",
            standardised=bool(spread.max() < MAX_STANDARDISED_SPREAD * np.median(spread)),
        )

    @property
    def in_channels(self) -> int:
        return sum(self.axes[i].shape[1] if i in self.axes else len(mean) for i, mean in enumerate(self.means))

    def __call__(self, blocks: Sequence[Matrix]) -> Matrix:
        for block, mean in zip(blocks, self.means, strict=True):
            if block.shape[1] != len(mean):
                raise TagpipeError(
                    f"The features have {block.shape[1]} columns, but training had {len(mean)}. Use the same."
                )
        only_rows = not self.axes and not self.means[0].any() and (self.scales[0] == 1).all()
        if len(blocks) == 1 and sp.issparse(blocks[0]) and only_rows:
            return sp.csr_array(self._rows_scaled(blocks[0].copy()))
        x = scratch.matrix(blocks[0].shape[0], self.in_channels)
        for rows in scratch.chunks(*x.shape):
            scaled = [self._rows_scaled(self._columns_scaled(i, block[rows])) for i, block in enumerate(blocks)]
            x[rows] = np.hstack(scaled) / np.float32(len(scaled) ** 0.5)
        return x

    def unscaling(self, index: int) -> np.ndarray:
        """[2, columns]: an offset and a factor that give a standardised block's rows back, but for their lengths.

        A standardised row's squared length is about its number of columns. For any other block, the array is empty.
        """
        mean, scale = self.means[index], self.scales[index]
        if self.row_norm != "l2" or np.isin(scale, (0, 1)).all():
            return np.zeros(0, np.float32)
        start = sum(self.axes[i].shape[1] if i in self.axes else len(self.means[i]) for i in range(index))
        factor = (len(mean) * len(self.means)) ** 0.5 * (scale > 0) / np.where(scale > 0, scale, 1)
        return np.pad(np.array([mean, factor], np.float32), [(0, 0), (start, self.in_channels - start - len(mean))])

    def _columns_scaled(self, index: int, rows: Matrix) -> np.ndarray:
        if index in self.axes:
            return normalize(rows) @ self.axes[index] - self.means[index] @ self.axes[index]
        return (dense(rows) - self.means[index]) * self.scales[index]

    def _rows_scaled(self, rows: Matrix) -> Matrix:
        return rows if self.row_norm == "none" else normalize(rows, self.row_norm, copy=False)


def scaled_alone(rows: Matrix) -> Matrix:
    """Scale one language model's rows as the pipeline does, by their own mean and spread."""
    return Scaler.fit([rows], [True])([rows])


def _is_too_wide(rows: int, columns: int) -> bool:
    return columns > MAX_COLUMNS and rows * columns > MAX_CELLS


def _leading_axes(bag: sp.csr_array) -> np.ndarray:
    """Return the leading right singular vectors as columns, and tell the user what that changes."""
    axes = randomized_svd(bag, REDUCED_COLUMNS, n_iter=3, random_state=0)[2].T
    log.warning(
        "The %s sparse columns are reduced to their %d leading components, and methods and controls read those. "
        "--set scaling=unit keeps every column, at %.1f GB for each smoothed copy.",
        f"{bag.shape[1]:,}",
        axes.shape[1],
        4 * bag.shape[0] * bag.shape[1] / 1e9,
    )
    return np.ascontiguousarray(axes, np.float32)


def is_scaled(block: Matrix) -> bool:
    """Whether the rows are centred and of about length 1, as those are that the pipeline has scaled or embedded."""
    if not isinstance(block, np.ndarray) or is_bag_of_words(block):
        return False
    shortest, longest = SCALED_LENGTHS
    opposed_share = np.mean(block @ block.mean(axis=0) <= 0)
    return bool(opposed_share >= MIN_OPPOSED_SHARE and shortest <= row_norms(block).mean() <= longest)


def is_bag_of_words(block: Matrix) -> bool:
    """Whether zero means absence: the values are 0 and 1, or none is negative and most are 0, or nearly all are 0."""
    filled, negative, binary = 0, False, True
    for rows in scratch.chunks(*block.shape) if isinstance(block, np.ndarray) else [slice(None)]:
        values = block[rows] if isinstance(block, np.ndarray) else block.data
        filled += int(np.count_nonzero(values))
        negative |= bool((values < 0).any())
        binary &= bool(((values == 0) | (values == 1)).all())
    return binary or filled < (0.1 if negative else 0.5) * block.shape[0] * block.shape[1]
