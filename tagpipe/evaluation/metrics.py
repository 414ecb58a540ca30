"""Test scores. This is the only place that reads test labels."""

from typing import Any

import numpy as np
from sklearn.metrics import f1_score, roc_auc_score

from tagpipe.core.results import Outcomes
from tagpipe.core.types import Matrix, Split
from tagpipe.evaluation.probe import Probe


def score_on_test(probe: Probe, embeddings: Matrix, y: np.ndarray, split: Split) -> dict[str, Any]:
    """The fields of a `Run` that come from the test nodes."""
    truth, predicted = y[split.test], probe.predict(embeddings[split.test])
    probabilities = probe.probabilities(embeddings[split.test])
    binary = len(probe.classes) == 2 and np.array_equal(np.unique(truth), probe.classes)
    return {
        "test_accuracy": float((predicted == truth).mean()),
        "test_macro_f1": float(f1_score(truth, predicted, average="macro")),
        "test_roc_auc": float(roc_auc_score(truth, probabilities[:, 1])) if binary else None,
        "test_calibration_error": calibration_error(probabilities.max(axis=1), predicted == truth),
        "majority_accuracy": float((truth == np.bincount(truth).argmax()).mean()),
        "outcomes": Outcomes.pack(len(y), split.test, predicted == truth),
    }


def calibration_error(confidence: np.ndarray, correct: np.ndarray, bins: int = 10) -> float:
    """The mean gap between confidence and accuracy, over equal-width bins of confidence."""
    bin_of = np.minimum((confidence * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(bin_of, weights=confidence - correct)).sum() / len(correct))
