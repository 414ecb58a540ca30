"""The user's tables of labels, matched to a graph's nodes."""

import difflib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from tagpipe.data.build import find_node
from tagpipe.data.classes import read_classes
from tagpipe.data.graph import TextGraph
from tagpipe.data.labels import parse_labels
from tagpipe.data.readers.formats import open_table
from tagpipe.data.readers.node_columns import ID_NAMES, LABEL_NAMES, TEXT_NAMES, TEXT_PARTS, as_label
from tagpipe.data.readers.rows import Table, as_name, header_key
from tagpipe.data.text_matching import NodeTexts
from tagpipe.runtime.arrays import UNLABELLED
from tagpipe.runtime.errors import TagpipeError, log
from tagpipe.runtime.spreadsheets import unprotected

# In tagpipe's own files these columns keep their meaning, whatever the node table's columns are called.
_OWN_HEADERS = (
    {"id", "text", "label"},
    {"id", "text", "suggested", "confidence", "label"},
    {"id", "given", "suggested", "score", "text", "label"},
    {"id", "label", "source", "time"},
    {"id", "label", "confidence", "given", "runnerup", "accepted"},
)


class LabelRow(NamedTuple):
    node: int  # its position in the graph
    labels: tuple[str, ...]  # empty where the label is blank
    cells: Mapping[str, str]  # by `header_key`


class LabelTable(NamedTuple):
    name: str
    header: Sequence[str]  # the `header_key` of each column
    rows: list[LabelRow]  # one for each node that is named, in the file's order


def read_labels(source: Any, graph: TextGraph) -> LabelTable:
    """Read a table of labels: a path, a data frame, a list of records, or a mapping from id to label.

    A row names its node by id, and its text, if it has one, must be that node's. Without ids, the text names the node.
    """
    table = _open(source, graph)
    header = [header_key(name) for name in table.header]
    id_at, label_at, text_at = _columns(table, graph)
    records = list(table.rows)
    cells = [as_label(row[label_at], table.name, table.header[label_at]) for _, row in records]
    multi_label, node_texts = graph.label_sets is not None, NodeTexts(graph)
    found: dict[int, LabelRow] = {}
    claims = []
    for (number, row), labels in zip(records, parse_labels(cells, multi_label), strict=True):
        place, text = table.place(number), "\n".join(filter(None, (as_name(row[at]) for at in text_at)))
        if id_at is None:
            nodes = node_texts.nodes_with(text, place) if labels else []
        else:
            nodes = _nodes_with_id(as_name(row[id_at]), graph, place, required=bool(labels))
            claims += [(place, node, text, bool(labels)) for node in nodes if text]
        for node in nodes:
            earlier = found[node].labels if node in found else ()
            if not multi_label and labels and earlier and earlier != labels:
                raise TagpipeError(
                    f"{place}: {graph.ids[node]!r} is labelled {labels[0]!r} here and {earlier[0]!r} above. "
                    "Keep one, or add --multi-label."
                )
            if labels or node not in found:
                merged = tuple(dict.fromkeys(earlier + labels))
                found[node] = LabelRow(node, merged, dict(zip(header, map(_as_cell, row), strict=True)))
    node_texts.check(claims)
    return LabelTable(table.name, header, list(found.values()))


def own_labels(graph: TextGraph) -> list[tuple[str, ...]]:
    """Return each node's labels from the node table."""
    if graph.label_sets is None:
        return [() if code == UNLABELLED else (graph.classes[code],) for code in graph.y]
    rows = np.split(graph.label_sets.indices, graph.label_sets.indptr[1:-1])
    return [tuple(graph.classes[code] for code in codes) for codes in rows]


def with_labels(graph: TextGraph) -> TextGraph:
    """Return the graph with the classes of its table of classes too, which may have no label."""
    descriptions = read_classes(graph.class_table)
    if isinstance(graph.class_table, Path):
        log.info("The %d classes of %s are used.", len(descriptions), graph.class_table)
    warn_of_unlisted(graph.classes, descriptions)
    return relabelled(graph, own_labels(graph), dict.fromkeys(graph.classes, "") | descriptions)


