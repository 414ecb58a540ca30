"""`Labelling`, which `label` returns, and the columns of its tables and CSV files."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tagpipe.labelling.job import Fit
from tagpipe.labelling.node_matching import CUT_LENGTH
from tagpipe.labelling.schema import LabelSummary
from tagpipe.pipeline.prediction import COLUMNS, joined_labels
from tagpipe.runtime.errors import TagpipeError

if TYPE_CHECKING:
    import pandas as pd

    from tagpipe.pipeline.estimator import Pipeline

Columns = dict[str, Any]


def _to_fill_in(fit: Fit, nodes: np.ndarray) -> Columns:
    ids, texts = fit.graph.ids, fit.graph.texts
    shown = [texts[node][:CUT_LENGTH] if texts else "" for node in nodes]
    return {"id": [ids[node] for node in nodes], "text": shown, "label": [""] * len(nodes)}


def _labels_of(fit: Fit, nodes: np.ndarray) -> list[str]:
    return joined_labels(fit.prediction.chosen[nodes], fit.prediction.classes)


def _probabilities(fit: Fit) -> Columns:
    by_class = dict(zip(fit.prediction.classes, fit.prediction.probabilities.T, strict=True))
    return {"node id" if "id" in by_class else "id": list(fit.graph.ids)} | by_class


def _labels(fit: Fit) -> Columns:
    answers = [fit.answers.standing[fit.graph.ids[node]][-1] for node in fit.head.labelled]
    return {
        "id": [each.node for each in answers],
        "label": _labels_of(fit, fit.head.labelled),
        "source": [each.source for each in answers],
        "time": [each.time for each in answers],
    }


def _review(fit: Fit) -> Columns:
    confidences, nodes = fit.assessment.answers[1], np.flatnonzero(~fit.prediction.accepted)
    nodes = nodes[np.argsort(confidences[nodes], kind="stable")]
    columns = _to_fill_in(fit, nodes) | {"suggested": _labels_of(fit, nodes), "confidence": confidences[nodes]}
    return {name: columns[name] for name in ("id", "text", "suggested", "confidence", "label")}


def _suspects(fit: Fit) -> Columns:
    nodes, suggested, scores, _ = fit.suspects
    found = {"given": _labels_of(fit, nodes), "suggested": joined_labels(suggested, fit.prediction.classes)}
    columns = _to_fill_in(fit, nodes) | found | {"score": scores}
    return {name: columns[name] for name in ("id", "given", "suggested", "score", "text", "label")}


TABLES: dict[str, Callable[[Fit], Columns]] = {
    "predictions": lambda fit: fit.prediction.columns(COLUMNS[:-1]),  # the probabilities have a table of their own
    "probabilities": _probabilities,
    "labels": _labels,
    "to-label": lambda fit: _to_fill_in(fit, fit.to_label),
    "to-audit": lambda fit: _to_fill_in(fit, fit.audit.open),
    "review": _review,
    "suspects": _suspects,
}


@dataclass(frozen=True, eq=False)
class Labelling:
    """What `label` returns. Its tables are data frames with the columns of the CSV files of the same names.

    Attributes:
        summary: What `label --json` prints: `accuracy`, `next_step`, `per_class` and the rest.
    """

    summary: LabelSummary = field(repr=False)
    _fit: Fit | None = field(repr=False)
    _groups: Mapping[str, list[str]] | None = field(default=None, repr=False)

    @property
    def has_classes(self) -> bool:
        """Without classes there are only groups."""
        return self._fit is not None

    @property
    def fit(self) -> Fit:
        """The fitted ensemble with its audit, which the tables are made from."""
        if self._fit is None:
            raise TagpipeError("This project has no classes yet, so it has only `groups`. Choose classes from those.")
        return self._fit

    @property
    def groups(self) -> "pd.DataFrame":
        """id and group, for every node."""
        import pandas as pd

        if self._groups is None:
            raise TagpipeError("No groups were asked for. Give `groups` their number.")
        return pd.DataFrame(self._groups)

    def tables(self) -> dict[str, Mapping[str, Any]]:
        """Return the columns of each table that it has, by the name of its file."""
        found: dict[str, Mapping[str, Any]] = {"groups.csv": self._groups} if self._groups else {}
        return found | {f"{name}.csv": make(self.fit) for name, make in TABLES.items() if self._fit}

    @cached_property
    def pipeline(self) -> "Pipeline":
        """The fitted `Pipeline`, for new documents."""
        return self.fit.embedded.pipeline(self.fit.head, self.fit.graph)

    @property
    def predictions(self) -> "pd.DataFrame":
        """id, label, confidence, given, runner_up and accepted, for every node."""
        return self._frame("predictions")

    @property
    def probabilities(self) -> "pd.DataFrame":
        """id, and a column for each class."""
        return self._frame("probabilities")

    @property
    def labels(self) -> "pd.DataFrame":
        """id, label, source and time, for every label that stands."""
        return self._frame("labels")

    @property
    def to_label(self) -> "pd.DataFrame":
        """id, text and an empty label, for the nodes to label next; the best first."""
        return self._frame("to-label")

    @property
    def to_audit(self) -> "pd.DataFrame":
        """id, text and an empty label, for the random nodes that the audit still asks for."""
        return self._frame("to-audit")

    @property
    def review(self) -> "pd.DataFrame":
        """id, text, suggested, confidence and an empty label, for the nodes that are not accepted."""
        return self._frame("review")

    @property
    def suspects(self) -> "pd.DataFrame":
        """id, given, suggested, score, text and an empty label, for the labels that may be wrong; the worst first."""
        return self._frame("suspects")

    def _frame(self, name: str) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(TABLES[name](self.fit))
