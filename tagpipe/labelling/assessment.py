"""How good the labels are likely to be, judged on held-out predictions for the labelled nodes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tagpipe.heads.ensemble import Ensemble
from tagpipe.labelling.schema import ConfidenceBand, Confusion, Share
from tagpipe.pipeline.prediction import Prediction, runners_up

Z = 1.96
MIN_LABELS = 30  # for an estimate of accuracy
MIN_PER_CLASS = 4  # on average, for the same
MIN_CLASS_LABELS = 8  # for an estimate of one class's recall or precision


def effective_size(weights: np.ndarray) -> float:
    """The size of the unweighted sample that is as precise as this one (Kish 1965)."""
    return float(weights.sum() ** 2 / np.square(weights).sum()) if weights.any() else 0.0


def can_estimate(weights: np.ndarray, classes: int) -> bool:
    """With very few labels a class, holding some out costs so much that the estimate is far too low."""
    return int(np.count_nonzero(weights)) >= max(MIN_LABELS, MIN_PER_CLASS * classes)


def wilson(correct: np.ndarray, weights: np.ndarray) -> Share:
    """The weighted share of `correct`, with Wilson's score interval.

    >>> estimate = wilson(np.arange(100) < 80, np.ones(100))
    >>> round(estimate.low, 3), round(estimate.high, 3)
    (0.711, 0.867)
    """
    share, size = float(np.average(correct, weights=weights)), effective_size(weights)
    centre, half = share + Z**2 / (2 * size), Z * np.sqrt(share * (1 - share) / size + Z**2 / (4 * size**2))
    low, high = np.clip(np.array([centre - half, centre + half]) / (1 + Z**2 / size), 0, 1)
    return Share(mean=share, low=min(low, share), high=max(high, share))


def share_among(correct: np.ndarray, members: np.ndarray, weights: np.ndarray) -> Share | None:
    members = members & (weights > 0)
    return wilson(correct[members], weights[members]) if members.sum() >= MIN_CLASS_LABELS else None


def micro_f1(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> Share:
    """Micro-F1 is a ratio of two sums over nodes, so the delta method gives its interval."""
    hits, totals = 2 * (truth & predicted).sum(axis=1) * weights, (truth.sum(axis=1) + predicted.sum(axis=1)) * weights
    score = float(hits.sum() / totals.sum())
    half = Z * float(np.linalg.norm(hits - score * totals) / totals.sum())
    return Share(mean=score, low=max(0, score - half), high=min(1, score + half))


def confusions(truth: np.ndarray, predicted: np.ndarray, classes: Sequence[str]) -> list[Confusion]:
    """Each label that was missed, with each that was wrongly given in its place; the commonest pairs first."""
    counts = (truth & ~predicted).T.astype(np.float32) @ (predicted & ~truth)
    pairs = sorted(zip(*counts.nonzero(), strict=True), key=lambda pair: -counts[pair])
    return [Confusion(given=classes[a], predicted=classes[b], count=int(counts[a, b])) for a, b in pairs]


def reliability(confidences: np.ndarray, correct: np.ndarray, weights: np.ndarray) -> list[ConfidenceBand]:
    """Up to five bands of equal size, from the least confident to the most."""
    order = np.flatnonzero(weights)[np.argsort(confidences[weights > 0], kind="stable")]
    return [
        ConfidenceBand(
            labels=len(band),
            confidence=float(np.average(confidences[band], weights=weights[band])),
            accuracy=wilson(correct[band], weights[band]),
        )
        for band in np.array_split(order, np.clip(len(order) // 25, 1, 5))
    ]


def accept(confidences: np.ndarray, precision: float) -> np.ndarray:
    """The largest set of the most confident nodes whose expected precision is at least `precision`.

    >>> accept(np.array([0.99, 0.6, 0.93, 0.9]), 0.95).tolist()
    [True, False, True, False]
    """
    order = np.argsort(-confidences, kind="stable")
    accepted = np.zeros(len(order), bool)
    accepted[order] = np.cumsum(confidences[order], dtype=np.float64) / np.arange(1, len(order) + 1) >= precision
    return accepted


def with_given_labels(prediction: Prediction, head: Ensemble, precision: float) -> Prediction:
    """Keep each given label with confidence 1, and accept as many of the others as the precision allows."""
    given = np.isin(np.arange(len(prediction.ids)), head.labelled)
    probabilities = prediction.probabilities.copy()
    probabilities[given] = head.held_out  # for the runners-up
    chosen, confidences = head.answers(probabilities)
    chosen[given], confidences[given] = head.truth, 1
    seconds = runners_up(probabilities, chosen)
    probabilities[given] = head.truth
    accepted = given.copy()
    if head.calibrated:
        accepted[~given] = accept(confidences[~given], precision)
    return replace(
        prediction,
        probabilities=probabilities,
        chosen=chosen,
        confidences=confidences,
        runners_up=seconds,
        accepted=accepted,
        given=given,
    )
