"""InfoNCE from a sample of anchors to a sample of candidates on the other side, with no negatives on their own."""

from collections.abc import Sequence
from math import inf
from typing import Any

import torch
from torch import Tensor

from tagpipe.graph.losses.correction import Correction, Positives, Terms
from tagpipe.graph.losses.mining import Candidates
from tagpipe.graph.losses.objective import Mining, Objective


class OneWayInfoNCE(Objective):
    """The sample changes with each update, so a correction mines among its candidates every time."""

    def __init__(
        self, temperature: float, corrections: Sequence[Correction], domains: Tensor | None, steps: int
    ) -> None:
        super().__init__(temperature, corrections)
        self._domains = domains
        self._steps = steps
        self._mined = torch.empty(2, 0, dtype=torch.long)

    def __call__(self, u: Tensor, v: Tensor, nodes: Tensor, step: int, generator: torch.Generator) -> Tensor:
        """`v` has a unit row for each of `nodes`, and `u` for the first of them. Row i of each is a positive pair."""
        epoch, index = divmod(step, self._steps)
        if index == 0:
            self._counts = dict.fromkeys(self._counts, 0)
        cosines = u @ v.T
        logits = cosines / self._temperature
        log_numerator = logits.diagonal()
        if self._pairs_at(epoch):
            domains = None if self._domains is None else self._domains.cpu()[nodes]
            if pairing := self._pairing(u, v, domains, len(v), generator):
                paired = pairing.mask(cosines.detach()).fill_diagonal_(True)
                log_numerator = logits.masked_fill(~paired, -inf).logsumexp(1)
        terms = Terms(u, v, logits.logsumexp(1), log_numerator, self._temperature)
        facts = (0.0, False)
        loss = terms.loss
        if self._miner and epoch >= self._miner.warmup:
            positives, facts = self._mine(self._miner, cosines.detach(), nodes, terms)
            loss = self._miner.loss(terms, positives)
        if index == self._steps - 1:
            self._warn_about_pairs(epoch, *facts)
        return loss

    def _mine(
        self, miner: Correction, cosines: Tensor, nodes: Tensor, terms: Terms
    ) -> tuple[Positives, tuple[float, bool]]:
        count = min(miner.nearest, len(nodes) - 1)
        nearest, other = cosines.clone().fill_diagonal_(-inf).topk(count, sorted=False)
        candidates = Candidates(nearest, cosines.min(), cosines.max(), self._temperature)
        weights = miner.weigh(candidates)
        anchor, place = weights.nonzero(as_tuple=True)
        other = other[anchor, place]
        self._counts[miner.name] += len(anchor)
        self._mined = nodes[torch.stack([anchor, other]).cpu()]
        facts = float(candidates.similarity.max()), count < len(nodes) - 1 and bool((weights > 0).all(1).any())
        return Positives.of(anchor, other, weights[anchor, place], terms), facts

    def mining(self) -> Mining:
        return self._mining_of(self._mined)

    def state_dict(self) -> dict[str, Any]:
        return {"counts": self._counts, "mined": self._mined}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._counts = state["counts"]
        self._mined = state["mined"]
