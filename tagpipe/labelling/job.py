"""Labels a graph from whatever labels and class names it has, and writes the run's folder."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tagpipe.config.plan import DEFAULT_METHOD
from tagpipe.data.graph import TextGraph
from tagpipe.data.label_tables import TO_LABEL_HEADER, with_labels
from tagpipe.heads.ensemble import Ensemble
from tagpipe.heads.ensemble.acceptance import Acceptance
from tagpipe.labelling.assessment import with_given_labels
from tagpipe.labelling.schema import SUMMARY_FILE, LabelSamples, LabelSummary
from tagpipe.labelling.suggestions import next_to_label
from tagpipe.labelling.summary import samples_of, summary_of
from tagpipe.labelling.suspects import Suspects, find_suspects
from tagpipe.pipeline.estimator import Pipeline
from tagpipe.pipeline.prediction import COLUMNS, Prediction, joined_labels
from tagpipe.pipeline.targets import all_labels
from tagpipe.runtime.errors import TagpipeError, log, recorded_warnings
from tagpipe.runtime.files import new_folder
from tagpipe.runtime.spreadsheets import columns_as_csv

if TYPE_CHECKING:
    import pandas as pd

MAX_CHARACTERS = 2000  # of a text in to-label.csv: enough to label it by, and within a spreadsheet's cell
NO_BETTER = (
    "The estimated accuracy is no better than always giving the commonest label. Check that the text column is the "
    "right one, or label more nodes of the small classes."
)
Columns = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Labelling:
    """What `label` returns. Its tables are data frames with the columns of the CSV files of the same names.

    Attributes:
        summary: What `label --json` prints: `accuracy`, `calibrated`, `per_class` and the rest.
        pipeline: The fitted `Pipeline`, for new documents.
    """

    summary: LabelSummary = field(repr=False)
    pipeline: Pipeline
    _tables: dict[str, Columns] = field(repr=False)
    _samples: LabelSamples = field(repr=False)

    @property
    def predictions(self) -> "pd.DataFrame":
        """id, label, confidence, given, runner_up and accepted, for every node."""
        return self._frame("predictions")

    @property
    def probabilities(self) -> "pd.DataFrame":
        """id, and a column for each class."""
        return self._frame("probabilities")

    @property
    def suspects(self) -> "pd.DataFrame":
        """id, given, suggested and score, for the given labels that are probably wrong; the worst first."""
        return self._frame("suspects")

    @property
    def to_label(self) -> "pd.DataFrame":
        """id, text and an empty label, for the nodes to label next; the best first."""
        return self._frame("to-label")

    def write(self, out: Path, page: Callable[[LabelSummary, LabelSamples], str]) -> None:
        """Fill a new folder, whole or not at all. `page` renders the report."""
        files = {f"{name}.csv": columns_as_csv(columns) for name, columns in self._tables.items()}
        files["report.html"] = page(self.summary, self._samples)
        files[SUMMARY_FILE] = json.dumps(self.summary.model_dump(), indent=1)
        with new_folder(out) as folder:
            self.pipeline.save(folder)
            for name, text in files.items():
                (folder / name).write_text(text, encoding="utf-8", newline="")

    def _frame(self, name: str) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self._tables[name])


def label_graph(
    graph: TextGraph, tables: Sequence[Any], classes: Any, precision: float, suggest: int, options: Mapping[str, Any]
) -> Labelling:
    """`tables` are tables of labels, and `options` are `Pipeline`'s."""
    if not (isinstance(precision, int | float) and 0 < precision < 1):
        raise TagpipeError(f"The precision must be between 0 and 1, such as 0.95, not {precision!r}.")
    if not (isinstance(suggest, int | np.integer) and suggest >= 0):
        raise TagpipeError(f"The number of nodes to suggest must be 0 or more, not {suggest!r}.")
    with recorded_warnings() as warnings:
        graph, suggested = with_labels(graph, tables, classes)
        # Without links there is nothing to pre-train on.
        pipeline = Pipeline(method=DEFAULT_METHOD if graph.edges.size else "raw", head="ensemble", **options)
        labels = all_labels(graph, of_any_kind=True)
        assert labels is not None
        head = pipeline.fit(graph, replace(labels, sample=np.setdiff1d(labels.train, suggested))).head_
        assert isinstance(head, Ensemble)
        prediction = with_given_labels(pipeline.prediction(), head, precision)
        if unusable := [label for label in graph.classes if label not in prediction.classes]:
            log.warning(
                "No node can get the class %s, which has no label and no name that the model can read. Label a node "
                "with it, or describe it.",
                " or ".join(map(repr, unusable[:5])),
            )
    assert prediction.confidences is not None
    if (accepted := prediction.accepted & ~prediction.given).any():
        head.acceptance = Acceptance(float(prediction.confidences[accepted].min()))
    readable = np.array([bool(text.strip()) for text in graph.texts]) if graph.texts else True
    to_label = next_to_label(
        head.evidence(pipeline.embeddings_).compact,
        prediction.probabilities,
        head.labelled,
        np.flatnonzero(~prediction.given & readable),
        suggest,
        multi_label=head.multi_label,
        seed=pipeline.seed,
    )
    suspects = find_suspects(head, pipeline.embeddings_)
    warnings = list(dict.fromkeys([*graph.warnings, *warnings]))
    facts = {"suggested": len(suggested), "suspects": len(suspects.nodes), "precision": precision, "warnings": warnings}
    summary = summary_of(pipeline, head, prediction, **facts)
    commonest = np.max([each.given for each in summary.per_class]) / max(1, summary.labelled)
    if summary.accuracy and summary.sample == "random" and not head.multi_label and summary.accuracy.mean <= commonest:
        log.warning("%s", NO_BETTER)
        summary = summary.updated(warnings=[*summary.warnings, NO_BETTER])
    samples = samples_of(pipeline, head, prediction, to_label, suspects)
    return Labelling(summary, pipeline, _tables(graph, prediction, to_label, suspects), samples)


def _tables(graph: TextGraph, prediction: Prediction, to_label: np.ndarray, suspects: Suspects) -> dict[str, Columns]:
    predictions = prediction.columns(COLUMNS[:-1])  # the probabilities have a table of their own
    ids = predictions["id"]
    by_class = dict(zip(prediction.classes, prediction.probabilities.T, strict=True))
    to_read = [graph.texts[node][:MAX_CHARACTERS] if graph.texts else "" for node in to_label]
    return {
        "predictions": predictions,
        "probabilities": {"node id" if "id" in by_class else "id": ids} | by_class,
        "suspects": {
            "id": [ids[node] for node in suspects.nodes],
            "given": [predictions["label"][node] for node in suspects.nodes],
            "suggested": joined_labels(suspects.suggested, prediction.classes),
            "score": suspects.scores,
        },
        "to-label": dict(zip(TO_LABEL_HEADER, ([ids[n] for n in to_label], to_read, [""] * len(to_read)), strict=True)),
    }
