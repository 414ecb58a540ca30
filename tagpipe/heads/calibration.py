"""Temperature scaling (Guo et al. 2017)."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax


def fit_inverse_temperature(logits: np.ndarray, target: np.ndarray) -> tuple[float, float]:
    """The factor on held-out logits, 1/T, that gives the least cross-entropy, and that cross-entropy."""
    logits, smoothing = logits.astype(np.float64), 1 / (len(target) + 2)  # or flawless answers would call for certainty

    def loss(log_inverse_temperature: float) -> float:
        log_p = log_softmax(np.exp(log_inverse_temperature) * logits, axis=1)
        return float(-(1 - smoothing) * log_p[np.arange(len(target)), target].mean() - smoothing * log_p.mean())

    best = minimize_scalar(loss, bounds=(-5, 6), method="bounded")
    return float(np.exp(best.x)), float(best.fun)
