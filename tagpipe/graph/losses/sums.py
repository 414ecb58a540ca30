"""The two sums that every loss here needs, for each anchor a, in linear memory.

    D(a) = s(a, a⁺) + scale · Σ s(a, b) over both views b of the candidate nodes other than a's own
    M(a) = s(a, a⁺) + scale · Σ s(a, b) over those of them that NaP pairs with a

a⁺ is a's positive: its node in the other view.
The candidates are the first `candidates` nodes, and scale is N / candidates. With all N, D is exact. Where several
processes train together, each takes its share of the tiles.
"""

from collections.abc import Callable
from math import inf, log, prod, sqrt
from typing import Any, Protocol, Self

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.utils.checkpoint import checkpoint

from tagpipe.ops.tiles import TileBuffer, TileStore, blocks, tile_nodes
from tagpipe.runtime.processes import process_group
from tagpipe.runtime.products import linear

# From here up, exp(±1/τ), its sums and their reciprocals all fit float32 with no shift.
LOWEST_UNSHIFTED = 0.025
Place = tuple[int, int]


class TileMask(Protocol):
    """Which pairs of nodes M sums over."""

    def mapped(self, increasing: Callable[[Tensor], Tensor]) -> Self: ...

    def masks(self, tile: Tensor, rows: slice, columns: slice, out: Tensor) -> Tensor: ...


class Pairing(TileMask, Protocol):
    """The pairs that a correction adds to the numerator. NaP's cut-off is one."""

    @property
    def pairs(self) -> int: ...

    def mask(self, cosines: Tensor) -> Tensor: ...


