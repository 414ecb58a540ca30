"""IFL, from "InfoNCE is a Free Lunch": pairs that are probably false negatives become weighted positives.

loss = mean over anchors a of  −log P(a, positive(a)) − β Σ over mined (a, b) of ŝ(a, b) · log P(a, b)
"""

from collections.abc import Mapping
from math import log
from typing import Any, Literal

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator
from torch import Tensor

from tagpipe.config.component import Context, Range, SearchSpace
from tagpipe.config.records import Arguments
from tagpipe.config.settings import Preset, Rate
from tagpipe.graph.losses.correction import Correction, Positives, Terms
from tagpipe.graph.losses.mining import Candidates, CosineBlocks, MinedPairs, uses_index
from tagpipe.ops.sparse import log_sum_rows, products_at

Form = Literal["log", "linear"]
SearchKind = Literal["auto", "exact", "approximate"]
MAX_BUDGET = 50
NODES_PER_PAIR = 20  # on a small graph, 50 pairs an anchor would reach across classes
BUDGET_WEIGHT = 1.0
THRESHOLD_WEIGHT = 0.01  # a budget's weights sum to 1 for each anchor, and a threshold's to as many as it mines
# ŝ cannot reach 0.9 at the temperatures of GRACE's rows for these graphs.
_PAPER_THRESHOLDS = {"citeseer": 0.7, "pubmed": 0.8}
# Chosen on validation for this graph's bag of words, where the usual values mine too few pairs to matter.
_PAPER_BY_GRAPH = {"planetoid-cora": {"ifl_threshold": 0.5, "ifl_weight": 0.03}}


