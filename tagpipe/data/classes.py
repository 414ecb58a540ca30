"""A graph's classes: the table that describes them, their texts, and the same graph with other labels or classes."""

import difflib
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tagpipe.data.graph import TextGraph
from tagpipe.data.labels import encode_labels, may_be_missing, spelling_key, without_missing
from tagpipe.data.readers.formats import open_table
from tagpipe.data.readers.node_columns import LABEL_NAMES
from tagpipe.data.readers.rows import Table, as_name
from tagpipe.runtime.arrays import UNLABELLED
from tagpipe.runtime.errors import TagpipeError, log
from tagpipe.runtime.spreadsheets import unprotected

NONE = "none"  # the class of the nodes that fit no other
_NAMES = (*LABEL_NAMES, "name")


class ClassRow(NamedTuple):
    label: str
    description: str = ""
    replaces: tuple[str, ...] = ()  # the former names of the classes that it renames or merges


def read_classes(source: Any, encoding: str | None = None) -> dict[str, str]:
    """Return each class's description, which may be empty."""
    return {row.label: row.description for row in read_class_rows(source, encoding)}


def class_names(source: Any, encoding: str | None = None) -> list[str]:
    """Return every name that a table of classes knows, with the former ones."""
    return [name for row in read_class_rows(source, encoding) for name in (row.label, *row.replaces)]


def read_class_rows(source: Any, encoding: str | None = None) -> list[ClassRow]:
    """Read the classes from a table, a mapping from label to description, a list of labels, or None."""
    if source is None or (isinstance(source, list | tuple) and all(isinstance(each, str) for each in source)):
        source = dict.fromkeys(source or (), "")
    if isinstance(source, Mapping):
        table = Table("The classes", ["label", "description"], enumerate(source.items(), 1), "item")
    else:
        table = open_table(source, [*_NAMES, "description", "replaces"], encoding)
    columns = [table.column(None, names) for names in (_NAMES, ["description"], ["replaces"])]
    if columns[0] is None:
        raise TagpipeError(f"{table.name} has no `label` column. Its first row should be: label,description")
    rows, seen = [], set[str]()
    for number, row in table.rows:
        label, description, replaces = ("" if at is None else unprotected(as_name(row[at])) for at in columns)
        if not label:
            raise TagpipeError(f"{table.place(number)}: the label is empty. Give each class one row.")
        # A former name may hold a semicolon itself, so the whole cell is one too.
        former = tuple(dict.fromkeys(filter(None, map(str.strip, [replaces, *replaces.split(";")]))))
        names = {spelling_key(name): name for name in (*former, label)}
        if twice := [name for key, name in names.items() if key in seen]:
            raise TagpipeError(
                f"{table.place(number)}: the class {twice[-1]!r} is listed twice. Give each class one row, and none to "
                "a class that another replaces."
            )
        seen |= names.keys()
        rows.append(ClassRow(label, description, former))
    return rows


def class_texts(graph: TextGraph) -> list[str]:
    """Each class's description, or else its label as words. A label that says nothing, such as `c1`, is empty."""
    descriptions = read_classes(graph.class_table, graph.reading.encoding)
    spelled = [" ".join(label.replace("_", " ").replace("::", " ").split()) for label in graph.classes]
    spelled = ["" if spelling_key(label) == NONE else label for label in spelled]
    # Labels that differ only in numbers and lone Latin letters, as `class 1` and `class B` do, are codes.
    stems = [re.findall(r"[^\W\d]{2,}|[^\W\da-z]", label.casefold()) for label in spelled if label]
    numbered = len(stems) > 1 and all(stem == stems[0] for stem in stems)
    return [
        descriptions.get(label) or (text if not numbered and any(map(str.isalpha, text)) else "")
        for label, text in zip(graph.classes, spelled, strict=True)
    ]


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
