"""InfoNCE between two views, with IFL's and NaP's corrections."""

from collections.abc import Hashable, Sequence
from math import isfinite
from math import log as ln
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tagpipe.config.settings import IFL, NaP
from tagpipe.graph.losses.ifl import MinedPairs, mine
from tagpipe.graph.losses.nap import find_cutoff
from tagpipe.graph.losses.sums import candidate_count, log_sums
from tagpipe.graph.losses.tiles import TileStore
from tagpipe.graph.ops.norms import unit_rows
from tagpipe.graph.ops.sparse import Sparse, log_sum_rows, products_at
from tagpipe.runtime.errors import TagpipeError, log
from tagpipe.runtime.seeds import stream_seed


def info_nce(u: Tensor, v: Tensor, temperature: float) -> Tensor:
    """GRACE's exact InfoNCE loss in linear memory. `u` and `v` are [N, h]; their rows are scaled to length 1 here."""
    return ContrastiveLoss(temperature)(u, v)


class ContrastiveLoss:
    """InfoNCE with optional corrections, for a training loop: call it once an epoch with the two views' outputs.

    Every call needs the same nodes in the same order. One under `torch.no_grad()` does not count as an epoch.

    Args:
        temperature: τ.
        negatives: 0 for the exact loss, or the number of random rows that estimate each denominator.
        ifl: add IFL's mined pairs as weighted positives.
        nap: add NaP's cross-domain pairs to the numerator. It needs `domains`, one value for each node.
        seed: fixes the sampled rows and the order among ties.
    """

    def __init__(
        self,
        temperature: float,
        *,
        negatives: int = 0,
        ifl: IFL | None = None,
        nap: NaP | None = None,
        domains: Tensor | Sequence[Hashable] | None = None,
        seed: int = 0,
    ) -> None:
        if not (isfinite(temperature) and temperature > 0):
            raise TagpipeError(f"The temperature must be above 0, not {temperature}.")
        if negatives < 0 or 0 < negatives < 4:
            raise TagpipeError(f"negatives must be 0, for the exact loss, or at least 4, not {negatives}.")
        for name, given, kind in (("ifl", ifl, IFL), ("nap", nap, NaP)):
            if given is not None and not isinstance(given, kind):
                raise TagpipeError(f"{name} takes its settings, as in {name}=tagpipe.{kind.__name__}(), not {given!r}.")
        self._temperature, self._negatives, self._ifl, self._nap, self._seed = temperature, negatives, ifl, nap, seed
        self._domains = _domain_codes(domains) if nap else None
        self._store = TileStore()
        self._epoch = 0
        self._mined: MinedPairs | None = None
        self._weights: tuple[Sparse, Tensor] | None = None
        self._nap_pairs = 0
        self._warned: set[str] = set()

    @property
    def pairs_used(self) -> dict[str, int]:
        """How many pairs each correction used in the last call."""
        used = {"ifl": len(self._mined.weight) if self._mined else 0} if self._ifl else {}
        return used | ({"nap": self._nap_pairs} if self._nap else {})

    @property
    def mined_pairs(self) -> Tensor:
        """[2, pairs]: the nodes of IFL's current pairs, anchor first."""
        if self._mined is None:
            return torch.empty(2, 0, dtype=torch.long)
        return torch.stack([self._mined.anchor, self._mined.other]) % self._mined.nodes

    @property
    def mining_recall(self) -> float | None:
        """The share of the truly most similar rows that IFL's index found. None where mining was exact."""
        return self._mined.recall if self._mined else None

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint needs, so that training goes on to the same result."""
        return {"epoch": self._epoch, "mined": self._mined and vars(self._mined), "nap_pairs": self._nap_pairs}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._epoch, self._nap_pairs = state["epoch"], state["nap_pairs"]
        self._mined, self._weights = state["mined"] and MinedPairs(**state["mined"]), None

    def __call__(self, u: Tensor, v: Tensor) -> Tensor:
        self._check(u, v)
        with torch.autocast(u.device.type, enabled=False):
            loss = self._loss(unit_rows(torch.stack([u, v]).to(torch.promote_types(u.dtype, torch.float32))))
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
            raise TagpipeError("IFL's pairs were mined on another number of nodes. Pass the same nodes every epoch.")

    def _loss(self, z: Tensor) -> Tensor:
        size = z.shape[1]
        candidates = candidate_count(self._negatives, size)
        uses_nap = self._nap is not None and self._epoch >= self._nap.warmup_epochs
        due = self._ifl is not None and self._ifl.mines_at(self._epoch) and torch.is_grad_enabled()
        if (uses_nap or due) and not z.isfinite().all():
            return z.sum() * torch.nan  # nothing can be ranked

        # In a seeded order the sampled nodes are simply the first ones, and ties go by position.
        order = self._order(size).to(z.device) if due or uses_nap or candidates < size else None
        if due:
            assert order is not None
            self._mine(z.detach(), order)
        shuffled = z if order is None else z.index_select(1, order)
        cutoff = None
        if uses_nap:
            assert self._nap is not None and self._domains is not None
            domains = self._domains.to(z.device)[order]
            cutoff = find_cutoff(shuffled, domains, candidates, self._nap.ratio, self._generator())
            self._nap_pairs = cutoff.pairs if cutoff else 0
            if cutoff is None:
                self._warn("NaP", f"chose no pairs at a ratio of {self._nap.ratio}. Raise the ratio (nap_ratio).")
        log_denominator, log_numerator = log_sums(shuffled, self._temperature, candidates, cutoff, self._store)
        if self._ifl is None or self._mined is None or self._ifl.weight == 0:
            return (log_denominator - log_numerator).mean()
        weights, totals = self._weights = self._weights or self._mined.as_matrix(z.device)
        rows = z.flatten(0, 1)
        if self._ifl.form == "linear":
            logs = products_at(weights.pattern, rows, rows) / self._temperature + weights.values.log()
            start = log_numerator if order is None else log_numerator[:, order.argsort()]
            inside = log_sum_rows(weights.pattern.row, logs + ln(self._ifl.weight), start.flatten())
            return log_denominator.mean() - inside.mean()
        # −Σ w(a,b) log P(a,b) = (Σ w(a,b)) · log D(a) − z_a · (W Z)_a / τ
        loss = (log_denominator - log_numerator).mean()
        pushed = ((totals if order is None else totals[:, order]) * log_denominator).sum()
        pulled = (rows * (weights @ rows)).sum() / self._temperature
        return loss + self._ifl.weight * (pushed - pulled) / len(rows)

    def _generator(self) -> torch.Generator:
        return torch.Generator().manual_seed(stream_seed(self._seed, "negatives", self._epoch))

    def _order(self, size: int) -> Tensor:
        return torch.randperm(size, generator=self._generator())

    def _mine(self, z: Tensor, order: Tensor) -> None:
        assert self._ifl is not None
        self._mined = self._weights = None  # the old pairs go before the new ones come
        pairs = self._mined = mine(z, self._temperature, self._ifl, order)
        if len(pairs.weight) == 0:
            self._warn(
                "IFL",
                f"mined no pairs after epoch {self._epoch}: the largest ŝ was {pairs.largest:.3f} and the threshold "
                f"is {self._ifl.threshold}. Lower the threshold (ifl_threshold), or mine by a budget (ifl_budget).",
            )
        elif pairs.capped:
            self._warn(
                "IFL's cap",
                f"of {self._ifl.cap} pairs an anchor was reached, so only the best {len(pairs.weight):,} pairs are "
                "used. Raise the threshold (ifl_threshold) or the cap (ifl_cap).",
            )

    def _warn(self, subject: str, message: str) -> None:
        if subject not in self._warned:
            self._warned.add(subject)
            log.warning("%s %s", subject, message)


def _domain_codes(domains: Tensor | Sequence[Hashable] | None) -> Tensor:
    values = domains.tolist() if isinstance(domains, Tensor | np.ndarray) else domains
    if (
        values is None
        or isinstance(values, str)
        or any(each is None or isinstance(each, list) or each != each for each in values)
    ):
        raise TagpipeError(
            "NaP needs `domains`: a flat list or tensor with each node's domain, such as its site or year."
        )
    codes: dict[Hashable, int] = {}
    coded = torch.tensor([codes.setdefault(value, len(codes)) for value in values])
    if len(codes) < 2:
        raise TagpipeError("NaP needs at least two domains, and every node is in the same one. Choose other domains.")
    if len(codes) == len(coded):
        log.warning("Every node is a domain of its own, so NaP takes every pair as cross-domain. Group the values.")
    return coded
