"""The values in a table's cells."""

import ast
import math
import re

_ITEM = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\\n]|\\.)*'|-?\d+(?:\.\d*)?)"""
_LIST = re.compile(rf"\[\s*(?:(?>{_ITEM})[,;|\s]*)*+\]")
_FLAGS = {"true": True, "yes": True, "x": True, "false": False, "no": False, "": False}


def as_number(text: str) -> float | None:
    """The finite number that a cell holds, if it holds one."""
    try:
        return float(text) if math.isfinite(float(text)) else None
    except ValueError:
        return None


def as_flag(text: str) -> bool | None:
    """Whether a cell says yes or no, as `1`, `0.0`, `TRUE`, `no` and `x` do, or None if it says something else."""
    number = as_number(text)
    return _FLAGS.get(text.casefold()) if number is None else {0.0: False, 1.0: True}.get(number)


def literal_items(cell: str) -> list[str] | None:
    """The items of a list as JSON, Python or NumPy prints it, or None for any other cell.

    >>> literal_items("['a' 'b']"), literal_items("[3, 07]"), literal_items("[deleted]")
    (['a', 'b'], ['3', '07'], None)
    """
    if not _LIST.fullmatch(cell):
        return None
    try:
        return [ast.literal_eval(item).strip() if item[0] in "'\"" else item for item in re.findall(_ITEM, cell)]
    except (ValueError, SyntaxError):
        return None
