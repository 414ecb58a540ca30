"""The YAML or TOML at the top of a document."""

import re
import tomllib
from typing import Any

import yaml

from tagpipe.data.readers.rows import as_name

Fields = dict[str, str | list[str]]
MAX_CHARACTERS = 1 << 15
# This loader builds only strings, lists and dicts, so that the labels `no` and `3.10` stay as they were typed.
_FAST_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
MAX_FAST_LEVELS = 500
_BLOCK = re.compile(r"\s*(---|\+\+\+)[ \t]*\n(.*?)^(?:\1|\.\.\.)[ \t]*$", re.S | re.M)
_FIELD = re.compile(r"^[\w-]+ *[:=]", re.M)
# MkDocs and Pelican also take fields with no fence around them. Only a title in first place tells those from prose.
_UNFENCED = re.compile(r"[Tt]itle: .*\n(?:[\w-]+:.*\n| {4}.*\n)*(?=\n)")
_UNCLOSED = re.compile(r"\s*(---|\+\+\+)[ \t]*\n[\w-]+ *[:=].*(\n[^#\n].*)*")


def split_front_matter(source: str) -> tuple[Fields | None, str]:
    """Return the fields, or None if they cannot be read, and the rest of the document."""
    if block := _UNFENCED.match(source):
        return dict(re.findall(r"^([\w-]+): *(.*)", block[0], re.M)), source[block.end() :]
    if not (block := _BLOCK.match(source)):
        unclosed = _UNCLOSED.match(source)
        return (None, source[unclosed.end() :]) if unclosed else ({}, source)
    try:
        if len(block[2]) > MAX_CHARACTERS:
            raise ValueError
        found = tomllib.loads(block[2]) if block[1] == "+++" else _from_yaml(block[2])
    except (ValueError, RecursionError, yaml.YAMLError):
        found = None
    if isinstance(found, dict):
        return _flattened(found), source[block.end() :]
    if _FIELD.search(block[2]):
        return None, source[block.end() :]
    return {}, source  # prose between two horizontal rules


def _from_yaml(block: str) -> Any:
    """Deep nesting overflows the stack of the loader in C, and kills the process. Each level needs one of the signs."""
    may_be_deep = sum(map(block.count, "[{-?:")) > MAX_FAST_LEVELS
    return yaml.load(block, yaml.BaseLoader if may_be_deep else _FAST_LOADER)


def _flattened(found: dict[str, Any], prefix: str = "") -> Fields:
    """Keep values and lists of values, also from one level down, as `params.topic`."""
    fields: Fields = {}
    for key, value in found.items():
        if isinstance(value, list):
            fields[prefix + key] = [_text(item) for item in value if not isinstance(item, list | dict)]
        elif not isinstance(value, dict):
            fields[prefix + key] = _text(value)
        elif not prefix:
            fields |= _flattened(value, f"{key}.")
    return fields


def _text(value: Any) -> str:
    return "" if value in ("~", "null") else as_name(value)
