"""A sparse matrix whose pattern is fixed and whose values may change, and its product with a dense one."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import scipy.sparse as sp
import torch
from torch import Tensor

from tagpipe.runtime.products import sparse_product


@dataclass(frozen=True, eq=False)
class Pattern:
    """Where the entries lie, sorted by row."""

    row: Tensor
    column: Tensor
    shape: tuple[int, int]

    @cached_property
    def pointers(self) -> Tensor:
        return torch.searchsorted(self.row, torch.arange(self.shape[0] + 1, device=self.row.device))

    @cached_property
    def transposed(self) -> tuple["Pattern", Tensor]:
        """The transpose's pattern, and the order in which it takes our values."""
        order = torch.argsort(self.column, stable=True)
        return Pattern(self.column[order], self.row[order], self.shape[::-1]), order


@dataclass(frozen=True, eq=False)
class Sparse:
    """`sparse @ dense` passes gradients to the dense side, and to the values if they ask for them."""

    pattern: Pattern
    values: Tensor

    @classmethod
    def from_entries(cls, row: Tensor, column: Tensor, values: Tensor, shape: tuple[int, int]) -> Self:
        """Entries at one place are summed."""
        places, place_of = torch.unique(row * shape[1] + column, return_inverse=True)
        summed = values.new_zeros(len(places)).index_add_(0, place_of, values)
        return cls(Pattern(places // shape[1], places % shape[1], shape), summed)

    @classmethod
    def from_scipy(cls, matrix: sp.sparray, device: torch.device) -> Self:
        canonical = matrix.tocsr(copy=True)
        canonical.sum_duplicates()
        entries = canonical.tocoo(copy=False)
        row, column, values = (torch.from_numpy(part).to(device) for part in (*entries.coords, entries.data))
        return cls(Pattern(row.long(), column.long(), entries.shape), values)

    @property
    def shape(self) -> tuple[int, int]:
        return self.pattern.shape

    def with_values(self, values: Tensor) -> Self:
        return replace(self, values=values)

    def to(self, device: torch.device) -> "Sparse":
        row, column, values = (part.to(device) for part in (self.pattern.row, self.pattern.column, self.values))
        return Sparse(Pattern(row, column, self.shape), values)

    def to_dense(self) -> Tensor:
        return self.values.new_zeros(self.shape).index_put_((self.pattern.row, self.pattern.column), self.values)

    def index_select(self, dim: Literal[0], rows: Tensor) -> "Sparse":
        starts = self.pattern.pointers[rows]
        row, place = ragged(self.pattern.pointers[rows + 1] - starts)
        entries = starts[row] + place
        return Sparse(Pattern(row, self.pattern.column[entries], (len(rows), self.shape[1])), self.values[entries])

    @cached_property
    def T(self) -> "Sparse":
        pattern, order = self.pattern.transposed
        return Sparse(pattern, self.values.detach()[order])

    @cached_property
    def _csr(self) -> Tensor:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
            return torch.sparse_csr_tensor(
                self.pattern.pointers, self.pattern.column, self.values.detach(), self.shape, check_invariants=False
            )

    def __matmul__(self, dense: Tensor) -> Tensor:
        return _Product.apply(dense, self.values, self)

    def multiply(self, dense: Tensor) -> Tensor:
        if dense.device.type == "mps":  # it has no CSR kernels
            return self.multiply_by_scatter(dense)
        if dense.device.type != "cpu":  # cuSPARSE does not promise one order of addition
            return (
                self.multiply_by_scatter(dense) if torch.are_deterministic_algorithms_enabled() else self._csr @ dense
            )
        return sparse_product(self.pattern.pointers, self.pattern.column, self.values.detach(), dense.detach())

    def multiply_by_scatter(self, dense: Tensor, chunk: int = 1 << 16) -> Tensor:
        out = dense.new_zeros(self.shape[0], dense.shape[1])
        for row, column, values in zip(
            self.pattern.row.split(chunk), self.pattern.column.split(chunk), self.values.split(chunk), strict=True
        ):
            out.index_add_(0, row, dense[column] * values[:, None])
        return out


class _Product(torch.autograd.Function):
    """torch's own backward pass converts the transpose to CSR at every call; ours is kept."""

    @staticmethod
    def forward(ctx: Any, dense: Tensor, values: Tensor, sparse: Sparse) -> Tensor:
        ctx.sparse = sparse
        ctx.save_for_backward(dense if ctx.needs_input_grad[1] else None)
        return sparse.multiply(dense)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None]:
        (dense,) = ctx.saved_tensors
        by_values = None if dense is None else products_at(ctx.sparse.pattern, gradient, dense)
        return ctx.sparse.T @ gradient, by_values, None


def products_at(pattern: Pattern, left: Tensor, right: Tensor) -> Tensor:
    """The entries of `left @ right.T` that the pattern has, without a copy of two rows for each."""
    return _ProductsAt.apply(left, right, pattern)


class _ProductsAt(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, pattern: Pattern) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(left, right)
        parts = zip(pattern.row.split(4096), pattern.column.split(4096), strict=True)
        return torch.cat([left.index_select(0, i).mul_(right.index_select(0, j)).sum(1) for i, j in parts])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        (left, right) = ctx.saved_tensors
        weights = Sparse(ctx.pattern, gradient.contiguous())
        return weights @ right, weights.T @ left, None


def ragged(counts: Tensor) -> tuple[Tensor, Tensor]:
    """For rows of these lengths laid end to end: each entry's row, and its place in that row."""
    row = torch.repeat_interleave(counts)
    return row, torch.arange(len(row), device=row.device) - (counts.cumsum(0) - counts)[row]


def log_sum_rows(row: Tensor, logs: Tensor, start: Tensor) -> Tensor:
    """log(exp(start) + Σ exp(logs)), over each row's entries."""
    shift = start.detach().scatter_reduce(0, row, logs.detach(), "amax")
    return (start - shift).exp().index_add(0, row, (logs - shift[row]).exp()).log() + shift
