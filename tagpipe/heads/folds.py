"""Folds for cross-validation, and the comparison of two sets of held-out answers."""

import numpy as np

FOLDS = 5


def stratified_folds(y: np.ndarray, count: int = FOLDS, groups: np.ndarray | None = None) -> np.ndarray:
    """Each label's fold, with every class spread evenly over them. The order is fixed, and not the nodes'.

    The labels of one of the `groups` share a fold.
    """
    if groups is not None:
        _, first, group = np.unique(groups, return_index=True, return_inverse=True)
        return stratified_folds(y[first], count)[group]
    shuffled = np.random.default_rng(0).permutation(len(y))
    fold = np.empty(len(y), int)
    fold[shuffled[np.argsort(y[shuffled], kind="stable")]] = np.arange(len(y)) % count
    return fold


def is_clearly_better(correct: np.ndarray, than: np.ndarray, errors: float = 1) -> bool:
    """Whether one set of answers beats another on the same nodes by more than so many standard errors."""
    gaps = correct.astype(float) - than
    return len(gaps) > 0 and bool(gaps.mean() > errors * gaps.std() / np.sqrt(len(gaps)))
