"""Users' text, made safe to show."""

import re
from typing import Any

# Control characters but for tabs and line ends, the overrides of writing direction, and what XML cannot hold.
CONTROL = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]|\r(?!\n)"
)
EXCERPT_LENGTH = 200  # characters


def excerpt(text: str) -> str:
    """Return the opening of a text, on one line. An excerpt's excerpt is itself."""
    opening = " ".join(text[:EXCERPT_LENGTH].split())
    return f"{opening}…" if len(text) > EXCERPT_LENGTH else opening


def spelled_out(match: re.Match[str]) -> str:
    r"""Return a character's escape. It is never `\r` or `\x86`, which names and paths have as they stand."""
    code = ord(match[0])
    return f"\\x{code:02x}" if code < 0x20 else f"\\u{code:04x}"


def printable(value: Any) -> Any:
    r"""Spell out the control characters of a string, or of every string in lists, tuples and dicts.

    Example:
        >>> print(printable("\x1b[31mred"))
        \x1b[31mred
    """
    if isinstance(value, str):
        return CONTROL.sub(spelled_out, value)
    if isinstance(value, dict):
        return {printable(key): printable(each) for key, each in value.items()}
    return [printable(each) for each in value] if isinstance(value, list | tuple) else value


def duration(seconds: float) -> str:
    """Return a time in the unit that suits it.

    Example:
        >>> [duration(each) for each in (2.5, 90, 600, 9000, 6_000_000)]
        ['2.5 s', '90 s', '10 min', '2.5 hours', '1,667 hours']
    """
    if seconds < 120:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    hours = seconds / 3600
    if hours < 2:
        return f"{seconds / 60:.0f} min"
    return f"{hours:.1f} hours" if hours < 10 else f"{hours:,.0f} hours"
