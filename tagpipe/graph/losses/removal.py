"""The NaP paper's ablation: InfoNCE with a random share of the cross-domain pairs left out of D(a)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from tagpipe.graph.losses.sums import candidate_count, log_sums
from tagpipe.ops.norms import unit_rows
from tagpipe.ops.tiles import TileStore


@dataclass(frozen=True, eq=False)
class KeptPairs:
    """Each node draws a number in [0, 1). A cross-domain pair goes if the two add up, modulo 1, to under `share`."""

    domains: Tensor
    draws: Tensor
    share: float

    def mapped(self, increasing: Callable[[Tensor], Tensor]) -> Self:
        return self

    def masks(self, tile: Tensor, rows: slice, columns: slice, out: Tensor) -> Tensor:
        spared = (self.draws[rows, None] + self.draws[columns]).frac_() >= self.share
        return out.copy_(spared | (self.domains[rows, None] == self.domains[columns]))


def loss_with_removal(
    u: Tensor,
    v: Tensor,
    domains: Tensor | None,
    share: float,
    temperature: float,
    negatives: int,
    generator: torch.Generator,
) -> Tensor:
    assert domains is not None
    order = torch.randperm(len(u), generator=generator).to(u.device)
    z = unit_rows(torch.stack([u, v]))[:, order]
    kept = KeptPairs(domains[order], torch.rand(len(u), generator=generator).to(z), share)
    candidates = candidate_count(negatives, len(u))
    _, log_denominator = log_sums(z, temperature, candidates, kept, TileStore())
    return (log_denominator - (z[0] * z[1]).sum(1) / temperature).mean()
