"""CSV files that a spreadsheet opens as text. `unprotected` gives back each cell that `csv_text` was given."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from tagpipe.runtime.text import CONTROL, spelled_out

# The places where a formula would begin, in a row whose cells are joined by NUL. `-7` and `@name` are left alone
# unless an operator follows: they compute nothing, and they are common ids.
_FORMULA = re.compile(
    r"""
      \A           (?=[\s"']* (?:= | [-+@] .*      [-+*/^&|!(=]))  # split at semicolons, a whole row is one cell
    | (?<=\0)      (?=[\s"']* (?:= | [-+@] [^\0]*  [-+*/^&|!(=]))
    | (?<=[;\n])   (?=(?:[^\S\n]|["'])* (?:= | [-+@] [^;\n]* [-+*/^&|!(=]))  # and quotation marks hold nothing together
    | (?<=[,\t])   (?=[ "']* =)
    | (?<![^\0;\n,\t]) (?='[\s"']* [-+@=])  # the cell's own apostrophe, which would be taken for ours
    """,
    re.DOTALL | re.VERBOSE,
)
_MAY_CHANGE = re.compile(r"""[=\\]|[-+@].*[-+*/^&|!(=]|'[\s"']*[-+@]""")
_PROTECTED = re.compile(r"""(?:\A|(?<=[;\n,\t]))'(?=[\s"']*[-+@=])""")
_ESCAPE = re.compile(r"\\(x0[0-8b-f]|x1[0-9a-f]|u00(?:5c|7f|[89][0-9a-f])|u202[a-e]|u206[6-9]|ufff[ef])")
# Right-to-left text needs its embeddings and isolates. A backslash is spelled out where it would begin an escape.
_TO_ESCAPE = re.compile(rf"(?![\u202a-\u202c\u2066-\u2069])(?:{CONTROL.pattern})|(?={_ESCAPE.pattern})\\")


def csv_text(rows: Iterable[Sequence[Any]]) -> str:
    """Return the rows as CSV, with control characters spelled out.

    Whatever a spreadsheet would run as a formula gets a leading apostrophe, whether it splits at commas or semicolons.
    """
    out = io.StringIO()
    csv.writer(out).writerows(map(_protected, rows))
    return out.getvalue()


def _protected(row: Sequence[Any]) -> Sequence[Any]:
    whole = "".join(map(str, row))
    if whole.isprintable() and not _MAY_CHANGE.search(whole):  # most rows
        return row
    texts = _FORMULA.sub("'", "\0".join(_TO_ESCAPE.sub(spelled_out, str(cell)) for cell in row)).split("\0")
    return [text if isinstance(cell, str) else cell for cell, text in zip(row, texts, strict=False)]


def columns_as_csv(columns: Mapping[str, Any]) -> str:
    """Arrays of numbers are written to four places, and boolean ones as `true` and `false`."""

    def cells(column: Any) -> Any:
        if not isinstance(column, np.ndarray):
            return column
        return (str(value).lower() if column.dtype == bool else f"{value:.4f}" for value in column.tolist())

    return csv_text(chain([list(columns)], zip(*map(cells, columns.values()), strict=True)))


def unprotected(cell: str) -> str:
    """Return a cell without the apostrophes and the escapes that `csv_text` gave it.

    >>> unprotected("'-aB-3"), unprotected("a;'=b"), unprotected("'tis")
    ('-aB-3', 'a;=b', "'tis")
    """
    if "'" in cell:
        cell = _PROTECTED.sub("", cell)
    return _ESCAPE.sub(lambda match: chr(int(match[1][1:], 16)), cell) if "\\" in cell else cell
