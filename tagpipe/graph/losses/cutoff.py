"""The most similar cross-domain pairs (u_i, v_j), which NaP counts as positives.

The pairs can be quadratic in number, so they are never listed. A cut-off similarity stands for them. Ties at the
cut-off go by position, row first; the loss has put the nodes in a seeded order.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import sqrt
from typing import NamedTuple, Self

import torch
from torch import Tensor

from tagpipe.ops.tiles import TileBuffer, strips

LISTED_PAIRS = 1 << 22  # the most similarities that the search holds
SAMPLED_PAIRS = 1 << 18
_BELOW = -1.01  # beyond any cosine
_ABOVE = 1.01


@dataclass(frozen=True, eq=False)
class Cutoff:
    """Pair (i, j) is chosen if it crosses domains and u_i · v_j is above `limits[i]`.

    The ties run out somewhere in `last_row`, so that row has a limit for each column.
    """

    domains: Tensor
    limits: Tensor
    last_row: int
    last_limits: Tensor
    pairs: int
    within: bool = False  # whether pairs are ranked by u_i · u_j

    def mapped(self, increasing: Callable[[Tensor], Tensor]) -> Self:
        """The same cut-off, for similarities that went through an increasing function."""
        return replace(self, limits=increasing(self.limits), last_limits=increasing(self.last_limits))

    def masks(self, tile: Tensor, rows: slice, columns: slice, out: Tensor) -> Tensor:
        """From a tile of [view, row, view, column], 1 where an anchor of [view, row] is paired with a column's node."""
        other = 0 if self.within else 1
        self._above(tile[0, :, other], rows, columns, out[0])
        self._above(tile[other, :, 0].T, columns, rows, out[1].T)
        crossing = torch.ne(self.domains[rows, None], self.domains[columns], out=torch.empty_like(out[0]))
        return out.mul_(crossing)

    def mask(self, cosines: Tensor) -> Tensor:
        """The same from the whole matrix of u_i · v_j, for the anchors u_i."""
        rows, columns = (slice(0, size) for size in cosines.shape)
        self._above(cosines, rows, columns, out := torch.empty_like(cosines))
        return (out > 0) & (self.domains[rows, None] != self.domains[columns])

    def _above(self, uv: Tensor, left: slice, right: slice, out: Tensor) -> None:
        torch.gt(uv, self.limits[left, None], out=out)
        if left.start <= self.last_row < left.stop:
            out[self.last_row - left.start] = uv[self.last_row - left.start] > self.last_limits[right]


class _Band(NamedTuple):
    """The cross-domain pairs with a similarity in (low, high]."""

    low: float
    high: float
    above: int  # pairs above the band
    per_row: Tensor
    listed: tuple[Tensor, Tensor] | None  # similarities and rows, unless there were too many


@torch.no_grad()
def find_cutoff(
    u: Tensor,
    v: Tensor,
    domains: Tensor,
    candidates: int,
    ratio: float,
    generator: torch.Generator,
    within: bool = False,
) -> Cutoff | None:
    """The cut-off that chooses `ratio` of the cross-domain pairs (i, j) with j < `candidates`, or None if that is 0.

    `u` and `v` have unit rows, and `u` may hold only the first nodes. A sample brackets the cut-off, and one pass over
    the pairs usually finds it.
    """
    sizes = torch.bincount(domains[: len(u)], minlength=int(domains.max()) + 1)
    total = int((len(u) - sizes[domains[:candidates]]).sum())
    wanted = round(ratio * total)
    if wanted == 0:
        return None
    domains = domains.to(u.dtype)  # comparisons that read and write one type are several times as fast
    rounding = 8 * torch.finfo(u.dtype).eps  # closer similarities are ties
    guess = _bracket(u, v[:candidates], domains, ratio, generator)
    band = _search(u, v[:candidates], domains, wanted, guess, rounding)

    through = band.per_row.cumsum(0)
    last_row = int(torch.searchsorted(through, wanted - band.above))
    left = wanted - band.above - int(through[last_row] - band.per_row[last_row])
    row = v @ u[last_row]
    tied = (row > band.low) & (row <= band.high) & (domains != domains[last_row])
    low, high = u.new_tensor(band.low), u.new_tensor(band.high)
    limits = torch.where(torch.arange(len(u), device=u.device) < last_row, low, high)
    return Cutoff(domains, limits, last_row, torch.where(tied.cumsum(0) <= left, low, high), wanted, within)


def _bracket(u: Tensor, v: Tensor, domains: Tensor, ratio: float, generator: torch.Generator) -> tuple[float, float]:
    """Four standard errors to each side of a random sample's quantile."""
    size = min(len(u) * len(v) // 256, SAMPLED_PAIRS)
    i, j = (torch.randint(len(side), (size,), generator=generator).to(u.device) for side in (u, v))
    crossing = domains[i] != domains[j]
    parts = zip(i[crossing].split(4096), j[crossing].split(4096), strict=True)
    sample = torch.cat([(u[left] * v[right]).sum(1) for left, right in parts]).sort(descending=True).values
    middle = ratio * len(sample)
    margin = 4 * sqrt(len(sample) * ratio * (1 - ratio)) + 2
    low = float(sample[int(middle + margin)]) - 1e-5 if middle + margin < len(sample) else _BELOW
    high = float(sample[int(middle - margin)]) + 1e-5 if middle - margin >= 0 else _ABOVE
    return low, high


def _search(u: Tensor, v: Tensor, domains: Tensor, wanted: int, guess: tuple[float, float], rounding: float) -> _Band:
    """The band of ties that holds the `wanted`-th highest similarity."""
    floor, ceiling = _BELOW, _ABOVE  # it is always in (floor, ceiling]
    low, high = guess
    while True:
        band = _scan(u, v, domains, low, high)
        if band.above >= wanted:
            floor = low = high
            high = ceiling
        elif band.above + int(band.per_row.sum()) < wanted:
            ceiling = high = low
            low = floor
        elif band.listed is not None:
            values, rows = band.listed
            level = float(values.kthvalue(len(values) - (wanted - band.above) + 1).values)
            low, high = max(low, level - rounding), min(high, level + rounding)
            per_row = torch.bincount(rows[(values > low) & (values <= high)], minlength=len(u))
            return _Band(low, high, band.above + int((values > high).sum()), per_row, None)
        elif high - low <= 2 * rounding:
            return band
        else:
            floor, ceiling = low, high
            low = (low + high) / 2


def _scan(u: Tensor, v: Tensor, domains: Tensor, low: float, high: float) -> _Band:
    above, per_row = (torch.zeros(len(u), dtype=torch.long, device=u.device) for _ in range(2))
    values: list[Tensor] = []
    rows: list[Tensor] = []
    listed = 0
    first = TileBuffer(u)
    second = TileBuffer(u)
    for block, strip in strips(u, v):
        over = first(*strip.shape)
        inside = second(*strip.shape)
        strip.sub_(torch.eq(domains[block, None], domains[: len(v)], out=over), alpha=4)
        torch.gt(strip, low, out=inside).sub_(torch.gt(strip, high, out=over))
        above[block] = over.sum(1)
        per_row[block] = inside.sum(1)
        listed += int(per_row[block].sum())
        if listed <= LISTED_PAIRS:
            row, column = inside.nonzero(as_tuple=True)
            values.append(strip[row, column])
            rows.append(row + block.start)
    whole = (torch.cat(values), torch.cat(rows)) if listed <= LISTED_PAIRS else None
    return _Band(low, high, int(above.sum()), per_row, whole)
