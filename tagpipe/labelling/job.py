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
from tagpipe.labelling.answers import Answers
from tagpipe.labelling.describing import samples_of, summary_of
from tagpipe.labelling.summary import SUMMARY_FILE, LabelSamples, LabelSummary
from tagpipe.pipeline.estimator import Pipeline
from tagpipe.pipeline.predict import columns_as_csv
from tagpipe.pipeline.saved import save_state
from tagpipe.runtime.errors import TagpipeError, log, recorded_warnings
from tagpipe.runtime.files import new_folder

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
        encoded, name, settings, labels = pipeline._prepare(graph)
        assert labels is not None
        pipeline._fit_encoded(encoded, name, settings, replace(labels, suggested=suggested))
        head, tfidf = pipeline.kept_.head, encoded.features.tfidf
        assert isinstance(head, Ensemble)
        answers = Answers.of(graph, head, pipeline.kept_.nodes, precision)
        if unusable := [label for label in graph.classes if label not in answers.classes]:
            log.warning(
                "No node can get the class %s, which has no label and no name that the model can read. Label a node "
                "with it, or describe it.",
                " or ".join(map(repr, unusable[:5])),
            )
    if (accepted := answers.accepted & ~answers.given).any():
        head.accepted_from = float(answers.confidences[accepted].min())
    to_label = answers.suggestions(suggest, pipeline.seed)
    summary = summary_of(
        answers,
        tfidf.words if tfidf else (),
        model=encoded.features.model.label,
        suggested=len(suggested),
        precision=precision,
        warnings=list(dict.fromkeys([*graph.warnings, *warnings])),
    )
    commonest = np.max([each.given for each in summary.per_class]) / max(1, summary.labelled)
    if summary.accuracy and summary.sample == "random" and not head.multi_label and summary.accuracy.mean <= commonest:
        log.warning("%s", NO_BETTER)
        summary = summary.updated(warnings=[*summary.warnings, NO_BETTER])
    return Labelling(summary, pipeline, _tables(answers, to_label), samples_of(answers, to_label))


def _tables(answers: Answers, to_label: np.ndarray) -> dict[str, Columns]:
    ids, texts, (suspects, suggested, scores) = list(answers.graph.ids), answers.graph.texts, answers.suspects()
    by_class = dict(zip(answers.classes, answers.probabilities.T, strict=True))
    to_read = [texts[node][:MAX_CHARACTERS] if texts else "" for node in to_label]
    return {
        "predictions": {
            "id": ids,
            "label": answers.labels,
            "confidence": answers.confidences,
            "given": answers.given,
            "runner_up": answers.runners_up,
            "accepted": answers.accepted,
        },
        "probabilities": {"node id" if "id" in by_class else "id": ids} | by_class,
        "suspects": {
            "id": [ids[node] for node in suspects],
            "given": [answers.labels[node] for node in suspects],
            "suggested": suggested,
            "score": scores,
        },
        "to-label": dict(zip(TO_LABEL_HEADER, ([ids[n] for n in to_label], to_read, [""] * len(to_read)), strict=True)),
    }


def write_run(labelling: Labelling, out: Path, page: Callable[[LabelSummary, LabelSamples], str]) -> None:
    """Fill a new folder, whole or not at all. `page` renders the report."""
    files = {f"{name}.csv": columns_as_csv(columns) for name, columns in labelling._tables.items()}
    files["report.html"] = page(labelling.summary, labelling._samples)
    files[SUMMARY_FILE] = json.dumps(labelling.summary.model_dump(), indent=1)
    with new_folder(out) as folder:
        for name, text in files.items():
            (folder / name).write_text(text, encoding="utf-8", newline="")
        save_state(labelling.pipeline.state_, folder)
