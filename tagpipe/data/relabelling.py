"""A graph's own labels, and the same graph with other labels or with its table's classes."""

import difflib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tagpipe.data.classes import class_names, read_classes
from tagpipe.data.graph import TextGraph
from tagpipe.data.labels import encode_labels, may_be_missing, without_missing
from tagpipe.runtime.arrays import UNLABELLED
from tagpipe.runtime.errors import log


def own_labels(graph: TextGraph) -> list[tuple[str, ...]]:
    """Return each node's labels from the node table."""
    if graph.label_sets is None:
        return [() if code == UNLABELLED else (graph.classes[code],) for code in graph.y]
    rows = np.split(graph.label_sets.indices, graph.label_sets.indptr[1:-1])
    return [tuple(graph.classes[code] for code in codes) for codes in rows]


def without_missing_labels(graph: TextGraph, classes: Collection[str] = ()) -> TextGraph:
    """Return the graph without labels such as `NA`, unless its table of classes or `classes` lists them."""
    if not any(map(may_be_missing, graph.classes)):
        return graph
    sets = without_missing(own_labels(graph), [*classes, *class_names(graph.class_table, graph.reading.encoding)])
    names, y, members = encode_labels(sets, graph.label_sets is not None)
    return replace(graph, classes=names, y=y, label_sets=members)


def with_labels(graph: TextGraph) -> TextGraph:
    """Return the graph with the classes of its table of classes too, which may have no label."""
    descriptions = read_classes(graph.class_table, graph.reading.encoding)
    if isinstance(graph.class_table, Path):
        log.info("The %d classes of %s are used.", len(descriptions), graph.class_table)
    warn_of_unlisted(graph.classes, descriptions)
    return relabelled(graph, own_labels(graph), dict.fromkeys(graph.classes, "") | descriptions)


def relabelled(graph: TextGraph, sets: Sequence[Sequence[str]], descriptions: Mapping[str, str]) -> TextGraph:
    """Return the graph with these labels for its nodes. Its classes are those that are used or described."""
    names, y, members = encode_labels(sets, graph.label_sets is not None, descriptions)
    return replace(graph, classes=names, y=y, label_sets=members, class_table=dict(descriptions))


def warn_of_unlisted(used: Collection[str], descriptions: Mapping[str, str]) -> None:
    if descriptions and (unlisted := [label for label in used if label not in descriptions]):
        close = difflib.get_close_matches(unlisted[0], descriptions, n=1)
        log.warning(
            "%d label(s) are not among the classes, and become classes of their own: %s.%s",
            len(unlisted),
            ", ".join(map(repr, unlisted[:5])),
            f" Is {unlisted[0]!r} a misspelling of {close[0]!r}?" if close else "",
        )
