"""Class names as evidence: each node's score for each name, and the weight that the labels give those scores."""

import numpy as np
import scipy.sparse as sp
from scipy.special import expit

from tagpipe.labelling.ensemble.feature_views import EnsembleEmbeddings, FeatureViews, restart_for_names
from tagpipe.labelling.ensemble.tuned import NAME_RESTART, NAME_SLOPE, NAME_SLOPE_SPREAD
from tagpipe.labelling.ensemble.view_cache import views_for_names
from tagpipe.runtime.arrays import unit_rows

STEPS = 10


def name_scores(feature_views: FeatureViews, names: np.ndarray) -> np.ndarray:
    """[N, names]: cosines to the names, smoothed over the links and then over similar nodes. Their spread is 1."""
    pool = feature_views.pool
    scores = feature_views.views["text"] @ unit_rows(names).T
    scores -= scores[pool].mean(axis=0)  # or a name that is near every text would win everywhere
    if len(names) > 1:
        scores -= scores.mean(axis=1, keepdims=True)
    scores = unit_rows(_smoothed(feature_views.adjacency, scores, restart_for_names(feature_views.link_trust), STEPS))
    inside = _smoothed(feature_views.similar[pool], scores[pool], NAME_RESTART, STEPS - 1)
    scores = (1 - NAME_RESTART) * (feature_views.similar @ inside) + NAME_RESTART * scores
    return scores / (scores[pool].std() + 1e-12)


def class_scores(embeddings: EnsembleEmbeddings, feature_views: FeatureViews, names: np.ndarray) -> np.ndarray:
    """[N, classes], with the spread of one-hot targets. A class whose row of `names` is zero scores zero.

    The embeddings keep the scores until the names change.
    """
    named, scores = names.any(axis=1), np.zeros((len(embeddings), len(names)), np.float32)
    if named.any():
        kept = embeddings.derived.get(key := f"name scores, with {feature_views.links.nnz} links")
        if kept is None or not np.array_equal(kept["names"], names[named]):
            found = name_scores(views_for_names(embeddings, feature_views), names[named])
            kept = embeddings.derived[key] = {"names": names[named], "scores": found}
        scores[:, named] = target_spread(len(names)) * kept["scores"]
    return scores


def _smoothed(step: sp.csr_array, rows: np.ndarray, restart: float, steps: int) -> np.ndarray:
    """Personalised PageRank. For so few columns, SciPy is done before torch would be imported."""
    smoothed = rows
    for _ in range(steps):
        smoothed = (1 - restart) * (step @ smoothed) + restart * rows
    return smoothed


def target_spread(classes: int) -> float:
    """The standard deviation of a one-hot row."""
    return (classes - 1) ** 0.5 / classes


def names_posterior(
    targets: np.ndarray, scores: np.ndarray, target_dual: np.ndarray, score_dual: np.ndarray
) -> tuple[float, float]:
    """The probability that the names mean something, and their slope if they do.

    The model is targets ~ N(slope · scores, σ²(K + I)), where the slope is 0 or near `NAME_SLOPE` with even odds. The
    duals are (K + I)⁻¹ times the targets and the scores of the labelled nodes.
    """
    noise = float((targets * target_dual).sum()) / (len(targets) * (targets.shape[1] - 1)) + 1e-12
    precision = float((scores * score_dual).sum()) / noise + NAME_SLOPE_SPREAD**-2
    slope = (float((scores * target_dual).sum()) / noise + NAME_SLOPE / NAME_SLOPE_SPREAD**2) / precision
    log_odds = (
        slope**2 * precision - (NAME_SLOPE / NAME_SLOPE_SPREAD) ** 2 - np.log(precision * NAME_SLOPE_SPREAD**2)
    ) / 2
    return float(expit(log_odds)) if slope > 0 else 0.0, max(slope, 0.0)
