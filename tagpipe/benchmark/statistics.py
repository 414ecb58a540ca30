"""Paired differences between methods, with intervals that allow for overlapping splits and many comparisons."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from tagpipe.benchmark.results import Run
from tagpipe.runtime.errors import TagpipeError

LEVEL = 0.95


class Interval(NamedTuple):
    mean: float
    low: float | None  # one seed gives no interval
    high: float | None


def paired_difference(first: Sequence[Run], second: Sequence[Run], comparisons: int = 1) -> Interval:
    """First minus second in test accuracy, over the seeds that both have.

    All of `comparisons` such intervals hold together at LEVEL (Bonferroni).
    """
    by_seed = {run.seed: run for run in second}
    pairs = [(run, by_seed[run.seed]) for run in first if run.seed in by_seed]
    if not pairs or any(a.split_fingerprint != b.split_fingerprint for a, b in pairs):
        raise TagpipeError(
            "These runs are on different splits, so they cannot be paired. Use the same data, split and seeds."
        )
    gaps = np.stack([a.outcomes.unpack() - b.outcomes.unpack() for a, b in pairs if a.outcomes and b.outcomes])
    sizes = pairs[0][0].split_sizes
    return interval(gaps, sizes["train"] / sum(sizes.values()), comparisons)


def interval(gaps: np.ndarray, train_share: float, comparisons: int = 1) -> Interval:
    """`gaps` is [seeds, nodes]: 1 where only the first is right, −1 where only the second, NaN where not tested.

    Seeds reuse the same nodes, so more seeds cannot average away the luck of which nodes the graph has. The
    variance therefore has a part for the seeds and a part for the nodes. A node counts when it is tested, and
    when it is trained on, which is Nadeau and Bengio's overlap term. The two are correlated, so their standard
    deviations are added.
    """
    by_seed = np.nanmean(gaps, axis=1)
    mean, seeds = float(by_seed.mean()), len(by_seed)
    by_node = np.nanmean(gaps[:, ~np.isnan(gaps).all(axis=0)], axis=0)
    if seeds < 2 or len(by_node) < 2:
        return Interval(mean, None, None)
    as_tested = by_node.std(ddof=1) / np.sqrt(len(by_node))
    as_trained = by_seed.std(ddof=1) * np.sqrt(train_share / (1 - train_share))
    variance = by_seed.var(ddof=1) / seeds + (as_tested + as_trained) ** 2
    if variance == 0:
        return Interval(mean, mean, mean)
    # Welch–Satterthwaite, with the variance parted by what each share is estimated from.
    from_nodes = as_tested * (as_tested + as_trained)
    freedom = variance**2 / ((variance - from_nodes) ** 2 / (seeds - 1) + from_nodes**2 / (len(by_node) - 1))
    half = float(stats.t.isf((1 - LEVEL) / 2 / comparisons, freedom) * np.sqrt(variance))
    return Interval(mean, max(mean - half, -1.0), min(mean + half, 1.0))