def candidate_count(negatives: int, nodes: int) -> int:
    """Sampled negatives are both views of half as many nodes. 0 is all."""
    return min(negatives // 2, nodes) or nodes


def log_sums(
    z: Tensor, temperature: float, candidates: int, pairing: TileMask | None, store: TileStore, nodes: int | None = None
) -> tuple[Tensor, Tensor]:
    """log D and log M, each [2, rows], for unit rows `z` of [2, rows, h]. `nodes` is N, if `z` is a batch."""
    scale = (nodes or z.shape[1]) / candidates
    positive = torch.mul(*z).sum(1) / temperature  # unpacked, since the gradient of each z[i] would be a whole z
    if temperature < LOWEST_UNSHIFTED:
        return _shifted(z, positive, temperature, candidates, scale, pairing)
    others, chosen = _TiledSums.apply(z, temperature, candidates, pairing, store)
    own = positive.exp()
    return (own + scale * others).log(), (own + scale * chosen).log() if pairing else positive.expand(2, -1)


def _same_node(tile: Tensor, rows: slice, columns: slice) -> Tensor:
    """The entries of a [view, row, view, column] tile that pair a node with itself, in either view."""
    return tile.diagonal(rows.start - columns.start, 1, 3)


class _Walk:
    """The tiles of s(a, b). When all nodes are candidates the matrix is symmetric, and its upper triangle serves."""

    def __init__(self, z: Tensor, temperature: float, candidates: int, pairing: TileMask | None) -> None:
        side = tile_nodes(z.device)
        self.symmetric = candidates == z.shape[1]
        self.columns = blocks(candidates, side)
        self.rows = self.columns if self.symmetric else blocks(z.shape[1], max(side, side**2 // candidates))
        # exp2 is about twice as fast as exp, and scaling the rows saves a pass over each tile.
        self.root = sqrt(1 / (temperature * log(2)))
        self.left = [(z[:, rows] * self.root).flatten(0, 1) for rows in self.rows]
        self.right = self.left if self.symmetric else [(z[:, part] * self.root).flatten(0, 1) for part in self.columns]
        self.pairing = pairing and pairing.mapped(lambda cosine: (cosine.cpu().double() / temperature).exp().to(z))
        self.group = process_group()
        tiles = [(i, j) for i in range(len(self.rows)) for j in range(i if self.symmetric else 0, len(self.columns))]
        self.tiles = tiles[self.group.rank :: self.group.size]

    def shape(self, i: int, j: int) -> tuple[int, int]:
        return len(self.left[i]), len(self.right[j])

    def tile(self, i: int, j: int, kept: Tensor | None = None) -> Tensor:
        height, width = self.shape(i, j)
        # The product is made in memory that the cache holds, and only the exponential writes to a kept tile.
        products = linear(self.left[i], self.right[j])
        tile = torch.exp2(products, out=products if kept is None else kept).view(2, height // 2, 2, width // 2)
        _same_node(tile, self.rows[i], self.columns[j]).zero_()
        return tile

    def masks(self, tile: Tensor, i: int, j: int, scratch: TileBuffer) -> Tensor:
        assert self.pairing is not None
        return self.pairing.masks(tile, self.rows[i], self.columns[j], scratch(2, tile.shape[1], tile.shape[3]))

    def sums(self, kept: dict[Place, Tensor]) -> Tensor:
        """Both sums, over this process's tiles. Those that have room in `kept` are left there."""
        others, chosen = both_sums = self.left[0].new_zeros(2, 2, self.rows[-1].stop)
        mask_space = TileBuffer(others)
        work = TileBuffer(others)
        for i, j in self.tiles:
            rows = self.rows[i]
            columns = self.columns[j]
            mirrored = self.symmetric and i != j
            tile = self.tile(i, j, kept.get((i, j)))
            others[:, rows] += tile.sum((2, 3))
            if mirrored:
                others[:, columns] += tile.sum((0, 1))
            if self.pairing is None:
                continue
            masks = self.masks(tile, i, j, mask_space)
            both = work(*masks.shape[1:])
            for view in (0, 1):
                chosen[view, rows] += torch.add(tile[view, :, 0], tile[view, :, 1], out=both).mul_(masks[view]).sum(1)
                if mirrored:  # u_j is paired with i where v_i is paired with j, and the other way round
                    torch.add(tile[0, :, view], tile[1, :, view], out=both)
                    chosen[view, columns] += both.mul_(masks[1 - view]).sum(0)
        return both_sums

    def gradient(self, kept: dict[Place, Tensor], by_others: Tensor, by_chosen: Tensor) -> Tensor:
        """By the scaled rows. The columns' share is summed transposed, so that no tile has to be."""
        transposed = [part.T.contiguous() for part in self.left]
        by_rows = [part.new_zeros(part.shape) for part in self.left]
        by_columns = [part.new_zeros(part.T.shape) for part in self.right]
        mask_space = TileBuffer(by_others)
        work = TileBuffer(by_others)
        for i, j in self.tiles:
            rows = self.rows[i]
            columns = self.columns[j]
            (height, width) = self.shape(i, j)
            tile = kept[i, j].view(2, height // 2, 2, width // 2) if (i, j) in kept else self.tile(i, j)
            # The weight of s(a, b) in the loss: through a's sums and, in a symmetric walk, through b's as well.
            weights = by_others[:, rows, None, None]
            out = work(*tile.shape)
            if self.symmetric:
                weights = torch.add(weights, by_others[:, columns], out=out)
            if self.pairing is not None:
                masks = self.masks(tile, i, j, mask_space)
                weights = torch.addcmul(
                    weights.expand_as(out), masks[:, :, None], by_chosen[:, rows, None, None], out=out
                )
                for view in (0, 1) if self.symmetric else ():
                    weights[:, :, view].addcmul_(masks[1 - view], by_chosen[view, columns])
            coefficients = torch.mul(weights, tile, out=out).view(height, width)
            by_rows[i] += linear(coefficients, self.right[j].T)
            if not self.symmetric or i != j:
                by_columns[j] += linear(transposed[i], coefficients.T)
        gradient = torch.cat([part.unflatten(0, (2, -1)) for part in by_rows], dim=1)
        for columns, part in zip(self.columns, by_columns, strict=True):
            gradient[:, columns] += part.T.unflatten(0, (2, -1))
        return gradient


class _TiledSums(torch.autograd.Function):
    """Σ s(a, b) over other nodes, and over NaP's pairs. Ordinary autograd would keep every tile."""

    @staticmethod
    def forward(
        ctx: Any, z: Tensor, temperature: float, candidates: int, pairing: TileMask | None, store: TileStore
    ) -> tuple[Tensor, Tensor]:
        walk = _Walk(z, temperature, candidates, pairing)
        arena = store.take(sum(prod(walk.shape(*at)) for at in walk.tiles) if ctx.needs_input_grad[0] else 0, z)
        kept = {at: room for at in walk.tiles if (room := arena.tile(*walk.shape(*at))) is not None}
        others, chosen = walk.group.all_reduce(walk.sums(kept))
        ctx.walk = walk
        ctx.kept = kept
        ctx.arena = arena
        ctx.store = store
        ctx.temperature = temperature
        return others, chosen

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, by_others: Tensor, by_chosen: Tensor) -> tuple[Tensor, None, None, None, None]:
        walk: _Walk = ctx.walk
        gradient = walk.gradient(ctx.kept, by_others.contiguous(), by_chosen.contiguous())
        gradient /= walk.root * ctx.temperature
        if ctx.arena is not None:  # a second backward pass over a retained graph recomputes its tiles
            ctx.store.give_back(ctx.arena)
            ctx.arena = None
            ctx.kept = {}
        return walk.group.all_reduce(gradient), None, None, None, None


def _shifted(
    z: Tensor, positive: Tensor, temperature: float, candidates: int, scale: float, pairing: TileMask | None
) -> tuple[Tensor, Tensor]:
    """The same at a low temperature, where each row needs its own shift. Strips are recomputed for the gradient."""
    size = z.shape[1]
    columns = slice(0, candidates)

    def strip(anchors: Tensor, others: Tensor, own: Tensor, rows: slice) -> Tensor:
        cosines = torch.einsum("aih,bjh->aibj", anchors, others)
        logits = cosines / temperature + log(scale)
        _same_node(logits, rows, columns).fill_(-inf)
        own = own.expand(2, -1)

        def with_positive(terms: Tensor) -> Tensor:
            return torch.cat([own[..., None], terms.flatten(2)], dim=2).logsumexp(2)

        if pairing is None:
            return torch.stack([with_positive(logits), own])
        masks = pairing.masks(cosines.detach(), rows, columns, z.new_empty(2, anchors.shape[1], candidates))
        return torch.stack([with_positive(logits), with_positive(logits.masked_fill(masks[:, :, None] == 0, -inf))])

    # Strips this large come straight from the system and go back to it; smaller ones fragment the heap.
    height = max(1, 16 * tile_nodes(z.device) ** 2 // candidates)
    parts = [
        checkpoint(strip, z[:, rows], z[:, columns], positive[rows], rows, use_reentrant=False)
        for rows in blocks(size, height)
    ]
    log_denominator, log_numerator = torch.cat(parts, dim=2)
    return log_denominator, log_numerator