def relabelled(graph: TextGraph, sets: Sequence[Sequence[str]], descriptions: Mapping[str, str]) -> TextGraph:
    """Return the graph with these labels for its nodes. Its classes are those that are used or described."""
    names = sorted({label for labels in sets for label in labels} | set(descriptions))
    code = {label: index for index, label in enumerate(names)}
    y, members = np.full(len(graph), UNLABELLED), None
    if graph.label_sets is not None:
        columns = np.array([code[label] for labels in sets for label in sorted(labels)], np.int32)
        members = sp.csr_array(
            (np.ones(len(columns), bool), columns, np.cumsum([0, *map(len, sets)])), (len(graph), len(names))
        )
    else:
        y = np.array([code[labels[0]] if labels else UNLABELLED for labels in sets], np.int64)
    return replace(graph, classes=names, y=y, label_sets=members, class_table=dict(descriptions))


def _as_cell(value: Any) -> str:
    return unprotected(as_name(value))


def _named(graph: TextGraph, key: str, reserved: Collection[str] = ()) -> list[str]:
    """Return the node table's names for its id, label or text columns."""
    names = graph.read_from.get(key) or getattr(graph.reading, key) or ()
    return [name for name in ([names] if isinstance(names, str) else names) if header_key(name) not in reserved]


def _open(source: Any, graph: TextGraph) -> Table:
    if isinstance(source, Mapping):
        return Table("The labels", ["id", "label"], enumerate(source.items(), 1), "item")
    named = [name for key in ("id_column", "label_column", "text_column") for name in _named(graph, key)]
    return open_table(source, [*ID_NAMES, *LABEL_NAMES, *TEXT_NAMES, *named])


def _columns(table: Table, graph: TextGraph) -> tuple[int | None, int, list[int]]:
    """Return the columns of the id, the label and the text."""
    keys = set(map(header_key, table.header))
    reserved = {key for header in _OWN_HEADERS if header <= keys for key in header}
    id_at = table.column(None, [*_named(graph, "id_column", reserved), *ID_NAMES])
    label_at = table.column(None, [*_named(graph, "label_column", reserved), *LABEL_NAMES])
    text_at: list[int] = []
    for names in (_named(graph, "text_column", reserved), TEXT_NAMES, TEXT_PARTS) if graph.texts else ():
        text_at = text_at or [
            at for name in names if (at := table.column(None, [name])) is not None and at not in (id_at, label_at)
        ]
    if label_at is None or (id_at is None and not text_at):
        shown = ", ".join(repr(name[:40]) for name in table.header)
        raise TagpipeError(f"{table.name} needs the columns `id` and `label`. Its first row has: {shown}.")
    return id_at, label_at, text_at


def _nodes_with_id(cell: str, graph: TextGraph, place: str, required: bool) -> list[int]:
    node = find_node(cell if cell in graph.positions else unprotected(cell), graph.positions)
    if node is None and required:
        raise TagpipeError(
            f"{place}: {cell!r} is not the id of a node of {graph.name}. Correct or remove the row. "
            "A spreadsheet may have changed the id, as it changes 007 to 7."
        )
    return [] if node is None else [node]


def warn_of_unlisted(used: Collection[str], descriptions: Mapping[str, str]) -> None:
    if descriptions and (unlisted := [label for label in used if label not in descriptions]):
        close = difflib.get_close_matches(unlisted[0], descriptions, n=1)
        log.warning(
            "%d label(s) are not in the table of classes, and become classes of their own: %s.%s",
            len(unlisted),
            ", ".join(map(repr, unlisted[:5])),
            f" Is {unlisted[0]!r} a misspelling of {close[0]!r}?" if close else "",
        )
