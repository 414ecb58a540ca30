"""A table of classes, and the text that stands for each class when its name is used as evidence."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from tagpipe.data.graph import TextGraph
from tagpipe.data.labels import spelling_key
from tagpipe.data.readers.formats import open_table
from tagpipe.data.readers.rows import Table, as_name
from tagpipe.data.readers.tables import LABEL_NAMES
from tagpipe.runtime.errors import TagpipeError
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
    """`source` is a table, a mapping from label to description, a list of labels, or None."""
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