class IFLCorrection(Correction):
    name = "ifl"

    class Settings(Correction.Settings):
        ifl_warmup: NonNegativeInt | None = None  # half the epochs
        ifl_interval: PositiveInt = 20
        ifl_threshold: Rate | None = None  # mine by budget
        ifl_budget: PositiveInt = 20
        ifl_weight: NonNegativeFloat | None = None  # BUDGET_WEIGHT or THRESHOLD_WEIGHT
        ifl_cap: PositiveInt = 50
        ifl_form: Form = "log"
        ifl_search: SearchKind = "auto"

        def whole_graph_only(self) -> list[str]:
            return ["ifl_form=linear"] if self.ifl_form == "linear" else []

        def in_batches(self, steps: int, preset: Preset) -> dict[str, Any]:
            return {"ifl_interval": -(-self.ifl_interval // steps)}

    settings: Settings

    def __init__(self, settings: Settings, epochs: int) -> None:
        super().__init__(settings, epochs)
        self.warmup = epochs // 2 if settings.ifl_warmup is None else settings.ifl_warmup
        self.search = settings.ifl_search
        self._threshold = settings.ifl_threshold
        self.nearest = settings.ifl_budget if self._threshold is None else settings.ifl_cap
        self.weight = _default_weight(self._threshold) if settings.ifl_weight is None else settings.ifl_weight

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        if context.preset == "paper":
            threshold = _PAPER_THRESHOLDS.get(context.graph.removeprefix("planetoid-"), 0.9)
            if "ifl_threshold" in context.asked:  # a weight that was chosen with one threshold suits no other
                return {"ifl_threshold": threshold}
            return {"ifl_threshold": threshold} | _PAPER_BY_GRAPH.get(context.graph, {})
        budget = max(1, min(MAX_BUDGET, context.nodes // NODES_PER_PAIR))
        return {"ifl_warmup": 0, "ifl_interval": 10, "ifl_budget": budget}

    @classmethod
    def with_implied(cls, change: Mapping[str, Any]) -> Mapping[str, Any]:
        """Setting a budget means mining by it."""
        return {"ifl_threshold": None, **change} if "ifl_budget" in change else change

    def search_space(self) -> SearchSpace:
        space: SearchSpace = {"ifl_warmup": Range(0, 3 * self.epochs // 4)}
        if self._threshold is None:
            return space | {"ifl_budget": Range(1, 100, log=True), "ifl_weight": Range(0.05, 5, log=True)}
        return space | {"ifl_threshold": Range(0.3, 0.99), "ifl_weight": Range(1e-4, 0.1, log=True)}

    def mines_at(self, epoch: int) -> bool:
        return epoch >= self.warmup and (epoch - self.warmup) % self.settings.ifl_interval == 0

    def weigh(self, candidates: Candidates) -> Tensor:
        if self._threshold is not None:
            similarity = candidates.similarity.clamp(0, 1)
            return similarity * (similarity > self._threshold)
        # ŝ scaled to sum to 1. It underflows at a low τ, so the shares come from its logarithm.
        cosines, least, most, temperature = candidates
        gap = -((least - cosines) / temperature).expm1()
        return ((cosines - most) / temperature + gap.clamp(min=torch.finfo(gap.dtype).tiny).log()).softmax(1)

    @torch.no_grad()
    def mine(self, z: Tensor, temperature: float, order: Tensor) -> MinedPairs:
        """With exact search, a threshold's cap holds on average over the anchors, and not for each."""
        if self._threshold is None or uses_index(self, len(order)):
            return super().mine(z, temperature, order)
        blocks = CosineBlocks(z[:, order], temperature)
        return blocks.above(self._threshold, 2 * len(order) * self.nearest).in_order(order)

    def loss(self, terms: Terms, positives: Positives) -> Tensor:
        if self.weight == 0:
            return terms.loss
        if self.settings.ifl_form == "log":
            return terms.loss + self.weight * positives.cross_entropy(terms) / len(terms.anchors)
        pattern = positives.weights.pattern
        weights = positives.weights.values
        logs = products_at(pattern, terms.anchors, terms.rows) / terms.temperature + weights.log()
        return terms._replace(
            log_numerator=log_sum_rows(pattern.row, logs + log(self.weight), terms.log_numerator)
        ).loss

    def warn_about_pairs(self, pairs: int, largest: float = 0.0, capped: bool = False) -> None:
        if pairs == 0:
            self.warn_once(
                "none",
                f"IFL mined no pairs: the largest ŝ was {largest:.3f} and the threshold is {self._threshold}. Lower "
                "the threshold (ifl_threshold), or mine by a budget (ifl_budget).",
            )
        elif capped and self._threshold is not None:
            self.warn_once(
                "cap",
                f"IFL's cap of {self.nearest} pairs an anchor was reached, so only the best pairs are used. Raise the "
                "threshold (ifl_threshold) or the cap (ifl_cap).",
            )


def _default_weight(threshold: float | None) -> float:
    return BUDGET_WEIGHT if threshold is None else THRESHOLD_WEIGHT


_DEFAULTS = IFLCorrection.Settings()


class IFL(Arguments):
    """IFL's settings, for `ContrastiveLoss`.

    Args:
        warmup_epochs: M, the epochs of plain InfoNCE before the first round of mining.
        interval: K, the epochs between rounds.
        weight: β. By default 1, and 0.01 under a threshold.
        budget: The pairs that each anchor takes, unless there is a threshold.
        threshold: t. Every pair with ŝ above it is mined.
        cap: Under a threshold, the most pairs for each anchor on average.
        form: `linear` puts the mined pairs inside the logarithm.
        search: `exact`, `approximate`, or `auto`, which is exact up to 25,000 nodes.

    Example:
        >>> tagpipe.IFL(threshold=0.9).weight
        0.01
    """

    warmup_epochs: NonNegativeInt = 40  # the length of a user's own loop is unknown, so this cannot be half of it
    interval: PositiveInt = _DEFAULTS.ifl_interval
    weight: NonNegativeFloat = BUDGET_WEIGHT
    budget: PositiveInt = _DEFAULTS.ifl_budget
    threshold: Rate | None = _DEFAULTS.ifl_threshold
    cap: PositiveInt = _DEFAULTS.ifl_cap
    form: Form = _DEFAULTS.ifl_form
    search: SearchKind = _DEFAULTS.ifl_search

    @model_validator(mode="before")
    @classmethod
    def _with_default_weight(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {"weight": _default_weight(given.get("threshold"))} | given

    def correction(self) -> IFLCorrection:
        values = {f"ifl_{key.removesuffix('_epochs')}": value for key, value in self}
        return IFLCorrection(IFLCorrection.Settings(**values), 0)
