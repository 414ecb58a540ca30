"""Similarities a tile at a time, and the memory that tiles may keep between the forward and the backward pass."""

from collections.abc import Iterator
from math import prod

import torch
from torch import Tensor

# Nodes along a tile's side. A tile holds both views of each, so it has four times this squared entries.
# A CPU's tile should stay in its cache. A GPU's should hide the launch of a kernel, and leave it most of its memory.
TILE_NODES = {"cpu": 384, "mps": 2048, "cuda": 4096}
KEEP_BYTES = 900 << 20


def tile_nodes(device: torch.device) -> int:
    small = device.type == "cuda" and torch.cuda.get_device_properties(device).total_memory < 12 << 30
    return TILE_NODES.get(device.type, TILE_NODES["cpu"]) // (2 if small else 1)


def keep_bytes(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).total_memory // 4 if device.type == "cuda" else KEEP_BYTES


def blocks(size: int, most: int) -> list[slice]:
    """Consecutive slices of nearly equal length, none longer than `most`."""
    count = -(-size // most)
    return [slice(size * index // count, size * (index + 1) // count) for index in range(count)]


def strips(rows: Tensor, columns: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """`rows @ columns.T`, a few whole rows at a time. Each strip overwrites the one before."""
    side = tile_nodes(rows.device)
    height = max(1, min(side // 8, (1 << 26) // len(columns)), 8 * side**2 // len(columns))  # thin products are slow
    buffer = rows.new_empty(min(height, len(rows)), len(columns))
    for block in blocks(len(rows), height):
        yield block, torch.mm(rows[block], columns.T, out=buffer[: block.stop - block.start])


class TileStore:
    """Hands out tiles from one buffer until the budget is spent. The rest are recomputed in the backward pass.

    The buffer is reused from epoch to epoch, since fresh pages cost more than the arithmetic done on them. A
    forward pass takes it away and its backward pass gives it back, so two passes never share it.
    """

    def __init__(self) -> None:
        self._spare: Tensor | None = None

    def take(self, entries: int, like: Tensor) -> "Arena":
        # Where not all fit, keeping more saves little time, and the graph is large enough to need the memory.
        budget = keep_bytes(like.device) // like.element_size()
        size = entries if entries <= budget else budget // 4
        buffer = self._spare
        self._spare = None
        if buffer is None or (len(buffer), buffer.dtype, buffer.device) != (size, like.dtype, like.device):
            del buffer
            return Arena(like.new_empty(size))
        return Arena(buffer)

    def give_back(self, arena: "Arena") -> None:
        self._spare = arena.buffer


class Arena:
    def __init__(self, buffer: Tensor) -> None:
        self.buffer = buffer
        self._used = 0

    def tile(self, *shape: int) -> Tensor | None:
        """None once the buffer is full."""
        start, stop = self._used, self._used + prod(shape)
        if stop > len(self.buffer):
            return None
        self._used = stop
        return self.buffer[start:stop].view(shape)


class TileBuffer:
    """One temporary tile, reused."""

    def __init__(self, like: Tensor) -> None:
        self._buffer = like.new_empty(0)

    def __call__(self, *shape: int) -> Tensor:
        if prod(shape) > len(self._buffer):
            self._buffer = self._buffer.new_empty(prod(shape))
        return self._buffer[: prod(shape)].view(shape)
