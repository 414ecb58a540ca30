"""What every table format is read into: a header and a stream of numbered rows."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, time
from typing import Any

import numpy as np

from tagpipe.data.build import MissingColumnError
from tagpipe.data.readers import limits
from tagpipe.runtime.errors import TagpipeError, unknown

Rows = Iterator[tuple[int, Sequence[Any]]]
_NEO4J_TYPE = re.compile(
    r"(?<=.):(ID|START_ID|END_ID|LABEL|string|int|long|float|double|boolean|date|datetime)(\[])?([({].*)?$"
    r"|(?<=ID)[({].*"
)


@dataclass(frozen=True)
class Table:
    name: str
    header: list[str]  # empty for a list of edges without one
    rows: Rows  # each as wide as the header, if there is one; can be read once
    unit: str = "line"
    tool: str = ""  # the tool whose export this is, if that is known
    tool_number: str = ""  # the heading of a tool's own numbers for the rows, which need not be the nodes' ids
    edges_refusal: str = ""  # why edges may not name those numbers until the user confirms them
    edge_ids: str | None = None  # the heading of the ids by which the tool's own edges name their ends
    classes: Sequence[str] = ()  # the names of the classes, where the format lists them

    def place(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number}"

    def column(self, named: str | None, usual: Sequence[str]) -> int | None:
        """Return the index of the `named` column, which must exist, or else of the first `usual` one, or None."""
        keys = [header_key(name) for name in self.header]
        for name in [named] if named else usual:
            matches = [index for index, key in enumerate(keys) if key == header_key(name)]
            if len(matches) > 1 and self.header.count(name) == 1 and named:
                return self.header.index(name)
            if len(matches) > 1:
                raise TagpipeError(f"{self.name} has {len(matches)} columns called {name!r}. Rename all but one.")
            if matches:
                return matches[0]
        if named:
            raise MissingColumnError(f"{self.name}: {unknown('column', named, self.header)}")
        return None

    def is_numbered(self, id_at: int | None, ids: Iterable[str]) -> bool:
        """Whether the rows have no ids, or have what may be a tool's own numbers."""
        is_tools = id_at is not None and self.header[id_at] == self.tool_number
        return id_at is None or (is_tools and all(node.removeprefix("-").isdecimal() for node in ids))

    def has(self, name: str) -> bool:
        """Whether the name is a column's, or reaches into one."""
        return not {header_key(name), header_key(name.split(".")[0])}.isdisjoint(map(header_key, self.header))

    def with_fields(self, names: Iterable[str | None]) -> "Table":
        """Add a column for each dotted name, such as `topic.name`, that reaches into a column of objects."""
        keys = [header_key(name) for name in self.header]
        paths = {
            name: (keys.index(header_key(path[0])), path[1:])
            for name in filter(None, names)
            if header_key(name) not in keys and header_key((path := name.split("."))[0]) in keys
        }

        def rows() -> Rows:
            absent, fields = set(paths), dict[str, None]()
            for number, row in self.rows:
                cells = {name: _field(row[index], path) for name, (index, path) in paths.items()}
                if absent := {name for name in absent if cells[name] in (None, [])}:
                    for index, _ in paths.values():
                        fields |= dict.fromkeys(dotted_names(self.header[index], row[index]))
                yield number, [*row, *cells.values()]
            if absent:
                raise MissingColumnError(f"{self.name}: {unknown('field', min(absent), list(fields)[:40])}")

        return replace(self, header=[*self.header, *paths], rows=rows()) if paths else self


def from_records(name: str, records: Callable[[], Iterable[tuple[int, Mapping[Any, Any]]]], unit: str) -> Table:
    """Return a table of records. They may differ in their keys, so `records` is called twice."""
    keys = list(dict.fromkeys(key for _, record in records() for key in record))
    rows = ((number, [record.get(key) for key in keys]) for number, record in records())
    return Table(name, list(map(str, keys)), rows, unit)


def _field(value: Any, path: Sequence[str]) -> Any:
    if isinstance(value, list | np.ndarray) and path:
        return [found for item in value if (found := _field(item, path)) is not None]
    if path:
        return _field(value.get(path[0]), path[1:]) if isinstance(value, dict) else None
    return value.tolist() if isinstance(value, np.ndarray) else value


def dotted_names(name: str, value: Any) -> list[str]:
    """Return the dotted name of each plain value within a nested cell."""
    if isinstance(value, list) and value:
        return dotted_names(name, value[0])
    if isinstance(value, dict) and name.count(".") < limits.NESTING:
        return [inner for key, item in value.items() for inner in dotted_names(f"{name}.{key}", item)]
    return [name]


def find_heading(pattern: str, header: Iterable[str]) -> str | None:
    """Return the first heading that matches a regular expression."""
    return next((heading for heading in header if pattern and re.fullmatch(pattern, heading)), None)


def is_saved_index(name: str) -> bool:
    """Whether this is what pandas or R calls a frame's index, once it has been saved and perhaps read again."""
    return re.fullmatch(r"|Unnamed: 0(\.\d+)*|__index_level_0__|\.\.\.1", name) is not None


def header_key(name: str) -> str:
    """`Node ID`, `node_id` and `nodeId` are one name, and so is Neo4j's `nodeId:ID(Paper)`."""
    return re.sub(r"[\W_]+", "", _NEO4J_TYPE.sub("", name)).casefold() or name.strip()


def as_text(value: Any, depth: int = 0) -> str:
    """Return a cell as the string that a CSV file would hold. A missing value gives "", and 7.0 gives "7"."""
    if isinstance(value, str):
        return value
    if type(value) is int:
        return str(value)
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if isinstance(value, list | tuple | dict):
        if depth >= limits.NESTING:
            raise TagpipeError(f"A cell is nested more than {limits.NESTING} deep. Flatten it.")
        items = value.values() if isinstance(value, dict) else value
        parts = [as_text(item, depth + 1) for item in items]
        return " ".join(parts) if isinstance(value, dict) else json.dumps(parts, ensure_ascii=False)
    return str(value)


def as_name(value: Any) -> str:
    """Return a cell as an id, a label or a split: its text without the surrounding space."""
    return (value if type(value) is str else as_text(value)).strip()
