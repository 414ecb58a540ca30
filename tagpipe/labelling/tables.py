"""The columns of a project's CSV files."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from tagpipe.labelling.node_matching import CUT_LENGTH
from tagpipe.pipeline.prediction import COLUMNS, joined_labels

if TYPE_CHECKING:
    from tagpipe.labelling.job import Fit

Columns = dict[str, Any]


def _to_fill_in(fit: "Fit", nodes: np.ndarray) -> Columns:
    ids, texts = fit.graph.ids, fit.graph.texts
    shown = [texts[node][:CUT_LENGTH] if texts else "" for node in nodes]
    return {"id": [ids[node] for node in nodes], "text": shown, "label": [""] * len(nodes)}


def _labels_of(fit: "Fit", nodes: np.ndarray) -> list[str]:
    return joined_labels(fit.prediction.chosen[nodes], fit.prediction.classes)


def _probabilities(fit: "Fit") -> Columns:
    by_class = dict(zip(fit.prediction.classes, fit.prediction.probabilities.T, strict=True))
    return {"node id" if "id" in by_class else "id": list(fit.graph.ids)} | by_class


def _labels(fit: "Fit") -> Columns:
    answers = [fit.answers.standing[fit.graph.ids[node]][-1] for node in fit.head.labelled]
    return {
        "id": [each.node for each in answers],
        "label": _labels_of(fit, fit.head.labelled),
        "source": [each.source for each in answers],
        "time": [each.time for each in answers],
    }


def _review(fit: "Fit") -> Columns:
    confidences, nodes = fit.assessment.answers[1], np.flatnonzero(~fit.prediction.accepted)
    nodes = nodes[np.argsort(confidences[nodes], kind="stable")]
    columns = _to_fill_in(fit, nodes) | {"suggested": _labels_of(fit, nodes), "confidence": confidences[nodes]}
    return {name: columns[name] for name in ("id", "text", "suggested", "confidence", "label")}


def _suspects(fit: "Fit") -> Columns:
    nodes, suggested, scores, _ = fit.suspects
    found = {"given": _labels_of(fit, nodes), "suggested": joined_labels(suggested, fit.prediction.classes)}
    columns = _to_fill_in(fit, nodes) | found | {"score": scores}
    return {name: columns[name] for name in ("id", "given", "suggested", "score", "text", "label")}


TABLES: dict[str, Callable[["Fit"], Columns]] = {
    "predictions": lambda fit: fit.prediction.columns(COLUMNS[:-1]),  # the probabilities have a table of their own
    "probabilities": _probabilities,
    "labels": _labels,
    "to-label": lambda fit: _to_fill_in(fit, fit.to_label),
    "to-audit": lambda fit: _to_fill_in(fit, fit.audit.open),
    "review": _review,
    "suspects": _suspects,
}
