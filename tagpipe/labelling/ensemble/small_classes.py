"""What keeps a class with few labels, or only a name, from losing all its nodes to the classes with many."""

import numpy as np

NAME_ONLY_BONUS = 0.4
BONUS_FROM = 3  # labels a class, over the classes that have any
FLOOR = 0.8  # of the share of the nodes that a class's name and its labels both allow
MAX_FLOOR_LABELS = 2  # so that labels collected class by class do not inflate a small class


def levelled(scores: np.ndarray, pool: np.ndarray, power: float) -> np.ndarray:
    """Bring the classes' spreads closer together, since ridge regression shrinks a class with few labels most."""
    means, spreads = scores[pool].mean(axis=0), scores[pool].std(axis=0) + 1e-6
    return means + (scores - means) * (spreads.mean() / spreads) ** power


def name_only_bonus(names: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The regression takes every label as evidence against a class that has none, and so explains its name away."""
    per_class = counts.sum() / np.count_nonzero(counts)
    weight = NAME_ONLY_BONUS * max(0.0, float(1 - BONUS_FROM / per_class))
    return np.where(counts == 0, weight * np.maximum(names, 0), 0)


def least_shares(names: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The share of the nodes that each class keeps. `names` holds the pool's scores, and `counts` the labels."""
    by_name = np.bincount(names.argmax(axis=1), minlength=len(counts)) / len(names)
    by_labels = (np.minimum(counts, MAX_FLOOR_LABELS) + 1) / (counts.sum() + len(counts))
    return FLOOR * np.minimum(by_name, by_labels)


def raised_to(shares: np.ndarray, scores: np.ndarray, pool: np.ndarray) -> np.ndarray:
    """Raise the scores of each class that wins less than its share of the pool, until it wins that."""
    offsets = np.zeros(len(shares), scores.dtype)
    for _ in range(2):  # since a class that is raised takes nodes from the others
        raised = scores[pool] + offsets
        behind = raised.max(axis=1, keepdims=True) - raised
        for short in np.flatnonzero((behind == 0).mean(axis=0) < shares):
            offsets[short] += np.quantile(behind[:, short], shares[short])
    return scores + offsets
