"""Reading a graph for a fitted pipeline, by the columns that it was trained on."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tagpipe.config.reading import Reading
from tagpipe.data.build import MissingColumnError, UnknownNodeError
from tagpipe.data.graph import TextGraph
from tagpipe.data.sources import load_graph
from tagpipe.runtime.errors import TagpipeError, log

COLUMNS = ("id_column", "text_column", "neighbours_column", "source_column", "target_column")


def read_like(training: TextGraph, source: Any, asked: Mapping[str, Any] | None = None, edges: Any = None) -> TextGraph:
    """Read `source` as the training graph was read, but for the reading options that the user has `asked` for."""
    if isinstance(source, TextGraph) and not asked and edges is None:
        return source
    asked = dict(asked or {})
    trained = {key: value for key, value in training.read_from.items() if key in COLUMNS and value}
    texts, wanted = list(trained.get("text_column", ())), list(Reading.parse(asked, "option").text_column)
    if texts and wanted and texts != wanted:
        log.warning("The run was trained on the text of %s. Other text will be labelled worse.", ", ".join(texts))

    def load(columns: Mapping[str, Any]) -> TextGraph:
        try:
            return load_graph(source, Reading.parse({**columns, **asked}, "option"), edges, training.ids)
        except UnknownNodeError as error:
            if len(training):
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
    if len(training) and len(graph.read_from.get("text_column", ())) < len(texts):
        raise TagpipeError(
            f"The run was trained on the text of {', '.join(texts)}, and would label other text worse. {absent} Rename "
            "the columns back, or name their stand-ins with --text-column."
        ) from absent
    log.warning("The run's own columns do not fit this graph, so it is read by the usual names. %s", absent)
    return graph
