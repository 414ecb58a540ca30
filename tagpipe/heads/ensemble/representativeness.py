"""Whether the labelled nodes can stand for the rest. Every estimate from held-out labels assumes that they do."""

from typing import Literal, NamedTuple

import numpy as np
from scipy.special import chdtrc

MIN_GAP = 0.15  # in the chance that a labelled node's margin is above another node's


class LabelSample(NamedTuple):
    kind: Literal["random", "reweighted", "unrepresentative"]
    weights: np.ndarray  # [labels]: each one's weight in estimates, which is 1 in a random sample


def class_weights(truth: np.ndarray, usable: np.ndarray, held_out: np.ndarray, shares: np.ndarray) -> LabelSample:
    """Reweight the `usable` labels to the graph's estimated class `shares`, if they were collected class by class.

    The shares are those of the predicted classes, so the test compares them with the labels' `held_out` predictions.
    """
    counts = truth[usable].sum(axis=0)
    present = counts > 0
    if present.sum() < 2:
        return LabelSample("random", usable.astype(float))
    shares = np.maximum(shares, 0.2 / len(counts))
    expected = counts.sum() * shares / shares.sum()
    predicted = np.bincount(held_out[usable].argmax(axis=1), minlength=len(counts))
    # The shares are only estimates, so a large sample must differ from them by much, and not only significantly.
    distance = (np.square(predicted - expected) / expected).sum()
    differs = chdtrc(len(counts) - 1, distance) < 1e-3 and distance > 0.1 * counts.sum()
    # By chance, hardly ever do most classes have exactly the same, greatest number of labels.
    if not differs and (counts == counts.max()).sum() < max(2, 0.7 * present.sum()):
        return LabelSample("random", usable.astype(float))
    return LabelSample("reweighted", usable * (truth[:, present] @ (expected[present] / counts[present])))


def checked_for_difficulty(sample: LabelSample, held_out: np.ndarray, others: np.ndarray) -> LabelSample:
    """No weights at all, if a rank test finds the labelled nodes' margins far from the unlabelled nodes'."""
    weights = sample.weights
    if len(others) < 30 or not weights.any():
        return sample
    ranks = np.searchsorted(np.sort(_margins(others)), _margins(held_out)) / len(others)
    error = np.sqrt((np.square(weights).sum() / weights.sum() ** 2 + 1 / len(others)) / 12)
    if abs(np.average(ranks, weights=weights) - 0.5) > max(MIN_GAP, 3.5 * error):
        return LabelSample("unrepresentative", np.zeros_like(weights))
    return sample


def _margins(scores: np.ndarray) -> np.ndarray:
    return np.diff(np.sort(scores, axis=1)[:, -2:], axis=1)[:, 0]
