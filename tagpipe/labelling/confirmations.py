"""Keeps labels that only confirm the model's answers out of the audit's estimate.

An audited label makes the model right on the nodes around it. A user who then ticks the right answers labels those
nodes, and they give the audited label away when it is held out.
"""

from dataclasses import replace

import numpy as np

from tagpipe.labelling.assessment import Assessment
from tagpipe.labelling.ensemble import Ensemble
from tagpipe.labelling.ensemble.head import EnsembleLabels

MIN_CONFIRMATIONS = 20
STANDARD_ERRORS = 3
MAX_NODES = 10_000  # that a mean confidence is taken over
FACTORS = np.geomspace(1, 0.25, 50).tolist()  # by which the scores may be softened


def without_confirmations(assessment: Assessment, labels: EnsembleLabels, later: np.ndarray) -> Assessment:
    """If the `later` labels agree with the model far more often than the audit does, hold the audit out without them.

    Such labels teach little, so the estimate loses little. Its upper bound still counts them.
    """
    head = assessment.head
    embeddings = assessment.embeddings
    hopeful = assessment.accuracy()
    audited = head.labelled[head.sampled]
    if hopeful is None or len(later) < MIN_CONFIRMATIONS:
        return assessment
    if assessment.correct[later].mean() <= assessment.correct[audited].mean():
        return assessment
    kept = np.setdiff1d(head.labelled, later)
    if not np.all(head.truth[np.isin(head.labelled, kept)].any(axis=0) | head.names.any(axis=1)):
        return assessment  # they brought a class of their own, which no earlier answer had
    earlier = Ensemble(head.settings).fit(embeddings, replace(labels, train=kept))
    scores = earlier.solution(embeddings).scores.copy()
    scores[kept] = earlier.held_out_scores
    correct = np.zeros(len(scores), bool)
    chosen = earlier.answers(earlier.confidence.probabilities(scores[head.labelled]))[0]
    correct[head.labelled] = (chosen == head.truth).all(axis=1)
    pooled = correct[np.append(later, audited)].mean()
    error = np.sqrt(pooled * (1 - pooled) * (1 / len(later) + 1 / len(audited)))
    if correct[later].mean() - correct[audited].mean() <= STANDARD_ERRORS * error:
        return assessment
    head.held_out_scores = scores[head.labelled]
    head.calibrate(embeddings, labels)
    _soften(head, head.solution(embeddings).scores[~assessment.given], scores[~assessment.given])
    return replace(assessment, min_high=hopeful.high)


def _soften(head: Ensemble, final: np.ndarray, earlier: np.ndarray) -> None:
    """Take back half of the confidence that the unlabelled nodes have gained over their calibrated, `earlier` scores.

    Confirmations sharpen wrong answers as they do right ones. On real graphs about half of the gain was real.
    """
    confidence = head.confidence

    def mean_confidence(scores: np.ndarray, factor: float) -> float:
        softened = confidence.softened(factor)
        return float(softened.answers(softened.probabilities(scores[:: 1 + len(scores) // MAX_NODES]))[1].mean())

    wanted = (mean_confidence(earlier, 1.0) + mean_confidence(final, 1.0)) / 2
    factor = next((each for each in FACTORS if mean_confidence(final, each) <= wanted), FACTORS[-1])
    head.confidence = confidence.softened(factor)
    head.held_out_scores = confidence.pivot + (head.held_out_scores - confidence.pivot) / factor
