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

from tagpipe.core.types import Matrix, Split

C_GRID = (0.3, 3.0, 30.0, 300.0)
FIXED_C = 3.0  # where there is no validation set


@dataclass(frozen=True, eq=False)
class Probe:
    classes: np.ndarray  # [K]: those that it was trained on
    weight: np.ndarray  # [width, K]
    bias: np.ndarray  # [K]
    c: float
    sharpness: float = 1.0  # scales the logits, and so calibrates the confidences

    def logits(self, embeddings: Matrix) -> np.ndarray:
        return normalize(embeddings) @ self.weight + self.bias

    def predict(self, embeddings: Matrix) -> np.ndarray:
        return self.classes[self.logits(embeddings).argmax(axis=1)]

    def probabilities(self, embeddings: Matrix) -> np.ndarray:
        return softmax(self.sharpness * self.logits(embeddings), axis=1)

    def accuracy(self, embeddings: Matrix, y: np.ndarray, nodes: np.ndarray) -> float:
        return float((self.predict(embeddings[nodes]) == y[nodes]).mean())


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def fit_probes(embeddings: Matrix, y: np.ndarray, strengths: Sequence[float]) -> list[Probe]:
    """One probe for each C, each starting from the one before."""
    model = LogisticRegression(class_weight="balanced", max_iter=300, warm_start=True)
    x, probes = normalize(embeddings), []
    # These products are too small to share: more threads only make them slower.
    with _thread_pools().limit(limits=1), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # a weak penalty on separable data; the labels have settled
        warnings.filterwarnings("ignore", "The number of unique classes")  # as under shots:1
        for c in strengths:
            model.set_params(C=c).fit(x, y)
            weight, bias = model.coef_.T.astype(np.float32), model.intercept_.astype(np.float32)
            if len(model.classes_) == 2:  # scikit-learn keeps only the second class's logit
                weight, bias = np.hstack([np.zeros_like(weight), weight]), np.hstack([np.zeros_like(bias), bias])
            probes.append(Probe(model.classes_, np.ascontiguousarray(weight), bias, c))
    return probes


def choose_probe(embeddings: Matrix, y: np.ndarray, split: Split) -> tuple[Probe, float | None]:
    """The probe whose C is best on validation, and its accuracy there. No test label is read."""
    probes = fit_probes(embeddings[split.train], y[split.train], C_GRID if split.selects else [FIXED_C])
    if not len(split.val):
        return probes[0], None
    scores = [probe.accuracy(embeddings, y, split.val) for probe in probes]
    return probes[int(np.argmax(scores))], max(scores)


def calibrated(probe: Probe, embeddings: Matrix, y: np.ndarray) -> Probe:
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
