"""Adds the user's tables of labels and of classes to a graph."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from tagpipe.data.classes import read_classes
from tagpipe.data.graph import TextGraph
from tagpipe.data.labels import single_labels, split_labels
from tagpipe.data.readers.formats import open_table
from tagpipe.data.readers.rows import Table, as_name, header_key
from tagpipe.data.readers.tables import ID_NAMES, LABEL_NAMES
from tagpipe.runtime.arrays import UNLABELLED
from tagpipe.runtime.errors import TagpipeError, log
from tagpipe.runtime.spreadsheets import unprotected

TO_LABEL_HEADER = ("id", "text", "label")


def with_labels(graph: TextGraph, tables: Sequence[Any] = (), classes: Any = None) -> tuple[TextGraph, np.ndarray]:
    """The graph with every label and every class, and the nodes whose label is from a to-label.csv.

    Each of `tables` wins over the graph's own labels and over the tables before it.
    """
    multi_label = graph.label_sets is not None
    descriptions = read_classes(graph.class_table if classes is None else classes)
    if classes is None and isinstance(graph.class_table, Path):
        log.info("The %d classes of %s are used.", len(descriptions), graph.class_table)
    sets, suggested = _own_labels(graph), np.zeros(len(graph), bool)
    only_named = {*graph.classes} - {label for labels in sets for label in labels}
    for source in tables:
        table = _open(source, graph)
        from_suggestions = [header_key(name) for name in table.header[:3]] == list(TO_LABEL_HEADER)
        for node, labels in _read_labels(table, graph, multi_label).items():
            suggested[node] |= from_suggestions and not sets[node]
            sets[node] = labels
    used = sorted({label for labels in sets for label in labels})
    if set(used) - set(graph.classes):
        single_labels(used)  # for its warnings of doubtful spellings
    _warn_of_unlisted(used, descriptions)
    names = sorted({*only_named, *used, *descriptions})  # a class whose labels were all corrected is gone
    if len(names) < 2:
        raise TagpipeError(
            f"Labelling needs at least two classes, and {graph.name} has {len(names)}. Name them in a table with "
            "--classes, or give labels with --labels or --label-column."
        )
    code = {label: index for index, label in enumerate(names)}
    y, members = np.full(len(graph), UNLABELLED), None
    if multi_label:
        columns = np.array([code[label] for labels in sets for label in sorted(labels)], np.int32)
        members = sp.csr_array(
            (np.ones(len(columns), bool), columns, np.cumsum([0, *map(len, sets)])), (len(graph), len(names))
        )
    else:
        y = np.array([code[labels[0]] if labels else UNLABELLED for labels in sets], np.int64)
    return replace(graph, classes=names, y=y, label_sets=members, class_table=descriptions), np.flatnonzero(suggested)


def _open(source: Any, graph: TextGraph) -> Table:
    if isinstance(source, Mapping):
        return Table("The labels", ["id", "label"], enumerate(source.items(), 1), "item")
    own = [graph.read_from.get(key) for key in ("id_column", "label_column")]
    return open_table(source, [*ID_NAMES, *LABEL_NAMES, *filter(None, own)])


def _own_labels(graph: TextGraph) -> list[list[str]]:
    if graph.label_sets is None:
        return [[] if code == UNLABELLED else [graph.classes[code]] for code in graph.y]
    rows = np.split(graph.label_sets.indices, graph.label_sets.indptr[1:-1])
    return [[graph.classes[code] for code in codes] for codes in rows]


def _read_labels(table: Table, graph: TextGraph, multi_label: bool) -> dict[int, list[str]]:
    found: dict[int, list[str]] = {}
    for number, node, cell in _filled_rows(table, graph):
        labels, earlier = split_labels(cell) if multi_label else [cell], found.get(node, [])
        if not multi_label and earlier and earlier != labels:
            raise TagpipeError(
                f"{table.place(number)}: {graph.ids[node]!r} is labelled {cell!r} here and {earlier[0]!r} above. "
                "Keep one, or add --multi-label."
            )
        if labels:
            found[node] = list(dict.fromkeys(earlier + labels))
    if not found:
        log.warning("%s has no labels: its label column is empty.", table.name)
    return found


def _filled_rows(table: Table, graph: TextGraph) -> Iterator[tuple[int, int, str]]:
    """The row number, the node and the label cell of each row whose label is filled in."""
    id_at, label_at = (
        table.column(None, [*filter(None, [graph.read_from.get(key)]), *usual])
        for key, usual in (("id_column", ID_NAMES), ("label_column", LABEL_NAMES))
    )
    if id_at is None or label_at is None:
        shown = ", ".join(repr(name[:40]) for name in table.header)
        raise TagpipeError(f"{table.name} needs the columns `id` and `label`. Its first row has: {shown}.")
    position = graph.positions
    for number, row in table.rows:
        node, cell = as_name(row[id_at]), unprotected(as_name(row[label_at]))
        node = node if node in position else unprotected(node)
        if cell and node not in position:
            raise TagpipeError(
                f"{table.place(number)}: {node!r} is not the id of a node of {graph.name}. Correct or remove the row. "
                "A spreadsheet may have changed the id, as it changes 007 to 7."
            )
        if cell:
            yield number, position[node], cell


def _warn_of_unlisted(used: Sequence[str], descriptions: Mapping[str, str]) -> None:
    if descriptions and (unlisted := [label for label in used if label not in descriptions]):
        close = difflib.get_close_matches(unlisted[0], descriptions, n=1)
        log.warning(
            "%d label(s) are not in the table of classes, and become classes of their own: %s.%s",
            len(unlisted),
            ", ".join(map(repr, unlisted[:5])),
            f" Is {unlisted[0]!r} a misspelling of {close[0]!r}?" if close else "",
        )
