"""Self-training: ridge regression on all nodes' soft labels, mixed back into the first scores."""

import numpy as np
from scipy.special import softmax

ROUNDS = 4
INVERSE_TEMPERATURE = 3.0
PENALTY = 1e-3  # for each node


def whitened(rows: np.ndarray, pool: np.ndarray) -> np.ndarray:
    """A basis B in which the ridge regression of Y on the pool's rows predicts B · B[pool]ᵀ · Y."""
    values, vectors = np.linalg.eigh(rows[pool].T @ rows[pool])
    return rows @ (vectors / np.sqrt(np.maximum(values, 0) + PENALTY * len(pool)))


def self_train(
    first: np.ndarray, basis: np.ndarray, pool: np.ndarray, known: np.ndarray, truth: np.ndarray, strength: float
) -> np.ndarray:
    """Scores whose spread is about that of `first`. The rows `known` keep their one-hot labels `truth` throughout."""
    spread, scores, within = _spread(first[pool]), first, basis[pool]
    for _ in range(ROUNDS if strength else 0):
        soft = softmax(INVERSE_TEMPERATURE / _spread(scores[pool]) * scores, axis=1)
        soft[known] = truth
        shares = soft[pool].mean(axis=0)
        fitted = basis @ (within.T @ (soft[pool] - shares)) + shares
        scores = strength * spread / _spread(fitted[pool]) * fitted + (1 - strength) * first
    return scores


def _spread(scores: np.ndarray) -> float:
    return float(scores.std(axis=1).mean()) + 1e-12
