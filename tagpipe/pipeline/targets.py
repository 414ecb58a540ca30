"""From the labels that a user has, in the graph or as `y`, to the `Labels` that a head is handed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from tagpipe.data.classes import without_missing_labels
from tagpipe.data.graph import TextGraph
from tagpipe.data.labels import labels_from_cells, missing_words
from tagpipe.data.readers.rows import as_name
from tagpipe.heads.base import Labels
from tagpipe.pipeline.extension import Extension
from tagpipe.runtime.arrays import UNLABELLED
from tagpipe.runtime.errors import TagpipeError

if TYPE_CHECKING:
    import pandas as pd


def labelled(graph: TextGraph, y: Any, extension: Extension) -> tuple[TextGraph, Labels | None, dict[str, Any]]:
    """Return the graph with the classes that the head will know, its labels, and each label of `y` by its text."""
    if isinstance(y, Labels):
        return graph, y, {}
    graph, values = (graph, {}) if y is None else _relabelled(graph, y)
    graph = extension.with_classes(graph)
    if values and all(isinstance(values.get(name), Real) for name in graph.classes):
        graph = _with_classes_in_order(graph, sorted(graph.classes, key=values.__getitem__))
    return graph, extension.labels_of(graph), values


def _relabelled(graph: TextGraph, y: Any) -> tuple[TextGraph, dict[str, Any]]:
    import pandas as pd

    if isinstance(y, pd.Series) and _is_by_id(y, graph):
        if y.index.has_duplicates:
            raise TagpipeError(f"The index of y has {y.index[y.index.duplicated()][0]!r} twice. Keep one of the rows.")
        y = dict(zip(map(as_name, y.index), y.tolist(), strict=True))
    if isinstance(y, Mapping):
        if strangers := [node for node in y if node not in graph.positions]:
            raise TagpipeError(
                f"y names {strangers[0]!r}, which is no node. Ids are strings, such as {graph.ids[0]!r}. Labels in the "
                "nodes' order go in a list or an array."
            )
        y = [y.get(node) for node in graph.ids]
    given = y.tolist() if hasattr(y, "tolist") else y
    is_flat = isinstance(given, Sequence) and not isinstance(given, str) and all(map(pd.api.types.is_scalar, given))
    if not is_flat or len(given) != len(graph):
        raise TagpipeError(f"y must have one label for each of the {len(graph)} nodes. Use None for no label.")
    cells = ["" if pd.isna(each) else str(each) for each in given]
    # -1 is scikit-learn's mark of an unlabelled node, and needs no warning.
    marks = missing_words(([cell] for cell in cells if cell), graph.classes) & {"-1", "-1.0"}
    classes, codes, _ = labels_from_cells(["" if cell in marks else cell for cell in cells], multi_label=False)
    graph = without_missing_labels(replace(graph, y=codes, classes=classes, label_sets=None), graph.classes)
    value_of = dict(zip(cells, given, strict=True))
    return graph, {name: value_of.get(name, name) for name in graph.classes}


def _is_by_id(y: "pd.Series", graph: TextGraph) -> bool:
    """A Series' index holds ids, unless it only numbers the rows, or is that of the frame which the nodes came in."""
    index = list(map(as_name, y.index))
    if len(index) != len(graph):
        return True
    if index == list(graph.columns.get(str(y.index.name or "index"), ())):
        return False
    if y.index.name is not None or y.index.dtype.kind not in "iu":
        return True
    return index != list(map(str, range(len(graph)))) and set(index) == graph.positions.keys()


def _with_classes_in_order(graph: TextGraph, classes: list[str]) -> TextGraph:
    codes = np.array([*map(classes.index, graph.classes), UNLABELLED])  # the last serves the unlabelled nodes
    return replace(graph, y=codes[graph.y], classes=classes)
