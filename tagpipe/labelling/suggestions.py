"""What to label next: one typical node from each cluster, with more clusters where the answers are in doubt."""

import warnings

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

WIDTH = 48  # leading components
MAX_CANDIDATES = 10_000


def next_to_label(
    rows: np.ndarray,
    probabilities: np.ndarray,
    labelled: np.ndarray,
    candidates: np.ndarray,
    count: int,
    *,
    multi_label: bool,
    seed: int,
) -> np.ndarray:
    """Return `count` of the candidates, or all if there are fewer, the best first."""
    candidates = np.random.default_rng(seed).permutation(candidates)[: max(MAX_CANDIDATES, 2 * count)]
    doubt = doubt_of(probabilities[candidates], multi_label) ** bool(len(labelled))
    chosen = suggest_nodes(rows[candidates], doubt, count, seed)
    return np.concatenate([candidates[chosen], np.delete(candidates, chosen)])[:count]


def suggest_nodes(rows: np.ndarray, doubt: np.ndarray, count: int, seed: int = 0) -> np.ndarray:
    """Up to `count` of the rows, those of the heaviest clusters first. Each row's weight in k-means is its `doubt`."""
    rows, count = np.ascontiguousarray(rows[:, :WIDTH]), min(count, len(rows))
    if not count:
        return np.zeros(0, int)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # equal texts give fewer clusters, and fewer suggestions
        clusters = KMeans(count, n_init=3 if count <= 50 else 1, max_iter=30, random_state=seed)
        members = clusters.fit_predict(rows, sample_weight=doubt)
    typical = np.argsort(-(rows * clusters.cluster_centers_[members]).sum(axis=1), kind="stable")
    present, first = np.unique(members[typical], return_index=True)
    return typical[first][np.argsort(-np.bincount(members, doubt)[present], kind="stable")]


def doubt_of(probabilities: np.ndarray, multi_label: bool) -> np.ndarray:
    """Positive, and largest where the two best answers are closest."""
    if multi_label:
        return 1e-3 + np.minimum(probabilities, 1 - probabilities).sum(axis=1)
    return 1.001 - np.diff(np.sort(probabilities, axis=1)[:, -2:], axis=1)[:, 0]
