"""What to label next: the nodes whose labels would teach most about the nodes that are in doubt.

The choice is a greedy A-optimal design for a Gaussian process on the nodes' rows.
Each pick takes the most from the summed posterior variance of the candidates, each weighted by its doubt. Since a pick
allows for the labels and for the picks before it, the top of a long list is the same as a short list.
"""

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from tagpipe.runtime.arrays import unit_rows

INVERSE_TEMPERATURE = 3.0  # of the kernel, exp(3 (cosine − 1))
NOISE = 0.3  # the variance of a label, where the prior's is 1
MAX_CANDIDATES = 1500  # more are sampled
MAX_LABELS = 1500  # beyond that, the nearest to the sampled candidates are kept
MAX_PICKS = 300  # the rest of a longer list is a sample by doubt
MIN_DOUBT = 1e-3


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
    """Return `count` of the candidates, or all if there are fewer, the best first.

    Args:
        rows: [N, width]: similar nodes have a high cosine.
        probabilities: [N, classes]. They are not read until there is a label.
        labelled: The positions of the nodes that have a label.
        candidates: The positions of the nodes that may be suggested.
        count: How many are wanted.
        multi_label: Whether each class has a probability of its own.
        seed: Of the sample that is taken of many candidates.
    """
    if not count or not len(candidates):
        return np.zeros(0, int)
    doubt = doubt_of(probabilities[candidates], multi_label) if len(labelled) else np.ones(len(candidates))
    order, weights = _priority_sample(doubt, np.random.default_rng([seed, len(labelled)]))
    candidates = candidates[order]
    covariance = posterior_covariance(unit_rows(rows[candidates[: len(weights)]]), unit_rows(rows[labelled]))
    picks = greedy_design(covariance, weights, min(count, len(weights), MAX_PICKS))
    return np.concatenate([candidates[picks], np.delete(candidates, picks)])[:count]


def doubt_of(probabilities: np.ndarray, multi_label: bool) -> np.ndarray:
    """Return a positive weight for each node, which is largest where the two best answers are closest.

    With one label a node, its mean is 1 in each predicted class. The labels then keep about the classes' shares in the
    graph, which the ensemble's shift of the priors relies on.
    """
    if multi_label:
        return MIN_DOUBT + np.minimum(probabilities, 1 - probabilities).sum(axis=1)
    second, best = np.partition(probabilities, -2, axis=1)[:, -2:].T
    doubt, answers = MIN_DOUBT + 1 - (best - second), probabilities.argmax(axis=1)
    return doubt * np.bincount(answers)[answers] / np.bincount(answers, doubt)[answers]


def _priority_sample(doubt: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return a random order that favours doubt, and weights by which its top stands for all."""
    priorities = doubt / (1 - random.random(len(doubt)))
    order = np.argsort(-priorities)
    threshold = priorities[order[MAX_CANDIDATES]] if len(order) > MAX_CANDIDATES else 0
    return order, np.maximum(doubt[order[:MAX_CANDIDATES]], threshold).astype(np.float32)


def _kernel(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.exp(INVERSE_TEMPERATURE * (rows @ others.T - 1))


def posterior_covariance(rows: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """Return the process's covariance among `rows`, once it has seen a label at each row of `labelled`."""
    if not len(labelled):
        return _kernel(rows, rows)
    if len(labelled) > MAX_LABELS:
        labelled = labelled[np.argsort(-(labelled @ rows.T).max(axis=1))[:MAX_LABELS]]
    factor = cholesky(_kernel(labelled, labelled) + NOISE * np.eye(len(labelled), dtype=rows.dtype), lower=True)
    explained = solve_triangular(factor, _kernel(labelled, rows), lower=True)
    return _kernel(rows, rows) - explained.T @ explained


def greedy_design(covariance: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Return `count` positions, each of which lowers the weighted sum of the variances most after those before it.

    A label at j lowers it by Σ_i w_i C_ij² / (C_jj + noise). C is kept as `covariance − updatesᵀ updates`, so that a
    pick costs one product with a vector.
    """
    gains, variances = np.square(covariance) @ weights, covariance.diagonal() + NOISE
    picks, updates = np.zeros(count, int), np.zeros((count, len(weights)), covariance.dtype)
    for step in range(count):
        pick = picks[step] = np.argmax(gains / variances)
        earlier = updates[:step]
        update = updates[step] = (covariance[pick] - earlier[:, pick] @ earlier) / np.sqrt(variances[pick])
        weighted = weights * update
        gains += update * (update * (weighted @ update) - 2 * (covariance @ weighted - earlier @ weighted @ earlier))
        gains[pick] = -np.inf
        variances -= np.square(update)
    return picks
