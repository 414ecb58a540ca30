"""A language model's linear layers, where it spends most of its time.

On an x86 processor they run through oneDNN. In int8, each weight row and each token has a scale of its own, so that no
text is rounded more coarsely because of another in its batch.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from tagpipe.runtime.errors import TagpipeError, log
from tagpipe.runtime.products import HAS_ONEDNN, onednn_operator

# Processors without VNNI add two products in 16 bits. With weights of 7 bits that never saturates.
WEIGHT_LEVELS, TOKEN_LEVELS, ZERO = 63, 127, 128
USUAL_TOKENS = 512  # in a batch; any other number gives the same product
_TINY = torch.finfo(torch.float32).tiny ** 0.5


def has_onednn(device: torch.device, device_map: str | None) -> bool:
    return HAS_ONEDNN and device.type == "cpu" and device_map is None


def int8_layer(model: str, layers: int, device: torch.device, device_map: str | None) -> type["Int8Linear"]:
    """Return the layer that computes int8's vectors on this device."""
    if not layers:
        raise TagpipeError(f"{model} has no transformer, so it has nothing to run in int8. Leave out --dtype.")
    if device_map is not None:
        raise TagpipeError("--dtype int8 cannot be used with --device-map. Leave one of them out.")
    if has_onednn(device, device_map):
        return OneDnnInt8Linear
    log.warning(
        "int8 is fast only on x86 processors. On this %s device its rounded numbers are multiplied in float32, which "
        "gives int8's vectors but is slower than --dtype float32.",
        device.type,
    )
    return Int8Linear


class Float32Linear(nn.Module):
    """Keeps its weight in oneDNN's own layout, into which it would otherwise be copied for every batch."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.out_features, self.in_features = weight.shape
        self._packed = onednn_operator("reorder_linear_weight")(weight.detach().contiguous(), USUAL_TOKENS)
        self.bias = None if bias is None else bias.detach()

    @cached_property
    def weight(self) -> Tensor:
        """For the architectures that read a layer's weight themselves."""
        return self._packed.to_dense()

    def forward(self, x: Tensor) -> Tensor:
        return onednn_operator("linear_pointwise")(x.contiguous(), self._packed, self.bias, "none", [], "")


class UnroundedLinear(nn.Module):
    """Computes in float32 and keeps its weight as it was saved, so that int8's reference needs no more memory."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.out_features, self.in_features = weight.shape
        self.weight, self.bias = weight.detach(), None if bias is None else bias.detach().float()

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x.float(), self.weight.float(), self.bias)


class Int8Linear(nn.Module):
    """Rounds the weights and the tokens to integers, and multiplies them in float32, which every device can do."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.out_features, self.in_features = weight.shape
        levels = weight.detach().to(torch.float32, copy=True)
        self._scales = _largest(levels)[:, 0] / WEIGHT_LEVELS
        self._levels = levels.div_(self._scales[:, None]).round_().to(torch.int8).contiguous()
        self.weight = torch.empty(0)  # some architectures read the number type of a layer's weight
        self.bias = None if bias is None else bias.detach().float()

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, self.in_features)
        scales = _largest(rows) / TOKEN_LEVELS
        out = self._product((rows * scales.reciprocal()).add_(ZERO + 0.5).to(torch.int32)).mul_(scales)
        return (out if self.bias is None else out.add_(self.bias)).view(*x.shape[:-1], self.out_features)

    def _product(self, tokens: Tensor) -> Tensor:
        """`tokens` holds each level plus `ZERO`."""
        return ((tokens - ZERO).float() @ self._levels.float().T).mul_(self._scales)


class OneDnnInt8Linear(Int8Linear):
    """Computes the same product with the integer kernels of an x86 processor."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__(weight, bias)
        self._levels = torch.ops.onednn.qlinear_prepack(self._levels, None)
        self._zeros = torch.zeros(len(weight), dtype=torch.long)

    def _product(self, tokens: Tensor) -> Tensor:
        # oneDNN's fast kernels take unsigned tokens. A cast by way of int32 is the vectorised one.
        unsigned = tokens.to(torch.uint8)
        return torch.ops.onednn.qlinear_pointwise(
            unsigned, 1.0, ZERO, self._levels, self._scales, self._zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )


def _largest(rows: Tensor) -> Tensor:
    """Each row's largest magnitude, as a column that is never zero."""
    return torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True)).clamp_(min=_TINY)


def replace_linear_layers(network: Any, layer: Callable[[Tensor, Tensor | None], nn.Module]) -> None:
    """Subclasses of the plain layers are left alone, since they may compute something else."""
    for parent in network.modules():
        for name, child in parent.named_children():
            if type(child) in (nn.Linear, Conv1D, UnroundedLinear):
                setattr(parent, name, layer(child.weight.T if type(child) is Conv1D else child.weight, child.bias))
