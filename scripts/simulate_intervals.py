"""How often the intervals call two equal methods different, and how often they find a real gap.

    python scripts/simulate_intervals.py [TRIALS]

Each trial draws a new data set and gives two nearest-centroid learners their own noisy features of it. With no
advantage they are equal by symmetry, though on any one data set one of them is luckier. It prints Markdown.
"""

import sys
from collections.abc import Iterator
from functools import cache

import numpy as np
import scipy.sparse as sp
from sklearn.preprocessing import normalize

from tagpipe.benchmark.communities import find_communities
from tagpipe.benchmark.statistics import Estimate, estimate

SEEDS = (3, 5, 10, 20)
SPLITS = ("1%", "10%", "33%", "60%", "shots:1", "shots:5", "fixed 10%", "fixed 60%")
CLIQUE, WIDTH, SMOOTHING_STEPS = 10, 4, 3


@cache
def graph(nodes: int) -> tuple[np.ndarray, sp.csr_array, np.ndarray]:
    """Return the labels, the random walk and the communities of a graph whose edges stay in groups of ten 70% of
    the time."""
    random, group = np.random.default_rng(nodes), np.arange(nodes) // CLIQUE
    source = np.repeat(np.arange(nodes), 2)
    near, far = group[source] * CLIQUE + random.integers(CLIQUE, size=2 * nodes), random.integers(nodes, size=2 * nodes)
    edges = np.stack([source, np.where(random.random(2 * nodes) < 0.7, near, far)])
    links = sp.coo_array((np.ones(2 * nodes), tuple(edges)), shape=(nodes, nodes))
    return (
        group % 2,
        normalize(sp.csr_array(links + links.T + sp.eye_array(nodes)), "l1"),
        find_communities(nodes, edges),
    )


def draw_split(random: np.random.Generator, y: np.ndarray, split: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the training and the test nodes. Some of the rest are left out, as validation nodes are."""
    order = random.permutation(len(y))
    if split.startswith("shots:"):
        count, unused = 2 * int(split[6:]), len(y) // 10
        first = np.concatenate([np.flatnonzero(y[order] == label)[: count // 2] for label in (0, 1)])
        return order[first], np.delete(order, first)[unused:]
    count = max(round(len(y) * float(split.removeprefix("fixed ")[:-1]) / 100), 2)
    return order[:count], order[count + (count if 2 * count < len(y) else (len(y) - count) // 2) :]


def trials(
    count: int, nodes: int, split: str, kind: str, advantage: float = 1.0, seeds: tuple[int, ...] = SEEDS
) -> Iterator[list[Estimate]]:
    """Yield an estimate for each number of seeds. `kind` is `no edges`; `idle edges`, which the learners ignore; or
    `linked`, where their features are smoothed over the edges, so that neighbours err together."""
    linked = kind == "linked"
    random, (y, walk, communities) = np.random.default_rng([nodes, *split.encode()]), graph(nodes)
    pool = [draw_split(random, y, split) for _ in range(10 * max(seeds))]  # the data is new in each trial
    weights, tested = np.zeros((2, len(pool), nodes), np.float32), np.zeros((len(pool), nodes), bool)
    for row, (train, test) in enumerate(pool):
        weights[y[train], row, train], tested[row, test] = 1 / np.bincount(y[train])[y[train]], True
    for _ in range(count):
        rows = random.choice(len(pool), max(seeds), replace=False)
        rows = np.full_like(rows, rows[0]) if split.startswith("fixed") else rows
        right = []
        for strength in (0.8 * advantage, 0.8):
            x = random.normal(size=(nodes, WIDTH)) + strength * y[:, None] / (2 if linked else 1)
            for _ in range(SMOOTHING_STEPS * linked):
                x = walk @ x
            low, high = weights[:, rows] @ (x := x.astype(np.float32))
            right.append(((high - low) @ x.T > ((high**2 - low**2).sum(axis=1, keepdims=True) / 2)) == y)
        gaps = np.where(tested[rows], right[0].astype(np.float32) - right[1], np.nan)
        yield [
            estimate(gaps[:some], len(pool[0][0]), nodes, None if kind == "no edges" else communities) for some in seeds
        ]


def called_different(*arguments, **options) -> np.ndarray:
    """Return the share of trials whose interval excludes zero, for each number of seeds."""
    return np.mean([[each.interval().excludes_zero for each in row] for row in trials(*arguments, **options)], axis=0)


def main(count: int) -> None:
    def percentages(shares: np.ndarray) -> str:
        return ", ".join(f"{100 * share:.1f}" for share in shares)

    print("# The intervals in simulation\n\nFrom `scripts/simulate_intervals.py`, which describes the learners.")
    print(f"Each entry is the percentage of trials with a call, at {', '.join(map(str, SEEDS))} seeds.\n")
    print("## Equal methods\n\n| nodes | trials | split | independent nodes | linked nodes |\n|---:|---:|---|---|---|")
    for nodes, runs in ((200, count), (2_000, count // 2), (20_000, count // 4)):
        for split in SPLITS:
            shares = (percentages(called_different(runs, nodes, split, kind)) for kind in ("no edges", "linked"))
            print(f"| {nodes:,} | {runs:,} | {split} | {' | '.join(shares)} |", flush=True)
    print(f"\n## A real gap\n\nOne learner's classes are 1.3 times as far apart. 300 nodes, {count:,} trials.")
    print("\n| split | no edges | edges that the learners ignore |\n|---|---|---|")
    for split in ("10%", "33%", "45%"):
        shares = (percentages(called_different(count, 300, split, kind, 1.3)) for kind in ("no edges", "idle edges"))
        print(f"| {split} | {' | '.join(shares)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 2000)
