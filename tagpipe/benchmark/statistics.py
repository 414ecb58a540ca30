"""The paired t-test, Holm's correction, and the spending of the error over the looks of `--seeds auto`.

Seeds are independent draws of the split and the initial weights, so a difference over seeds is about one graph. A
difference over graphs takes each graph's mean difference as one draw.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import sqrt
from statistics import fmean, stdev
from typing import NamedTuple, Self

from scipy.special import stdtrit

from tagpipe.benchmark.cells import Run
from tagpipe.benchmark.results import Answer
from tagpipe.config.plan import ALPHA_SPENDING, Score
from tagpipe.runtime.errors import TagpipeError

LEVEL = 0.95
ROUNDING = 1e-9  # a smaller difference between two scores is none


class Interval(NamedTuple):
    mean: float
    low: float | None  # one draw gives no interval
    high: float | None

    @property
    def excludes_zero(self) -> bool:
        return self.low is not None and self.high is not None and (self.low > ROUNDING or self.high < -ROUNDING)

    def answer(self, margin: float) -> Answer:
        """Say how the first compares with the second. As good means within `margin` either way."""
        if self.low is None or self.high is None:
            return "undecided"
        if self.excludes_zero:
            return "better" if self.mean > 0 else "worse"
        return "as good" if -margin < self.low and self.high < margin else "undecided"


@dataclass(frozen=True)
class Estimate:
    """The mean of some independent differences."""

    mean: float
    count: int
    deviation: float = 0.0  # the differences' standard deviation
    error_share: float = 1.0  # of the 5%, that this look at them may spend

    @classmethod
    def of(cls, differences: Sequence[float], error_share: float = 1.0) -> Self:
        deviation = stdev(differences) if len(differences) > 1 else 0.0
        return cls(fmean(differences), len(differences), deviation, error_share)

    def interval(self, comparisons: int = 1) -> Interval:
        """Return the t interval at the level for one of `comparisons` (Bonferroni)."""
        if self.count < 2:
            return Interval(self.mean, None, None)
        error = (1 - LEVEL) * self.error_share / comparisons
        half = -float(stdtrit(self.count - 1, error / 2)) * self.deviation / sqrt(self.count)
        return Interval(self.mean, max(self.mean - half, -1.0), min(self.mean + half, 1.0))

    def __neg__(self) -> Self:
        return replace(self, mean=-self.mean)


def paired_gaps(first: Sequence[Run], second: Sequence[Run], score: Score, part: str = "test") -> list[float]:
    """Return first minus second, for each seed that both have."""
    by_seed = {run.seed: run for run in second}
    pairs = [(run, by_seed[run.seed]) for run in first if run.seed in by_seed]
    if not pairs or any(a.split_fingerprint != b.split_fingerprint for a, b in pairs):
        raise TagpipeError(
            "These runs are on different splits, so they cannot be paired. Use the same data, split and seeds."
        )
    return [(a.scored(score, part) or 0) - (b.scored(score, part) or 0) for a, b in pairs]


def paired_difference(
    first: Sequence[Run], second: Sequence[Run], score: Score = "accuracy", sequential: bool = False
) -> Estimate:
    """Estimate first minus second in the test score. If `sequential`, their count of seeds is in `ALPHA_SPENDING`.

    The looks' shares add up to 1, so the chance of a false call at any look is at most 5%, wherever the runs stop.
    """
    gaps = paired_gaps(first, second, score)
    estimate = Estimate.of(gaps, ALPHA_SPENDING[len(gaps)] if sequential else 1.0)
    if abs(estimate.mean) > ROUNDING and len({run.split_fingerprint for run in first}) > 1:
        # Scores move in whole test nodes, so a few random splits can give equal gaps by chance.
        return replace(estimate, deviation=max(estimate.deviation, 0.5 / first[0].split_sizes["test"]))
    return estimate


def holm_divisor(estimates: Sequence[Estimate]) -> int:
    """Return the `comparisons` of the last step of Holm's procedure on a family of estimates.

    An interval at that level excludes zero exactly where the procedure finds a difference.
    """
    divisor = size = max(len(estimates), 1)
    while (left := max(size - sum(each.interval(divisor).excludes_zero for each in estimates), 1)) < divisor:
        divisor = left
    return divisor
