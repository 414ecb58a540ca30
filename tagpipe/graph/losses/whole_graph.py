"""InfoNCE between two views of all nodes, exact or with sampled negatives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from tagpipe.graph.losses.correction import Correction, Positives, Terms
from tagpipe.graph.losses.mining import MinedPairs
from tagpipe.graph.losses.objective import Mining, Objective
from tagpipe.graph.losses.sums import candidate_count, log_sums
from tagpipe.ops.linalg import unit_rows
from tagpipe.ops.tiles import TileStore
from tagpipe.runtime.errors import TagpipeError
from tagpipe.runtime.seeds import stream_seed


class WholeGraphInfoNCE(Objective):
    """Each call is an epoch, unless it is made under `torch.no_grad()`."""

    def __init__(
        self, temperature: float, negatives: int, corrections: Sequence[Correction], domains: Tensor | None, seed: int
    ) -> None:
        super().__init__(temperature, corrections)
        self._negatives = negatives
        self._domains = domains
        self._seed = seed
        self._store = TileStore()
        self._epoch = 0
        self._mined: MinedPairs | None = None
        self._positives: Positives | None = None

    @property
    def mined_pairs(self) -> Tensor:
        """[2, pairs]: the nodes of the current mined pairs, anchor first."""
        if self._mined is None:
            return torch.empty(2, 0, dtype=torch.long)
        return torch.stack([self._mined.anchor, self._mined.other]) % self._mined.nodes

    @property
    def mining_recall(self) -> float | None:
        """The share of the truly most similar rows that the index found. None where mining was exact."""
        return self._mined.recall if self._mined else None

    def mining(self) -> Mining:
        return self._mining_of(self.mined_pairs, self.mining_recall)

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint needs, so that training goes on to the same result."""
        counts = {f"{name}_pairs": count for name, count in self.pairs_used.items()}
        return {"epoch": self._epoch, "mined": self._mined and vars(self._mined), **counts}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._epoch = state["epoch"]
        self._counts = {name: state.get(f"{name}_pairs", 0) for name in self._counts}
        self._set_mined(state["mined"] and MinedPairs(**state["mined"]))

    def __call__(self, u: Tensor, v: Tensor) -> Tensor:
        self._check(u, v)
        with torch.autocast(u.device.type, enabled=False):
            loss = self._of_unit_rows(unit_rows(torch.stack([u, v]).to(torch.promote_types(u.dtype, torch.float32))))
        self._epoch += torch.is_grad_enabled()
        return loss

    def _check(self, u: Tensor, v: Tensor) -> None:
        if not (isinstance(u, Tensor) and isinstance(v, Tensor)):
            raise TagpipeError(f"The views must be torch tensors, not {type(u).__name__} and {type(v).__name__}.")
        if u.ndim != 2 or u.shape != v.shape or len(u) < 2:
            raise TagpipeError(
                f"The views must both be [N, h] with at least 2 nodes, not {list(u.shape)} and {list(v.shape)}."
            )
        if self._domains is not None and len(self._domains) != len(u):
            raise TagpipeError(f"There are {len(self._domains)} domains for {len(u)} nodes. Give one for each node.")
        if self._mined is not None and self._mined.nodes != len(u):
            raise TagpipeError("The pairs were mined on another number of nodes. Pass the same nodes every epoch.")

    def _of_unit_rows(self, z: Tensor) -> Tensor:
        size = z.shape[1]
        epoch = self._epoch
        candidates = candidate_count(self._negatives, size)
        miner = self._miner if self._miner and self._miner.mines_at(epoch) and torch.is_grad_enabled() else None
        if (self._pairs_at(epoch) or miner) and not z.isfinite().all():
            return z.sum() * torch.nan  # nothing can be ranked

        # In a seeded order the sampled nodes are simply the first ones, and ties go by position.
        order = self._order(size).to(z.device) if miner or self._pairs_at(epoch) or candidates < size else None
        if miner and order is not None:
            self._set_mined(None)  # the old pairs go before the new ones come
            self._set_mined(miner.mine(z.detach(), self._temperature, order))
        shuffled = z if order is None else z.index_select(1, order)
        pairing = None
        if self._pairer and self._pairs_at(epoch):
            self._counts[self._pairer.name] = 0
            domains = None if self._domains is None else self._domains.to(z.device)[order]
            pairing = self._pairing(shuffled[0], shuffled[1], domains, candidates, self._generator())
        if torch.is_grad_enabled():
            self._warn_about_pairs(epoch, *((self._mined.largest, self._mined.capped) if self._mined else ()))
        sums = log_sums(shuffled, self._temperature, candidates, pairing, self._store)
        if order is not None and self._mined:
            sums = sums[0][:, back := order.argsort()], sums[1][:, back]
        rows = z.flatten(0, 1)
        terms = Terms(rows, rows, sums[0].flatten(), sums[1].flatten(), self._temperature)
        if not (self._miner and (mined := self._mined)):
            return terms.loss
        self._positives = self._positives or Positives.of(mined.anchor, mined.other, mined.weight, terms)
        return self._miner.loss(terms, self._positives)

    def _set_mined(self, mined: MinedPairs | None) -> None:
        self._mined = mined
        self._positives = None
        if self._miner:
            self._counts[self._miner.name] = len(mined.weight) if mined else 0

    def _generator(self) -> torch.Generator:
        return torch.Generator().manual_seed(stream_seed(self._seed, "negatives", self._epoch))

    def _order(self, size: int) -> Tensor:
        return torch.randperm(size, generator=self._generator())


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
    """The NaP paper's ablation: InfoNCE whose denominator leaves out a random share of the cross-domain pairs."""
    assert domains is not None
    order = torch.randperm(len(u), generator=generator).to(u.device)
    z = unit_rows(torch.stack([u, v]))[:, order]
    kept = KeptPairs(domains[order], torch.rand(len(u), generator=generator).to(z), share)
    candidates = candidate_count(negatives, len(u))
    _, log_denominator = log_sums(z, temperature, candidates, kept, TileStore())
    return (log_denominator - (z[0] * z[1]).sum(1) / temperature).mean()
