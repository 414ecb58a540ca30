"""CSV files that a spreadsheet opens as text."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from tagpipe.runtime.text import printable

# `-7` and `@name` are left alone: they compute nothing, and they are common ids.
_FORMULA = re.compile(r"\s*(=|[-+@].*[-+*/^&|!(=])", re.DOTALL)


def csv_text(rows: Iterable[Sequence[Any]]) -> str:
    """A cell that a spreadsheet would run as a formula gets a leading apostrophe, and control characters are
    spelled out."""
    out = io.StringIO()
    csv.writer(out).writerows(
        [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in map(printable, row)]
        for row in rows
    )
    return out.getvalue()


def columns_as_csv(columns: Mapping[str, Any]) -> str:
    """Arrays of numbers are written to four places, and boolean ones as `true` and `false`."""

    def cells(column: Any) -> Any:
        if not isinstance(column, np.ndarray):
            return column
        return (str(value).lower() if column.dtype == bool else f"{value:.4f}" for value in column.tolist())

    return csv_text(chain([list(columns)], zip(*map(cells, columns.values()), strict=True)))


def unprotected(cell: str) -> str:
    """A cell without the apostrophe that `csv_text` gave it.

    >>> unprotected("'-aB-3"), unprotected("'tis")
    ('-aB-3', "'tis")
    """
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell
