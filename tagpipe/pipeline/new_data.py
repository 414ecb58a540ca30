"""Reading a graph for a fitted pipeline, by the columns that it was trained on."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tagpipe.config.reading import Reading
from tagpipe.data.build import MissingColumnError, UnknownNodeError
from tagpipe.data.graph import TextGraph
from tagpipe.data.sources import load_graph
from tagpipe.pipeline.training_graph import TrainingGraph
from tagpipe.runtime.errors import TagpipeError, log

COLUMNS = ("id_column", "text_column", "neighbours_column", "source_column", "target_column")


def read_like(
    training: TrainingGraph | None,
    source: Any,
    asked: Mapping[str, Any] | None = None,
    edges: Any = None,
    named: Mapping[str, Any] | None = None,
) -> TextGraph:
    """`asked` are the user's reading options. `named` are the columns that flags named when the run was trained."""
    if isinstance(source, TextGraph) and not asked and edges is None:
        return source
    asked, read = dict(asked or {}), training.read_from if training else {}
    trained = {key: value for key, value in {**(named or {}), **read}.items() if key in COLUMNS and value}
    texts, wanted = list(trained.get("text_column", ())), list(Reading.parse(asked, "option").text_column)
    if texts and wanted and texts != wanted:
        log.warning("The run was trained on the text of %s. Other text will be labelled worse.", ", ".join(texts))

    def load(columns: Mapping[str, Any]) -> TextGraph:
        try:
            return load_graph(
                source, Reading.parse({**columns, **asked}, "option"), edges, training.ids if training else ()
            )
        except UnknownNodeError as error:
            if training:
                raise
            raise TagpipeError(
                f"{error} This run keeps no graph: if new nodes link to the old ones, give the old and the new rows "
                "together, or train again."
            ) from error

    if not (isinstance(source, str | Path) or hasattr(source, "columns") or hasattr(source, "column_names")):
        return load({})
    try:
        return load(trained)
    except MissingColumnError as error:
        absent = error
    try:  # the columns of ids and links cannot be mistaken for others, so their usual names will do
        return load({key: trained[key] for key in trained.keys() & {"text_column"}})
    except MissingColumnError:
        if wanted:
            raise
    graph = load({})
    if training and len(graph.read_from.get("text_column", ())) < len(texts):
        raise TagpipeError(
            f"The run was trained on the text of {', '.join(texts)}, and would label other text worse. {absent} Rename "
            "the columns back, or name their stand-ins with --text-column."
        ) from absent
    log.warning("The run's own columns do not fit this graph, so it is read by the usual names. %s", absent)
    return graph
