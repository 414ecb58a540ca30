"""Matrix products, by the kernels of torch that are fastest on a CPU."""

import platform
from collections.abc import Callable

import torch
from torch import Tensor

HAS_ONEDNN = platform.machine().lower() in ("x86_64", "amd64") and torch.backends.mkldnn.is_available()


def onednn_operator(name: str) -> Callable[..., Tensor]:
    """Return one of the operators that torch registers for its compiler. Their names start with an underscore."""
    return getattr(torch.ops.mkldnn, f"_{name}")


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`, without a gradient. `weight` may be a transposed view.

    On AMD's processors, oneDNN is a third faster than torch's default.
    """
    if HAS_ONEDNN and x.is_cpu and x.dtype == weight.dtype == torch.float32 and x.numel():
        return onednn_operator("linear_pointwise")(x.contiguous(), weight, bias, "none", [], "")
    return torch.nn.functional.linear(x, weight, bias)


def sparse_product(pointers: Tensor, columns: Tensor, values: Tensor, dense: Tensor) -> Tensor:
    """A CSR matrix times a dense one. On a CPU, a weighted bag of embeddings is twice as fast as torch's own kernel."""
    return torch.nn.functional.embedding_bag(
        columns, dense.contiguous(), pointers, mode="sum", per_sample_weights=values, include_last_offset=True
    )
