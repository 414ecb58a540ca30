"""From scores to probabilities. Each map has a few parameters with priors, so that 100 labels are enough to fit it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit, softmax

TINY = 1e-6


@dataclass(frozen=True)
class OneLabel:
    """A softmax, mixed with a little of the uniform distribution for the labels that no model could get right."""

    inverse_temperature: float = 7.0
    floor: float = 0.03

    def calibrated(self, scores: np.ndarray, correct: np.ndarray) -> "OneLabel":
        """Fit by the log loss of the top label's confidence, which is what users act on."""
        scores, prior = scores.astype(np.float64), OneLabel()

        def at(point: np.ndarray) -> "OneLabel":
            return OneLabel(float(np.exp(point[0])), float(expit(point[1])))

        def loss(point: np.ndarray) -> float:
            return _log_loss(at(point).probabilities(scores).max(axis=1), correct).sum()

        return at(_most_probable(loss, [np.log(prior.inverse_temperature), logit(prior.floor)], [0.25, 0.8]))

    @property
    def pivot(self) -> float:
        """The score that `softened` draws the others towards."""
        return 0.0

    def softened(self, factor: float) -> "OneLabel":
        """Return the map for scores that lie 1 / `factor` times as far from the pivot. It gives the same answers."""
        return replace(self, inverse_temperature=factor * self.inverse_temperature)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return (1 - self.floor) * softmax(self.inverse_temperature * scores, axis=1) + self.floor / scores.shape[1]

    def answers(self, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(probabilities.shape[1]) == probabilities.argmax(axis=1)[:, None], probabilities.max(axis=1)


@dataclass(frozen=True)
class SeveralLabels:
    """Platt scaling that all classes share, one threshold, and a second scaling for the whole set's confidence."""

    slope: float = 8.0
    bias: float = -3.5
    threshold: float = 0.4
    set_slope: float = 1.0
    set_bias: float = 0.0
    none: int | None = None  # the class that is never given beside another

    @classmethod
    def fit(cls, scores: np.ndarray, truth: np.ndarray, none: int | None = None) -> Self:
        """Fit the scaling and the threshold, for which any labels will do."""
        scores, prior = scores.astype(np.float64), cls()

        def label_loss(point: np.ndarray) -> float:
            return _log_loss(cls(*point).probabilities(scores), truth).sum()

        slope, bias = _most_probable(label_loss, [prior.slope, prior.bias], [2, 1]).tolist()
        probabilities = cls(slope, bias).probabilities(scores)

        def micro_f1(threshold: float) -> float:
            chosen = cls(threshold=threshold, none=none).answers(probabilities)[0]
            return 2 * (chosen & truth).sum() / (chosen.sum() + truth.sum())

        return cls(slope, bias, max((0.5, 0.45, 0.4, 0.35, 0.3, 0.25, 0.2), key=micro_f1), none=none)

    def calibrated(self, scores: np.ndarray, correct: np.ndarray) -> Self:
        """Fit the confidence in a node's whole set of labels."""
        logits = logit(self.answers(self.probabilities(scores.astype(np.float64)))[1])
        slope, bias = _most_probable(lambda p: _log_loss(expit(p[0] * logits + p[1]), correct).sum(), [1, 0], [0.5, 1])
        return replace(self, set_slope=float(slope), set_bias=float(bias))

    @property
    def pivot(self) -> float:
        return float(logit(self.threshold) - self.bias) / self.slope

    def softened(self, factor: float) -> Self:
        return replace(self, slope=factor * self.slope, bias=self.bias + (1 - factor) * self.slope * self.pivot)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return expit(self.slope * scores + self.bias)

    def answers(self, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each node gets at least its likeliest label, since every labelled node has one."""
        likeliest = OneLabel().answers(probabilities)[0]
        chosen = (probabilities >= self.threshold) | likeliest
        if self.none is not None:
            chosen[likeliest[:, self.none]] = False
            chosen[:, self.none] = likeliest[:, self.none]
        independent = np.where(chosen, probabilities, 1 - probabilities).prod(axis=1).clip(TINY, 1 - TINY)
        return chosen, expit(self.set_slope * logit(independent) + self.set_bias)


def _log_loss(probabilities: np.ndarray, happened: np.ndarray) -> np.ndarray:
    return -np.log(np.where(happened, probabilities, 1 - probabilities).clip(1e-12))


def _most_probable(loss: Callable[[np.ndarray], float], means: Sequence[float], spreads: Sequence[float]) -> np.ndarray:
    """The minimum of a log loss under independent normal priors."""

    def objective(point: np.ndarray) -> float:
        return loss(point) + np.square((point - means) / spreads).sum() / 2

    return minimize(objective, np.array(means, float), method="L-BFGS-B", options={"ftol": 1e-6}).x
