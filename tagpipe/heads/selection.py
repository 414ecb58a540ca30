"""Choosing with few labels: cross-validation, a test of significance, and what the edges say."""

from collections.abc import Sequence

import numpy as np

from tagpipe.heads.base import NodeData
from tagpipe.heads.calibration import fit_sharpness
from tagpipe.heads.logistic import FOLDS, capped_class_weights, multinomial_path, stratified_folds

FEWEST_HELD_OUT, ENOUGH_HELD_OUT = 10, 500  # labels
MOST_EDGES = 20_000
LEAST_HOMOPHILY = 0.08  # adjusted, of guessed labels


def is_clearly_better(correct: np.ndarray, than: np.ndarray, errors: float = 1) -> bool:
    """Whether one set of answers beats another on the same nodes by more than so many standard errors."""
    gaps = correct.astype(float) - than
    return len(gaps) > 0 and bool(gaps.mean() > errors * gaps.std() / np.sqrt(len(gaps)))


def cross_validate(
    rows: np.ndarray, y: np.ndarray, grid: Sequence[float], balanced: bool
) -> tuple[float, float, np.ndarray] | None:
    """The C with the least held-out cross-entropy, its sharpness, and which held-out labels it got right.

    A class's only label is never held out. None if too few labels are left to hold out.
    """
    _, code, sizes = np.unique(y, return_inverse=True, return_counts=True)
    fold = np.where(sizes[code] > 1, stratified_folds(y), -1)
    if np.count_nonzero(fold >= 0) < FEWEST_HELD_OUT:
        return None
    held = [np.flatnonzero(fold == each) for each in range(FOLDS)]
    held = held[: 1 + np.searchsorted(np.cumsum([len(part) for part in held]), ENOUGH_HELD_OUT)]
    held = [part for part in held if len(part)]
    rests = [np.setdiff1d(np.arange(len(y)), part) for part in held]
    paths = [multinomial_path(rows[at], y[at], grid, capped_class_weights(y[at]) if balanced else None) for at in rests]
    target, best = code[np.concatenate(held)], None
    for c, *models in zip(grid, *paths, strict=True):
        logits = np.concatenate([model.logits(rows, part) for model, part in zip(models, held, strict=True)])
        sharpness, loss = fit_sharpness(logits, target)
        if best is not None and loss >= best[0]:
            break  # weaker penalties are the slowest to fit, and the loss has one minimum
        best = loss, (c, sharpness, logits.argmax(1) == target)
    return best and best[1]


def guessed_homophily(nodes: NodeData, y: np.ndarray, train: np.ndarray) -> float:
    """Adjusted homophily (Platonov et al. 2023), with the labels that a probe guesses from the features alone."""
    edges, rows = nodes.edges[:, :: -(-nodes.edges.shape[1] // MOST_EDGES) or 1], nodes.embeddings["features"]
    if not edges.size:
        return 0.0
    (model,) = multinomial_path(rows[train], y[train], [3.0], "balanced")
    ends, place = np.unique(edges, return_inverse=True)
    guessed = model.predict(rows, ends)[place.reshape(edges.shape)]
    chance = np.square(np.bincount(guessed.ravel()) / guessed.size).sum()
    return float(((guessed[0] == guessed[1]).mean() - chance) / max(1 - chance, 1e-9))


def links_join_like_nodes(nodes: NodeData, y: np.ndarray, train: np.ndarray) -> bool:
    """Linked pages can share their words and still differ in class. Hundreds of edges show that; 20 labels do not."""
    return guessed_homophily(nodes, y, train) > LEAST_HOMOPHILY
