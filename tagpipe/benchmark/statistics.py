"""Paired differences between methods, with intervals that allow for overlapping splits and for linked nodes.

docs/comparing.md outlines the method. Its constants were set with scripts/simulate_intervals.py: run that after a change.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from tagpipe.benchmark.conclusions import Answer
from tagpipe.benchmark.results import Run
from tagpipe.config.plan import Score
from tagpipe.runtime.errors import TagpipeError

LEVEL = 0.95
FEW_SEEDS = 5  # with fewer, the overlap term is too uncertain to rule out that more seeds would help
LINK_FACTOR = 2  # the covariance between communities is taken to equal that measured inside them
MAX_OVERLAP = 0.1  # above a training share of half this, the seeds' variance is mostly the test nodes' noise
TRAINING_NODE_WEIGHT = 0.5  # a training node's influence on a difference, against a test node's


class Interval(NamedTuple):
    mean: float
    low: float | None  # one seed gives no interval
    high: float | None

    @property
    def excludes_zero(self) -> bool:
        return self.low is not None and self.high is not None and (self.low > 0 or self.high < 0)

    def answer(self, margin: float) -> Answer:
        """Say how the first compares with the second. As good means within `margin` either way."""
        if self.low is None or self.high is None:
            return "undecided"
        if self.excludes_zero:
            return "better" if self.mean > 0 else "worse"
        return "as good" if -margin < self.low and self.high < margin else "undecided"


@dataclass(frozen=True)
class Estimate:
    """A mean difference between two scores, with its variance. With one seed the variance is unknown."""

    mean: float
    seeds: int
    variance: float = 0.0
    freedom: float = 0.0  # the variance's degrees of freedom
    floor: float = 0.0  # the part of the variance that no number of seeds removes

    def interval(self, comparisons: int = 1) -> Interval:
        """Return the t interval at the level for one of `comparisons` (Bonferroni)."""
        if self.seeds < 2:
            return Interval(self.mean, None, None)
        half = float(-stdtrit(self.freedom, (1 - LEVEL) / 2 / comparisons) * np.sqrt(self.variance))
        return Interval(self.mean, max(self.mean - half, -1.0), min(self.mean + half, 1.0))

    def with_seeds(self, seeds: int) -> "Estimate":
        """Project the estimate to more seeds, supposing that its mean and its variance components stay."""
        growth = (seeds - 1) / (self.seeds - 1)
        variance = self.floor + (self.variance - self.floor) / growth
        freedom = max(self.freedom, min(self.freedom * growth, 30))  # the communities limit it too
        return replace(self, seeds=seeds, variance=variance, freedom=freedom)

    def __neg__(self) -> "Estimate":
        return replace(self, mean=-self.mean)


def paired_difference(
    first: Sequence[Run], second: Sequence[Run], score: Score = "accuracy", communities: np.ndarray | None = None
) -> Estimate:
    """Estimate first minus second in the test score, over the seeds that both have. `.interval()` gives its bounds.

    Args:
        first, second: Runs on the same splits of one graph, with their `outcomes`.
        score: The score to compare.
        communities: Each node's community, from `Result.communities_of`. Without them nodes count as independent.
    """
    by_seed = {run.seed: run for run in second}
    pairs = [(run, by_seed[run.seed]) for run in first if run.seed in by_seed]
    if not pairs or any(a.split_fingerprint != b.split_fingerprint for a, b in pairs):
        raise TagpipeError(
            "These runs are on different splits, so they cannot be paired. Use the same data, split and seeds."
        )
    gaps = np.stack([_node_scores(a, score) - _node_scores(b, score) for a, b in pairs])
    sizes = pairs[0][0].split_sizes
    return estimate(gaps, sizes["train"], sum(sizes.values()), communities)


def pooled(estimates: Sequence[Estimate]) -> Estimate:
    """Estimate the mean of one difference over several graphs. It describes those graphs, and not a new one."""
    mean, seeds, count = fmean(each.mean for each in estimates), min(each.seeds for each in estimates), len(estimates)
    if seeds < 2:
        return Estimate(mean, seeds)
    variance, freedom = _summed([(each.variance / count**2, each.freedom) for each in estimates])
    return Estimate(mean, seeds, variance, freedom, sum(each.floor for each in estimates) / count**2)


def holm_divisor(estimates: Sequence[Estimate]) -> int:
    """Return the `comparisons` of the last step of Holm's procedure on a family of estimates.

    An interval at that level excludes zero exactly where the procedure finds a difference.
    """
    divisor = size = max(len(estimates), 1)
    while (left := max(size - sum(each.interval(divisor).excludes_zero for each in estimates), 1)) < divisor:
        divisor = left
    return divisor


def estimate(gaps: np.ndarray, trained: int, labelled: int, communities: np.ndarray | None = None) -> Estimate:
    """Estimate a difference from `gaps` [seeds, nodes]: each node's difference in score, NaN where it was not tested.

    Seeds reuse the same nodes, so more seeds cannot average away the luck of which nodes the graph has. The variance
    therefore has a part for the seeds, a part for the nodes as they are tested, and one as they are trained on.
    """
    tested = ~np.isnan(gaps)
    errors, counts, times_tested = np.where(tested, gaps, 0), tested.sum(axis=1), tested.sum(axis=0)
    by_seed = errors.sum(axis=1, dtype=np.float64) / counts
    mean, seeds, nodes = float(by_seed.mean()), len(gaps), np.count_nonzero(times_tested)
    if seeds < 2:
        return Estimate(mean, seeds)
    errors -= by_seed[:, None].astype(errors.dtype)
    errors *= tested / counts[:, None].astype(errors.dtype)  # each node's share in the error of its seed's mean
    sums, sizes = errors, times_tested  # [seeds, communities] and [communities]
    if communities is not None:
        sums = np.stack([np.bincount(communities, row[: len(communities)]) for row in errors])
        sizes = np.bincount(communities, times_tested[: len(communities)])
    group_count = max(float(sizes.sum() ** 2 / (sizes**2).sum()), 2)  # fewer, where their sizes are unequal
    unbiased = group_count / (group_count - 1)

    independent = float((errors.mean(axis=0) ** 2).sum()) + 1 / nodes**2  # agreement on few nodes proves little
    linked = LINK_FACTOR * max(unbiased * float((sums.mean(axis=0) ** 2).sum()) - independent, 0)
    between_seeds = float(by_seed.var(ddof=1))
    test_noise = unbiased * float(sums.var(axis=0, ddof=1).sum())  # the part of that which comes from the test nodes
    # The test nodes' noise is in both variances. Half stays counted twice, as a margin for few seeds.
    twice = min(test_noise / seeds, independent + linked) / 2
    from_nodes, from_seeds = independent + linked - twice, between_seeds / (seeds - 1)

    if nodes == counts.min():  # a fixed split: the seeds show nothing of the training set's luck
        node_variance = float((errors**2).sum(axis=1).mean() * nodes)
        from_nodes += TRAINING_NODE_WEIGHT**2 * node_variance / trained
        as_trained = 0.0
    else:  # Nadeau and Bengio's overlap term, on the variance that the training sets cause
        overlap = min(2 * trained / labelled, MAX_OVERLAP) * (1 + linked / independent)
        as_trained = min(overlap, 1) * max(between_seeds - test_noise, 0)
    shared = np.sqrt(from_nodes * as_trained) / 2  # a node's luck in its two roles is correlated
    parts = [(from_nodes + shared, group_count - 1), (from_seeds + as_trained + shared, seeds - 1)]
    variance, freedom = _summed(parts)
    floor = variance - from_seeds if seeds >= FEW_SEEDS else from_nodes
    return Estimate(mean, seeds, variance, freedom, max(floor - twice, 0))


def _summed(parts: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """Add independent (variance, degrees of freedom) pairs, by Welch and Satterthwaite."""
    variance = sum(part for part, _ in parts)
    return float(variance), float(variance**2 / sum(part**2 / freedom for part, freedom in parts))


def _node_scores(run: Run, score: Score) -> np.ndarray:
    """Return a value for each tested node, whose mean is the run's score, and NaN for the others."""
    if run.outcomes is None or (score == "macro-f1" and run.outcomes.classes is None):
        raise TagpipeError(f"The run of seed {run.seed} was stored without each node's outcome. Run it again.")
    values = run.outcomes.unpack()
    if score == "macro-f1":
        values[~np.isnan(values)] = _linearised_macro_f1(*run.outcomes.unpack_classes())
    return values


def _linearised_macro_f1(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Return macro-F1 plus each node's influence on it (the delta method), so that it can be treated as a mean."""
    count, right = max(truth.max(), predicted.max()) + 1, truth == predicted
    mentions = np.bincount(truth, minlength=count) + np.bincount(predicted, minlength=count)
    classes, weight = np.count_nonzero(mentions), 1 / np.maximum(mentions, 1)
    f1 = 2 * np.bincount(truth[right], minlength=count) * weight
    influence = 2 * right * weight[truth] - (f1 * weight)[truth] - (f1 * weight)[predicted]
    return (f1.sum() + len(truth) * influence) / classes
