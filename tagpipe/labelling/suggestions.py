"""What to label next: one typical node from each cluster, with more clusters where the answers are in doubt."""

import warnings
from collections.abc import Sequence

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from tagpipe.heads.ensemble.evidence import Evidence
from tagpipe.pipeline.prediction import Prediction

WIDTH = 48  # leading components


def next_to_label(
    prediction: Prediction, evidence: Evidence, texts: Sequence[str] | None, multi_label: bool, count: int, seed: int
) -> np.ndarray:
    """Return unlabelled nodes that have a text to read. Without any label, all are equally in doubt."""
    readable = np.flatnonzero(~prediction.given & (np.array([bool(text.strip()) for text in texts]) if texts else True))
    candidates = np.random.default_rng(seed).permutation(readable)[: max(len(evidence.pool), 2 * count)]
    doubt = doubt_of(prediction.probabilities[candidates], multi_label) ** prediction.given.any()
    return candidates[suggest_nodes(evidence.compact[candidates], doubt, count, seed)]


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
