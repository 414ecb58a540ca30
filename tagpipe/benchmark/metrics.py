"""Test scores, and the distance between domains. This is the only place that scores test labels."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import pdist
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.preprocessing import normalize

from tagpipe.benchmark.outcomes import Outcomes
from tagpipe.benchmark.results import DomainScore
from tagpipe.data.graph import Split
from tagpipe.heads.base import Embeddings, Head
from tagpipe.runtime import scratch
from tagpipe.runtime.arrays import DenseRows


def score_on_test(head: Head, embeddings: Embeddings, y: np.ndarray, split: Split) -> dict[str, Any]:
    """The fields of a `Run` that come from the test nodes."""
    truth, probabilities = y[split.test], head.predict_proba(embeddings, split.test)
    predicted = head.classes[probabilities.argmax(axis=1)]

    def score(at: np.ndarray) -> DomainScore:
        binary = len(head.classes) == 2 and np.array_equal(np.unique(truth[at]), head.classes)
        return DomainScore(
            nodes=len(at),
            accuracy=float((predicted == truth)[at].mean()),
            roc_auc=float(roc_auc_score(truth[at], probabilities[at, 1])) if binary else None,
            majority_accuracy=np.bincount(truth[at]).max() / len(at),
        )

    whole = score(np.arange(len(truth)))
    return {
        "test_accuracy": whole.accuracy,
        "test_macro_f1": float(f1_score(truth, predicted, average="macro")),
        "test_roc_auc": whole.roc_auc,
        "test_calibration_error": calibration_error(probabilities.max(axis=1), predicted == truth),
        "majority_accuracy": whole.majority_accuracy,
        "in_domain_accuracy": head.accuracy(embeddings, y, split.in_domain_test),
        "test_domains": {name: score(np.searchsorted(split.test, own)) for name, own in split.test_domains.items()},
        "outcomes": Outcomes.pack(len(y), split.test, predicted == truth, np.stack([truth, predicted])),
    }


def score_on_validation(head: Head, embeddings: Embeddings, y: np.ndarray, split: Split) -> dict[str, float]:
    if not len(split.val):
        return {}
    truth, predicted = y[split.val], head.classes[head.predict_proba(embeddings, split.val).argmax(axis=1)]
    return {
        "val_accuracy": float((predicted == truth).mean()),
        "val_macro_f1": float(f1_score(truth, predicted, average="macro")),
    }


def calibration_error(confidence: np.ndarray, correct: np.ndarray, bins: int = 10) -> float:
    """The mean gap between confidence and accuracy, over equal-width bins of confidence."""
    bin_of = np.minimum((confidence * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(bin_of, weights=confidence - correct)).sum() / len(correct))


def discrepancy(embeddings: DenseRows, nodes: np.ndarray, domains: np.ndarray) -> float | None:
    """NaP's PDD: the mean distance between the domains' mean unit-length embeddings. `domains` are those of `nodes`."""
    sizes = np.bincount(domains)
    if not 2 <= len(sizes) <= 1000:
        return None
    sums = np.zeros((len(sizes), embeddings.shape[1]))
    for part in scratch.chunks(len(nodes), embeddings.shape[1]):
        members = sp.eye_array(len(sizes), dtype=np.float32, format="csr")[domains[part]]
        sums += members.T @ normalize(embeddings[nodes[part]])
    return float(pdist(sums / sizes[:, None]).mean())
