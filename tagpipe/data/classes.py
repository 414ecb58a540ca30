"""A table of classes, and the text that stands for each class when its name is used as evidence."""

import re
from collections.abc import Mapping
from typing import Any

from tagpipe.data.graph import TextGraph
from tagpipe.data.readers.formats import open_table
from tagpipe.data.readers.rows import Table, as_name
from tagpipe.data.readers.tables import LABEL_NAMES
from tagpipe.runtime.errors import TagpipeError
from tagpipe.runtime.spreadsheets import unprotected

_NAMES = (*LABEL_NAMES, "name")


def read_classes(source: Any) -> dict[str, str]:
    """Each class's description, which may be empty. `source` is a table, a mapping, a list of labels, or None."""
    if source is None or (isinstance(source, list | tuple) and all(isinstance(each, str) for each in source)):
        source = dict.fromkeys(source or (), "")
    if isinstance(source, Mapping):
        table = Table("The classes", ["label", "description"], enumerate(source.items(), 1), "item")
    else:
        table = open_table(source, [*_NAMES, "description"])
    label_at, description_at = table.column(None, _NAMES), table.column(None, ["description"])
    if label_at is None:
        raise TagpipeError(f"{table.name} has no `label` column. Its first row should be: label,description")
    descriptions: dict[str, str] = {}
    for number, row in table.rows:
        label = unprotected(as_name(row[label_at]))
        if not label or label in descriptions:
            fault = f"the class {label!r} is listed twice" if label else "the label is empty"
            raise TagpipeError(f"{table.place(number)}: {fault}. Give each class one row.")
        descriptions[label] = "" if description_at is None else as_name(row[description_at])
    return descriptions


def class_texts(graph: TextGraph) -> list[str]:
    """Each class's description, or else its label as words. A label that says nothing, such as `c1`, is empty."""
    descriptions = read_classes(graph.class_table)
    spelled = [" ".join(label.replace("_", " ").replace("::", " ").split()) for label in graph.classes]
    # Labels that differ only in numbers and lone Latin letters, as `class 1` and `class B` do, are codes.
    stems = [re.findall(r"[^\W\d]{2,}|[^\W\da-z]", label.casefold()) for label in spelled]
    numbered = all(stem == stems[0] for stem in stems)
    return [
        descriptions.get(label) or (text if not numbered and any(map(str.isalpha, text)) else "")
        for label, text in zip(graph.classes, spelled, strict=True)
    ]
