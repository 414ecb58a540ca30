"""Scaling rows to length 1."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable


def unit_rows(x: Tensor) -> Tensor:
    """A zero row stays zero and gets a zero gradient, where `normalize` would give it a huge one."""
    return _UnitRows.apply(x)


class _UnitRows(torch.autograd.Function):
    """Autograd's own backward pass makes five temporaries of this size; this makes one."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        lengths = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
        scale = (lengths != 0) / lengths.masked_fill(lengths == 0, 1)
        ctx.save_for_backward(unit := x * scale, scale)
        return unit

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        unit, scale = ctx.saved_tensors
        along = (out := gradient * unit).sum(-1, keepdim=True)
        return torch.addcmul(gradient, unit, along, value=-1, out=out).mul_(scale)
