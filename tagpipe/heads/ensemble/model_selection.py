"""The ensemble's choices, made on all labels by leave-one-out and cross-validation."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tagpipe.heads.ensemble.name_scores import names_posterior
from tagpipe.heads.ensemble.ridge import MAX_EXACT_LABELS, Kernel, fit_weights
from tagpipe.heads.ensemble.scoring import INTERCEPT, Choices, Problem
from tagpipe.heads.folds import is_clearly_better, stratified_folds

MIN_WEIGHT_LABELS = 100  # labels
MAX_WEIGHT_LABELS = 800  # labels
FOLDS = 10
FOLDS_OF_MANY = 5
SELF_TRAINING = 0.5
NAME_ONLY = 1.6  # the weight of the name of a class that has no label
MIN_BELIEF = 0.05  # in the names; below that they get no weight at all
FEW_PER_CLASS = 10  # below that, self-training is on unless it is clearly worse; above, off unless clearly better


class Chosen(NamedTuple):
    choices: Choices
    scores: np.ndarray  # [N, classes]
    held_out: np.ndarray  # [labels, classes]: each label's scores from a fit without its fold


def choose(problem: Problem, copies: np.ndarray, self_training: float | None) -> Chosen:
    """Labels with the same number in `copies` are of one text. A `self_training` of None is chosen too."""
    count, classes = problem.truth.shape
    choices = Choices(problem.evidence.prior_weights, [1.0] * classes, 0.0 if problem.multi_label else SELF_TRAINING)
    choices = choices if self_training is None else replace(choices, self_training=self_training)
    if not problem.can_regress:
        kernel = problem.kernel(choices.weights)
        scores = problem.scores(choices, kernel, problem.duals(kernel)[-1])
        return Chosen(choices, scores, scores[problem.labelled])

    choices = replace(choices, weights=_view_weights(problem, copies))
    folds = stratified_folds(
        problem.truth.argmax(axis=1), FOLDS if count <= MAX_EXACT_LABELS else FOLDS_OF_MANY, copies
    )
    kernel = problem.kernel(choices.weights)
    duals = problem.duals(kernel, folds)
    choices = replace(choices, name_weights=_name_weights(problem, duals[-1]))

    if problem.multi_label:
        strengths = [0.0]
    elif self_training is not None:
        strengths = [self_training]
    else:
        strengths = [SELF_TRAINING, 0.0] if problem.per_class < FEW_PER_CLASS else [0.0, SELF_TRAINING]
        strengths = strengths[: 1 if problem.per_class < 3 or count > MAX_EXACT_LABELS else 2]
    held_out = _cross_validate(problem, kernel, duals[:-1], folds, choices, strengths)
    default, other = (problem.truth[np.arange(count), held_out[index].argmax(axis=1)] for index in (0, -1))
    best = -1 if count > 1 and is_clearly_better(other, default, 2) else 0
    choices = replace(choices, self_training=strengths[best])
    return Chosen(choices, problem.scores(choices, kernel, duals[-1]), held_out[best])


def _view_weights(problem: Problem, copies: np.ndarray) -> dict[str, float]:
    """With few labels the prior is better than any fit. Leave-one-out sees one copy of each text."""
    prior, distinct = problem.evidence.prior_weights, np.sort(np.unique(copies, return_index=True)[1])
    if len(distinct) < MIN_WEIGHT_LABELS:
        return prior
    among = np.random.default_rng(0).permutation(distinct)[:MAX_WEIGHT_LABELS]
    weights = fit_weights(problem.kernel(prior, among), problem.targets[among], problem.multi_label)
    return {name: weight for name, weight in weights.items() if name != INTERCEPT}


def _name_weights(problem: Problem, dual: np.ndarray) -> list[float]:
    names, labelled = problem.names[problem.labelled], problem.truth.any(axis=0)
    if not problem.names.any():
        return [0.0] * names.shape[1]
    of_targets, of_names = np.hsplit(dual, 2)
    belief, slope = names_posterior(problem.targets, names, of_targets, of_names)
    belief = belief if belief > MIN_BELIEF else 0.0
    # Accuracy is best somewhat below the slope that the likelihood prefers. A class without labels has only its name.
    weight = belief * slope * (0.5 + 0.6 / problem.per_class)
    return np.where(labelled, weight, max(weight, belief * NAME_ONLY)).tolist()


def _cross_validate(
    problem: Problem,
    kernel: Kernel,
    duals: list[np.ndarray],
    folds: np.ndarray,
    choices: Choices,
    strengths: list[float],
) -> np.ndarray:
    """Held-out scores, [strengths, labels, classes]."""
    at = np.union1d(problem.evidence.pool, problem.labelled)
    own = np.searchsorted(at, problem.labelled)
    held_out, classes = np.zeros((len(strengths), *problem.truth.shape), np.float32), problem.truth.shape[1]
    together = max(1, 256 // classes)  # folds that share a pass over the views
    for start in range(0, len(duals), together):
        for fold, first in enumerate(problem.first_scores(kernel, duals[start : start + together], choices, at), start):
            out = folds == fold
            for index, strength in enumerate(strengths if out.any() else ()):
                held_out[index, out] = problem.refined(first, at, ~out, strength)[own[out]]
    return held_out
