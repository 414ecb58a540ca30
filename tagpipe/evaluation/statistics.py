"""Paired differences between methods, with intervals that allow for overlapping splits and many comparisons."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from tagpipe.core.errors import TagpipeError
from tagpipe.core.results import Run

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
    variance therefore has a part for the seeds, with Nadeau and Bengio's term for their overlapping training
    sets, and a part for the nodes.
    """
    by_seed = np.nanmean(gaps, axis=1)
    mean, seeds = float(by_seed.mean()), len(by_seed)
    by_node = np.nanmean(gaps[:, ~np.isnan(gaps).all(axis=0)], axis=0)
    if seeds < 2 or len(by_node) < 2:
        return Interval(mean, None, None)
    from_seeds = by_seed.var(ddof=1) * (1 / seeds + train_share / (1 - train_share))
    from_nodes = by_node.var(ddof=1) / len(by_node)
    variance = from_seeds + from_nodes
    if variance == 0:
        return Interval(mean, mean, mean)
    freedom = variance**2 / (from_seeds**2 / (seeds - 1) + from_nodes**2 / (len(by_node) - 1))  # Welch–Satterthwaite
    half = float(stats.t.isf((1 - LEVEL) / 2 / comparisons, freedom) * np.sqrt(variance))
    return Interval(mean, max(mean - half, -1.0), min(mean + half, 1.0))
