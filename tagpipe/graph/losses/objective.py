"""InfoNCE with its corrections. A subclass says which nodes an update sees, and how their pairs are looked up."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tagpipe.graph.losses.correction import Correction
from tagpipe.graph.losses.sums import Pairing
from tagpipe.runtime.errors import TagpipeError

MAX_REPORTED = 1 << 20  # mined pairs


class Mining(NamedTuple):
    """What the corrections did in the last epoch."""

    pairs: dict[str, int] = {}  # how many each used
    mined: np.ndarray = np.zeros((2, 0), int)  # the nodes of the weighted positives, or of a sample of them
    recall: float | None = None


class Objective:
    def __init__(self, temperature: float, corrections: Sequence[Correction]) -> None:
        miners = [each for each in corrections if each.nearest]
        others = [each for each in corrections if not each.nearest]
        if len(miners) > 1 or len(others) > 1:
            names = " and ".join(each.name for each in max(miners, others, key=len))
            raise TagpipeError(f"{names} change the same term of InfoNCE. Use one of them.")
        self._temperature = temperature
        self._miner = next(iter(miners), None)
        self._pairer = next(iter(others), None)
        self._counts: dict[str, float] = {each.name: 0 for each in corrections}  # of pairs, in this epoch

    @property
    def pairs_used(self) -> dict[str, int]:
        """How many pairs each correction used in the last epoch."""
        return {name: round(count) for name, count in self._counts.items()}

    def _pairs_at(self, epoch: int) -> bool:
        return self._pairer is not None and epoch >= self._pairer.warmup

    def _pairing(
        self, u: Tensor, v: Tensor, domains: Tensor | None, candidates: int, generator: torch.Generator
    ) -> Pairing | None:
        assert self._pairer is not None
        if not (u.isfinite().all() and v.isfinite().all()):
            return None  # nothing can be ranked, and the loss will not be finite either
        pairing = self._pairer.pairing(u, v, None if domains is None else domains.to(u.device), candidates, generator)
        self._counts[self._pairer.name] += pairing.pairs if pairing else 0
        return pairing

    def _warn_about_pairs(self, epoch: int, largest: float = 0.0, capped: bool = False) -> None:
        for correction in filter(None, (self._miner, self._pairer)):
            if epoch >= correction.warmup:
                correction.warn_about_pairs(self.pairs_used[correction.name], largest, capped)

    def _mining_of(self, mined: Tensor, recall: float | None = None) -> Mining:
        if mined.shape[1] > MAX_REPORTED:
            mined = mined.cpu()[:, torch.randint(mined.shape[1], (MAX_REPORTED,), generator=torch.Generator())]
        return Mining(self.pairs_used, mined.cpu().numpy(), recall)
