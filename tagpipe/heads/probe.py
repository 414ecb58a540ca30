"""The linear probe: a class-balanced logistic regression on embeddings of length 1."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize
from threadpoolctl import ThreadpoolController

from tagpipe.data.graph import Split
from tagpipe.runtime import scratch
from tagpipe.runtime.arrays import Embeddings, Matrix

C_GRID = (0.3, 3.0, 30.0, 300.0)
FIXED_C = 3.0  # where there is no validation set
MOST_FOR_CHOOSING, MOST_FOR_FITTING = 20_000, 200_000  # labels


@dataclass(frozen=True, eq=False)
class Probe:
    classes: np.ndarray  # [K]: those that it was trained on
    weight: np.ndarray  # [width, K]
    bias: np.ndarray  # [K]
    c: float
    sharpness: float = 1.0  # scales the logits, and so calibrates the confidences

    def logits(self, embeddings: Embeddings, nodes: np.ndarray | None = None) -> np.ndarray:
        at = np.arange(embeddings.shape[0]) if nodes is None else nodes
        parts = scratch.chunks(len(at), len(self.weight))
        return np.concatenate([normalize(embeddings[at[part]]) @ self.weight + self.bias for part in parts])

    def predict(self, embeddings: Embeddings, nodes: np.ndarray | None = None) -> np.ndarray:
        return self.classes[self.logits(embeddings, nodes).argmax(axis=1)]

    def probabilities(self, embeddings: Embeddings, nodes: np.ndarray | None = None) -> np.ndarray:
        return softmax(self.sharpness * self.logits(embeddings, nodes), axis=1)

    def accuracy(self, embeddings: Embeddings, y: np.ndarray, nodes: np.ndarray) -> float | None:
        return float((self.predict(embeddings, nodes) == y[nodes]).mean()) if len(nodes) else None


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def fit_probes(
    embeddings: Matrix, y: np.ndarray, strengths: Sequence[float], balance: str | dict[int, float] = "balanced"
) -> list[Probe]:
    """One probe for each C, each starting from the one before."""
    model = LogisticRegression(class_weight=balance, max_iter=300, warm_start=True)
    x, probes = normalize(embeddings), []
    # Small products are not worth sharing: more threads only make them slower.
    with _thread_pools().limit(limits=1 if len(y) < 10_000 else None), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # a weak penalty on separable data; the labels have settled
        warnings.filterwarnings("ignore", "The number of unique classes")  # as under shots:1
        for c in strengths:
            model.set_params(C=c).fit(x, y)
            weight, bias = model.coef_.T.astype(np.float32), model.intercept_.astype(np.float32)
            if len(model.classes_) == 2:  # scikit-learn keeps only the second class's logit
                weight, bias = np.hstack([np.zeros_like(weight), weight]), np.hstack([np.zeros_like(bias), bias])
            probes.append(Probe(model.classes_, np.ascontiguousarray(weight), bias, c))
    return probes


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


def subsample_split(split: Split, y: np.ndarray) -> Split:
    """The part of a large split that choices are made on."""
    return replace(
        split,
        train=sample_with_every_class(split.train, y, MOST_FOR_CHOOSING),
        val=sample_with_every_class(split.val, y, MOST_FOR_CHOOSING),
    )


def choose_probe(embeddings: Embeddings, y: np.ndarray, split: Split) -> tuple[Probe, float | None]:
    """The probe whose C is best on validation, and its accuracy there. No test label is read."""
    probes = fit_probes(embeddings[split.train], y[split.train], C_GRID if split.selects else [FIXED_C])
    if not len(split.val):
        return probes[0], None
    rows = embeddings[split.val]
    scores = [float((probe.predict(rows) == y[split.val]).mean()) for probe in probes]
    return probes[int(np.argmax(scores))], max(scores)


def finished(probe: Probe, embeddings: Embeddings, y: np.ndarray, split: Split) -> Probe:
    """A probe that was chosen on `subsample_split(split)`, fitted on the whole training set and calibrated."""
    if len(split.train) > MOST_FOR_CHOOSING:
        train = sample_with_every_class(split.train, y, MOST_FOR_FITTING)
        (probe,) = fit_probes(embeddings[train], y[train], [probe.c])
    val = subsample_split(split, y).val
    return calibrated(probe, embeddings[val], y[val]) if split.selects else probe


def calibrated(probe: Probe, embeddings: np.ndarray, y: np.ndarray) -> Probe:
    """Temperature scaling (Guo et al. 2017) on held-out nodes."""
    known = np.isin(y, probe.classes)
    if not known.any():
        return probe
    logits, target = probe.logits(embeddings)[known].astype(np.float64), np.searchsorted(probe.classes, y[known])
    smoothing = 1 / (len(target) + 2)  # or a flawless validation set would call for certainty

    def loss(log_sharpness: float) -> float:
        log_p = log_softmax(np.exp(log_sharpness) * logits, axis=1)
        return float(-(1 - smoothing) * log_p[np.arange(len(target)), target].mean() - smoothing * log_p.mean())

    return replace(probe, sharpness=float(np.exp(minimize_scalar(loss, bounds=(-5, 6), method="bounded").x)))


def is_clearly_better(correct: np.ndarray, than: np.ndarray) -> bool:
    """Whether one set of answers beats another on the same nodes by more than one standard error."""
    gaps = correct.astype(float) - than
    return bool(gaps.mean() > gaps.std() / np.sqrt(len(gaps)))
