"""The user's tables of labels, matched to a graph's nodes."""

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from tagpipe.config.reading import Reading
from tagpipe.data.build import find_node
from tagpipe.data.classes import read_classes
from tagpipe.data.graph import TextGraph
from tagpipe.data.labels import parse_labels
from tagpipe.data.readers.formats import open_table
from tagpipe.data.readers.layouts import apply_layout
from tagpipe.data.readers.networks import as_tables
from tagpipe.data.readers.node_columns import (
    ID_NAMES,
    LABEL_NAMES,
    TEXT_NAMES,
    TEXT_PARTS,
    as_prose,
    choose_labels,
    flag_names,
    holds_flags,
    text_columns,
    with_flags,
)
from tagpipe.data.readers.rows import Table, as_name, header_key, is_saved_index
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
_COLUMN_OPTIONS = ("id_column", "label_column", "text_column")
_NUMBER = re.compile(r"-?\d+")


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
    table, reading = _open(source, graph)
    header, records = [header_key(name) for name in table.header], list(table.rows)
    columns = [[row[at] for _, row in records] for at in range(len(header))]
    id_at = table.column(reading.id_column, ID_NAMES)
    text_at = [at for at in text_columns(table, reading.text_column) if graph.texts and at != id_at]
    label_at, cells = choose_labels(table, columns, reading, required=True)
    others = [at for at, name in enumerate(table.header) if at not in (id_at, *text_at) and not is_saved_index(name)]
    if cells is None and len(others) > 1 and all(holds_flags(columns[at]) for at in others):
        flagged = with_flags(replace(table, rows=iter(records)), [table.header[at] for at in others], "label")
        cells = [as_name(row[-1]) for _, row in flagged.rows]
    text_at = [at for at in text_at if at != label_at]
    ids = [""] * len(records) if id_at is None else list(map(as_name, columns[id_at]))
    is_numbered = id_at is None or (table.header[id_at] == table.tool_number and all(map(_NUMBER.fullmatch, ids)))
    if cells is None or (is_numbered and not text_at and records):
        shown = ", ".join(repr(name[:40]) for name in table.header)
        note = f" Its {table.tool_number!r} is the tool's own number for a row." if cells and table.tool_number else ""
        raise TagpipeError(f"{table.name} needs the columns `id` and `label`. Its first row has: {shown}.{note}")

    multi_label, node_texts = reading.multi_label, NodeTexts(graph)
    named = [find_node(cell if cell in graph.positions else unprotected(cell), graph.positions) for cell in ids]
    by_text = is_numbered or (bool(text_at) and set(named) == {None})
    found: dict[int, LabelRow] = {}
    claims = []
    for (number, row), cell, own, labels in zip(records, ids, named, parse_labels(cells, multi_label), strict=True):
        place = table.place(number)
        text = "\n".join(filter(None, (as_prose(row[at], table.header[at]).strip() for at in text_at)))
        nodes = [] if own is None else [own]
        claims += [(place, node, text, bool(labels)) for node in nodes if text]
        if by_text:
            nodes = node_texts.nodes_with(text, place, own) if labels else []
        elif labels and own is None:
            remedy = "If the ids are another tool's row numbers, remove that column. " if text_at else ""
            raise TagpipeError(
                f"{place}: {cell!r} is not the id of a node of {graph.name}. Correct or remove the row. {remedy}"
                "A spreadsheet may have changed the id, as it changes 007 to 7."
            )
        for node in nodes:
            earlier = found[node].labels if node in found else ()
            if not multi_label and labels and earlier and earlier != labels:
                raise TagpipeError(
                    f"{place}: {graph.ids[node]!r} is labelled {labels[0]!r} here and {earlier[0]!r} above. "
                    "Keep one, or add --multi-label."
                )
            if labels or node not in found:
                merged = tuple(sorted({*earlier, *labels}))
                found[node] = LabelRow(node, merged, dict(zip(header, map(_as_cell, row), strict=True)))
    # Numbers that name just the nodes of these texts are ids after all, unless they count the rows from 1.
    is_counted = ids == [str(number + 1) for number in range(len(ids))]
    if not by_text or (not is_counted and set(found) == {node for _, node, _, is_labelled in claims if is_labelled}):
        is_text = bool(reading.text_column) or table.column(None, TEXT_NAMES) is not None
        node_texts.check(claims, is_text)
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


def _open(source: Any, graph: TextGraph) -> tuple[Table, Reading]:
    """Return the table and its columns, which are those of the node table where it has them."""
    used = graph.reading.updated(**{key: value for key, value in graph.read_from.items() if key in _COLUMN_OPTIONS})
    id_column = used.id_column
    label_column = None if header_key(used.label_column or "") == "label" else used.label_column
    if isinstance(source, Mapping):
        source = Table("The labels", ["id", "label"], enumerate(source.items(), 1), "item")
    elif isinstance(source, str | Path) and Path(source).is_file() and (tables := as_tables(Path(source), None)):
        source = tables[0]
    needed = [*LABEL_NAMES, *(label_column or "label").split(",")]
    known = [*needed, *ID_NAMES, *TEXT_NAMES, *TEXT_PARTS, id_column or "id", *used.text_column]
    table, implied = apply_layout(open_table(source, known, needed=needed), label_column)
    keys = set(map(header_key, table.header))
    reserved = {key for header in _OWN_HEADERS if header <= keys for key in header}

    def present(*names: str | None) -> list[str]:
        return [name for name in names if name and table.has(name) and header_key(name) not in reserved]

    if (flags := flag_names(table, label_column)) and present(*flags):
        table = with_flags(table, flags, str(label_column))
    tags = None if keys.intersection(LABEL_NAMES) else "Manual Tags"  # Zotero's
    id_column = next(iter(present(id_column)), None)
    reading = Reading(
        id_column=implied.id_column if id_column in (None, table.tool_number) else id_column,
        label_column=implied.label_column or next(iter(present(label_column, tags)), None),
        text_column=tuple(present(*used.text_column)) or implied.text_column,
        multi_label=graph.label_sets is not None,
    )
    return table.with_fields([reading.id_column, reading.label_column, *reading.text_column]), reading


def warn_of_unlisted(used: Collection[str], descriptions: Mapping[str, str]) -> None:
    if descriptions and (unlisted := [label for label in used if label not in descriptions]):
        close = difflib.get_close_matches(unlisted[0], descriptions, n=1)
        log.warning(
            "%d label(s) are not in the table of classes, and become classes of their own: %s.%s",
            len(unlisted),
            ", ".join(map(repr, unlisted[:5])),
            f" Is {unlisted[0]!r} a misspelling of {close[0]!r}?" if close else "",
        )
