"""What every table format is read into: a header and a stream of numbered rows."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, time
from typing import Any

import numpy as np

from tagpipe.data.build import MissingColumnError
from tagpipe.data.readers import limits
from tagpipe.runtime.errors import TagpipeError, unknown

Rows = Iterator[tuple[int, Sequence[Any]]]


@dataclass(frozen=True)
class Table:
    name: str
    header: list[str]
    rows: Rows  # each as wide as the header; can be read once
    unit: str = "line"
    header_at: int | None = None  # set if no known name vouches for the header, so that it may be a row of data

    def place(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number}"

    def column(self, named: str | None, usual: Sequence[str]) -> int | None:
        """The column that the user named, which must exist, or else the first of the usual ones that does."""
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


def header_key(name: str) -> str:
    """`Node ID`, `node_id` and `nodeId` are one name."""
    return re.sub(r"[\W_]+", "", name).casefold() or name.strip()


def as_text(value: Any, depth: int = 0) -> str:
    """A cell as the string that a CSV file would hold. Missing is empty, and 7.0 is the 7 that was typed."""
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
    """An id, label or split. Only the space around it is not part of it."""
    return (value if type(value) is str else as_text(value)).strip()
