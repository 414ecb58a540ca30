"""The given labels that are probably wrong, judged by what the other labels predict for their nodes."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from tagpipe.labelling.ensemble import Ensemble
from tagpipe.labelling.ensemble.feature_views import EnsembleEmbeddings
from tagpipe.labelling.ensemble.name_scores import target_spread
from tagpipe.labelling.ensemble.ridge import inverse_of
from tagpipe.labelling.ensemble.tuned import SCORE_SPREAD

MIN_SCORE = 0.5  # to be listed: the label is less probable than the average other class
MIN_RESIDUAL = 0.9  # to be listed, with several labels a node
SOFTENING = 0.75  # of the inverse temperature for the order, which is best below the one that fits best
# The regression that discounts doubtful labels.
MAX_DISCOUNTED_LABELS = 1000  # with more, it gains little and costs their cube
ROUNDS = 3
ASSUMED_RATE = 0.15  # of wrong labels
INVERSE_TEMPERATURE = 9.0
HELD_OUT_SHARE = 0.3  # of the ensemble's own held-out scores, which have its self-training
# The estimate of the rate of wrong labels.
RATES = np.linspace(0, 0.4, 81)
RATE_PENALTY = 20  # the prior is exponential, with a mean of 1 in 20
INVERSE_TEMPERATURES = np.geomspace(2, 20, 21)
CLARITY_TO_INVERSE_TEMPERATURE = 4
MAX_CLARITY = 3
PRIOR_SPREAD = 0.2  # of the inverse temperature's logarithm
ODD_RATE = 0.01  # of labels that are right, and that nothing points to
MIN_SKILL = 0.4  # for any label to count as likely wrong


class Suspects(NamedTuple):
    """Labelled nodes to look at again, the worst first."""

    nodes: np.ndarray
    suggested: np.ndarray  # boolean [suspects, classes]
    scores: np.ndarray  # about 1 where nothing points to the label
    likely: int  # how many at the top are more likely wrong than right


def find_suspects(head: Ensemble, embeddings: EnsembleEmbeddings) -> Suspects:
    """Return the suspects among the labels that `head` has just been fitted on.

    None counts as likely where the model is too weak to tell its own mistakes from the labels',
    nor with several labels a node, since right sets are too often as surprising as wrong ones.
    """
    truth, sizes = head.truth, head.truth.sum(axis=0)
    # Where all classes are small, a class's only label is always contradicted. Among large ones it may be a slip.
    checkable = truth[:, sizes > 1].any(axis=1) | (sizes.sum() >= 10 * np.count_nonzero(sizes))
    if not checkable.any() or not head.solution(embeddings).problem.can_regress:
        return Suspects(head.labelled[:0], truth[:0], np.zeros(0), 0)
    likely = 0
    if head.multi_label:
        answers = head.answers(head.held_out)[0]
        scores = np.abs(truth - head.held_out_scores).max(axis=1)
        listed = (scores > MIN_RESIDUAL) & (answers != truth).any(axis=1)
    else:
        held_out = discounted_scores(head, embeddings) if len(truth) <= MAX_DISCOUNTED_LABELS else head.held_out_scores
        inverse_temperature, rate = fit_noise(held_out[checkable], truth[checkable])
        if _skill(head.held_out_scores[checkable], truth[checkable]) > MIN_SKILL:
            own, other = _chances(inverse_temperature * held_out[checkable], truth[checkable])
            likely = int(np.count_nonzero((rate - ODD_RATE) * other > (1 - rate) * own))
        own, other = _chances(SOFTENING * inverse_temperature * held_out, truth)
        answers, scores = head.answers(held_out)[0], other / (own + other)
        listed = scores > MIN_SCORE
    found = np.flatnonzero(checkable & listed)
    found = found[np.argsort(-scores[found], kind="stable")]
    return Suspects(head.labelled[found], answers[found], scores[found], min(likely, len(found)))


def discounted_scores(head: Ensemble, embeddings: EnsembleEmbeddings) -> np.ndarray:
    """Return [labels, classes]: each label's scores from the others, of which the doubtful ones count for less.

    Wrong labels vouch for one another and cast doubt on right ones. So each round replaces every label by the
    posterior of its node's class, and predicts each node from the others' posteriors with the ensemble's kernel.
    """
    problem, classes = head.solution(embeddings).problem, head.truth.shape[1]
    kernel = problem.kernel(head.choices.weights)
    others = leave_one_out(inverse_of(kernel.grams(), kernel.weights))
    names = problem.prior_mean(head.choices, problem.labelled)
    likelihood = np.where(head.truth, 1 - ASSUMED_RATE, ASSUMED_RATE / (classes - 1))
    scores = head.held_out_scores
    for _ in range(ROUNDS):
        posterior = softmax(INVERSE_TEMPERATURE * scores + np.log(likelihood), axis=1)
        fitted = names + others @ (posterior - 1 / classes - names)
        fitted -= fitted.mean(axis=1, keepdims=True)
        fitted *= SCORE_SPREAD * target_spread(classes) / (fitted.std() + 1e-12)
        scores = HELD_OUT_SHARE * head.held_out_scores + (1 - HELD_OUT_SHARE) * fitted
    return scores


def leave_one_out(inverse: np.ndarray) -> np.ndarray:
    """From (K + I)⁻¹, return the matrix whose row i has each other label's weight in the prediction for label i."""
    return np.eye(len(inverse), dtype=inverse.dtype) - inverse / inverse.diagonal()[:, None]


def fit_noise(scores: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    """Return the most probable inverse temperature of the scores, and rate at which labels went to any other class.

    Soft scores and wrong labels explain the same disagreements. What parts them is a prior that reads no label: where
    every node's best class leads by about the same margin, the classes are clear and the scores are sharp.
    """
    second, first = np.partition(scores, -2, axis=1)[:, -2:].T
    clarity = np.clip(np.mean(first - second) / (np.std(first - second) + 1e-12), 0.5, MAX_CLARITY)
    drift = np.log(INVERSE_TEMPERATURES / (CLARITY_TO_INVERSE_TEMPERATURE * clarity)) / PRIOR_SPREAD
    log_posterior = -np.square(drift)[:, None] / 2 - RATE_PENALTY * RATES
    for row, inverse_temperature in zip(log_posterior, INVERSE_TEMPERATURES, strict=True):
        own, other = _chances(inverse_temperature * scores, truth)
        row += np.log(np.outer(1 - RATES, own) + np.outer(RATES, other)).sum(axis=1)
    best = np.unravel_index(log_posterior.argmax(), log_posterior.shape)
    return float(INVERSE_TEMPERATURES[best[0]]), float(RATES[best[1]])


def _skill(scores: np.ndarray, truth: np.ndarray) -> float:
    """Return the agreement with the labels, from 0 for guessing to 1."""
    chance = 1 / truth.shape[1]
    return float(np.mean(scores.argmax(axis=1) == truth.argmax(axis=1)) - chance) / (1 - chance)


def _chances(logits: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the probability of each node's label, and the mean probability of its other classes."""
    own = softmax(logits.astype(np.float64), axis=1)[truth]
    return own, (1 - own) / (truth.shape[1] - 1)
