"""Which columns of a node table are the text and the label, and what their cells mean."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tagpipe.config.reading import Reading
from tagpipe.data.cells import as_number, literal_items
from tagpipe.data.readers.rows import Table, as_name, dotted_names, header_key
from tagpipe.runtime.errors import TagpipeError, log

ID_NAMES = ("id", "node_id", "node", "paper_id", "index")
TEXT_NAMES = ("text", "raw_text", "raw_texts")
TEXT_PARTS = ("title", "abstract", "description", "body", "content")
LABEL_NAMES = ("label", "class", "y")
NEIGHBOUR_NAMES = ("neighbours", "neighbors", "neighbour_ids", "neighbor_ids", "neighbour", "neighbor")
OPENALEX_ABSTRACT, OPENALEX_REFERENCES = "abstract_inverted_index", "referenced_works"


def text_columns(table: Table, reading: Reading) -> list[int]:
    def part(name: str, required: bool) -> int | None:
        found = table.column(None, [name, OPENALEX_ABSTRACT]) if name == "abstract" else None
        return table.column(name if required else None, [name]) if found is None else found

    if not reading.text_column and (whole := table.column(None, TEXT_NAMES)) is not None:
        return [whole]
    found = [part(name, bool(reading.text_column)) for name in reading.text_column or TEXT_PARTS]
    return [index for index in found if index is not None]


def words_in_order(cell: Any) -> str:
    """The text of an abstract that OpenAlex stores as each word's positions."""
    if not as_name(cell):
        return ""
    try:
        positions = dict((json.loads(cell) or {}) if isinstance(cell, str) else cell)
        placed = sorted((int(at), word) for word, each in positions.items() if each is not None for at in each)
    except (ValueError, TypeError):
        raise TagpipeError("an inverted index should map each word to its positions. Export it as JSON.") from None
    return " ".join(word for _, word in placed)


def label_candidates(table: Table, reading: Reading) -> list[int]:
    if (named := table.column(reading.label_column, ())) is not None:
        return [named]
    table.column(None, LABEL_NAMES)  # refuses two columns of the first name
    keys = [header_key(name) for name in table.header]
    return [keys.index(name) for name in LABEL_NAMES if name in keys]


def choose_labels(
    table: Table, cells: Sequence[Sequence[Any]], reading: Reading
) -> tuple[int, list[str]] | tuple[None, None]:
    """The first of the usual label columns that holds classes, and its labels. A named column is always read."""
    candidates, passed_over = label_candidates(table, reading), []
    keys = [header_key(name) for name in table.header]
    has_x = "x" in keys and all(as_number(cell or "0") is not None for cell in cells[keys.index("x")])
    chosen: tuple[int, list[str]] | tuple[None, None] = (None, None)
    for index in candidates:
        heading = table.header[index]
        labels = [as_label(cell, table.name, heading) for cell in cells[index]]
        doubt = (
            None if reading.multi_label else _not_classes(labels, has_x and keys[index] == "y", index == candidates[-1])
        )
        if doubt and not reading.label_column:
            passed_over.append(f"{heading!r} holds {doubt}")
            continue
        if doubt:
            log.warning("%s: %r is read as the label, but it seems to hold %s.", table.name, heading, doubt)
        chosen = (index, labels)
        break
    if passed_over:
        outcome = "the graph has no labels" if chosen[0] is None else f"the label is {table.header[chosen[0]]!r}"
        log.warning("%s: %s, so %s. --label-column names a column.", table.name, " and ".join(passed_over), outcome)
    return chosen


def _not_classes(labels: Sequence[str], beside_x: bool, is_last: bool) -> str | None:
    """What these values are, if they are not classes. A few examples, one of each class, are classes."""
    distinct = set(labels) - {""}
    numbers = [as_number(label.replace(",", ".")) for label in distinct]
    if distinct and None not in numbers:
        fractional = any(number % 1 for number in numbers if number)
        if beside_x and (fractional or len(distinct) >= max(4, len(labels) ** 0.5)):
            return "a coordinate, not classes"
        if fractional and len(distinct) > 20:
            return f"measurements ({len(distinct):,} different numbers), not classes"
    if len(labels) >= (10 if is_last else 3) and len(distinct) > 0.8 * len(labels):
        return f"names ({len(distinct):,} for {len(labels):,} nodes), not classes"
    return None


def as_label(cell: Any, table: str, heading: str) -> str:
    """An object stands for its name, and not for its id or its score."""
    if isinstance(cell, list | tuple | np.ndarray) and any(isinstance(item, dict) for item in cell):
        return as_name([as_label(item, table, heading) for item in cell])
    if not isinstance(cell, dict) or not cell:
        return as_name(cell)
    key = next((key for key in ("display_name", "name") if key in cell), next(iter(cell)) if len(cell) == 1 else None)
    if key is None:
        raise TagpipeError(
            f"{table}: the label column {heading!r} holds objects, not classes. Name one of their fields in its place: "
            f"{', '.join(dotted_names(heading, cell)[:12])}."
        )
    return as_label(cell[key], table, f"{heading}.{key}")


def neighbours_in(cell: Any, position: Mapping[str, int]) -> list[str]:
    """The ids in a real list, or in a cell such as `[3, 166]`, `['a' 'b']`, `a;b` or `3 166`."""
    if isinstance(cell, list | tuple | set | np.ndarray):
        return [as_name(item.get("id", item) if isinstance(item, dict) else item) for item in cell]
    text = as_name(cell)
    if text in position:
        return [text]
    if text[:1] + text[-1:] in ("[]", "()", "{}"):
        text = text[1:-1].strip()
    if text.startswith(("'", '"')) and (items := literal_items(f"[{text}]")) is not None:
        return items
    parts = [part.strip() for part in re.split(r"[,;|]", text)]
    return parts if len(parts) > 1 or text in position else text.split()
