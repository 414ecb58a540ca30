"""Logistic regression on rows of length 1: multinomial, and one against the rest as the IFL authors fit it."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize
from threadpoolctl import ThreadpoolController

from tagpipe.heads.folds import FOLDS, stratified_folds
from tagpipe.runtime import scratch
from tagpipe.runtime.arrays import DenseRows, Matrix, dense


@dataclass(frozen=True, eq=False)
class LinearModel:
    classes: np.ndarray  # [K]: those that it was trained on
    weight: np.ndarray  # [width, K]
    bias: np.ndarray  # [K]
    c: float
    inverse_temperature: float = 1.0  # scales the logits, and so calibrates the confidences

    def logits(self, embeddings: DenseRows, nodes: np.ndarray | None = None) -> np.ndarray:
        at = np.arange(embeddings.shape[0]) if nodes is None else nodes
        parts = scratch.chunks(len(at), len(self.weight))
        return np.concatenate([normalize(embeddings[at[part]]) @ self.weight + self.bias for part in parts])

    def predict(self, embeddings: DenseRows, nodes: np.ndarray | None = None) -> np.ndarray:
        return self.classes[self.logits(embeddings, nodes).argmax(axis=1)]

    def probabilities(self, embeddings: DenseRows, nodes: np.ndarray | None = None) -> np.ndarray:
        return softmax(self.inverse_temperature * self.logits(embeddings, nodes), axis=1)


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def _threads_for(labels: int) -> AbstractContextManager[Any]:
    """Small products are not worth sharing: more threads only make them slower."""
    return _thread_pools().limit(limits=1 if labels < 10_000 else None)


def _linear_model(classes: np.ndarray, weight: np.ndarray, bias: np.ndarray, c: float) -> LinearModel:
    if len(classes) == 2:  # only the second class's logit was fitted
        weight = np.hstack([np.zeros_like(weight), weight])
        bias = np.hstack([np.zeros_like(bias), bias])
    return LinearModel(classes, np.ascontiguousarray(weight, np.float32), bias.astype(np.float32), c)


def multinomial_path(
    embeddings: Matrix, y: np.ndarray, strengths: Sequence[float], class_weight: str | dict[int, float] | None = None
) -> Iterator[LinearModel]:
    """One model for each C, each starting from the one before."""
    model = LogisticRegression(class_weight=class_weight, max_iter=300, warm_start=True)
    x = normalize(embeddings)
    for c in strengths:
        with _threads_for(len(y)), warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # a weak penalty on separable data; the labels stand
            warnings.filterwarnings("ignore", "The number of unique classes")  # as under shots:1
            model.set_params(C=c).fit(x, y)
        yield _linear_model(model.classes_, model.coef_.T, model.intercept_, c)


def one_against_rest(embeddings: Matrix, y: np.ndarray, strengths: Sequence[float]) -> LinearModel:
    """liblinear's problem for each class, with C chosen by five-fold cross-validation.

    As in the authors' code, every problem weighs its two sides with the balanced weights of the first two classes.
    All classes and folds are solved together, which is many times as fast as liblinear's 100 fits a class.
    """
    classes, code, sizes = np.unique(y, return_inverse=True, return_counts=True)
    x = np.hstack([normalize(dense(embeddings)), np.ones((len(y), 1))])  # liblinear penalises the intercept too
    positive = code[:, None] == (np.arange(len(classes)) if len(classes) > 2 else [1])
    cost = (len(y) / len(classes) / sizes[:2])[positive.astype(int)]  # [N, problems]
    fold = stratified_folds(y)
    trained_on = fold[:, None] != [*range(FOLDS if len(strengths) > 1 else 0), -1]  # the last set holds no node out
    weights = np.zeros((x.shape[1], trained_on.shape[1], positive.shape[1]))
    best = None
    with _threads_for(len(y)):
        for c in strengths:
            weights = _solve(x, positive[:, None], c * cost[:, None] * trained_on[..., None], weights)
            logits = np.tensordot(x, weights, 1)[np.arange(len(y)), np.minimum(fold, weights.shape[1] - 1)]
            correct = np.sum((logits.argmax(1) if len(classes) > 2 else logits[:, 0] > 0) == code)
            if best is None or correct > best[0]:
                best = correct, _linear_model(classes, weights[:-1, -1], weights[-1, -1], c)
    assert best is not None
    return best[1]


def _solve(x: np.ndarray, positive: np.ndarray, cost: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Minimise ½‖w‖² + Σ cost · log(1 + exp(∓x·w)), for every training set and class at once."""
    sign = np.where(positive, 1.0, -1.0)
    scale = 1 / cost.sum(0).mean()

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        wrong = expit(-sign * np.tensordot(x, flat.reshape(start.shape), 1))
        value = flat @ flat / 2 - np.sum(cost * np.log1p(-wrong.clip(max=1 - 1e-15)))
        return scale * value, scale * (flat - np.tensordot(x.T, cost * sign * wrong, 1).ravel())

    found = minimize(objective, start.ravel(), jac=True, method="L-BFGS-B", options={"gtol": 1e-5, "maxiter": 300})
    return found.x.reshape(start.shape)


def capped_class_weights(y: np.ndarray) -> dict[int, float]:
    """Balanced class weights, but a class of one or two labels, likely a typo, counts as one of the usual size.

    Balanced in full, five stray labels among a hundred can claim a third of all nodes.
    """
    classes, place, sizes = np.unique(y, return_inverse=True, return_counts=True)
    weights = 1 / np.where(sizes < 3, np.median(sizes[place]), sizes)
    return dict(zip(classes.tolist(), (weights / weights[place].mean()).tolist(), strict=True))


def sample_with_every_class(nodes: np.ndarray, y: np.ndarray, most: int) -> np.ndarray:
    """A fixed random sample of about `most` of the nodes, with every class of theirs in it."""
    if len(nodes) <= most:
        return nodes
    shuffled = np.random.default_rng(0).permutation(nodes)
    return np.union1d(shuffled[:most], shuffled[np.unique(y[shuffled], return_index=True)[1]])
