"""A sparse matrix whose pattern is fixed and whose values may change, and its product with a dense one."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Pattern:
    """Where the entries lie, sorted by row and then by column."""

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
    """`sparse @ dense` passes gradients to the dense side only."""

    pattern: Pattern
    values: Tensor

    @classmethod
    def from_entries(cls, row: Tensor, column: Tensor, values: Tensor, shape: tuple[int, int]) -> Self:
        """Entries at one place are summed."""
        places, place_of = torch.unique(row * shape[1] + column, return_inverse=True)
        summed = values.new_zeros(len(places)).index_add_(0, place_of, values)
        return cls(Pattern(places // shape[1], places % shape[1], shape), summed)

    @property
    def shape(self) -> tuple[int, int]:
        return self.pattern.shape

    def with_values(self, values: Tensor) -> Self:
        return replace(self, values=values)

    @cached_property
    def T(self) -> "Sparse":
        pattern, order = self.pattern.transposed
        return Sparse(pattern, self.values[order])

    @cached_property
    def _csr(self) -> Tensor:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
            return torch.sparse_csr_tensor(
                self.pattern.pointers, self.pattern.column, self.values, self.shape, check_invariants=False
            )

    def __matmul__(self, dense: Tensor) -> Tensor:
        return _Product.apply(dense, self)

    def multiply(self, dense: Tensor) -> Tensor:
        if dense.device.type == "mps":  # it has no CSR kernels
            return self.multiply_by_scatter(dense)
        if dense.device.type != "cpu":
            return self._csr @ dense
        out = dense.new_empty(self.shape[0], dense.shape[1])  # `@` would fill it with zeros first
        return torch.addmm(out, self._csr, dense.contiguous(), beta=0, out=out)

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
    def forward(ctx: Any, dense: Tensor, sparse: Sparse) -> Tensor:
        ctx.sparse = sparse
        return sparse.multiply(dense)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.sparse.T @ gradient, None
