"""The YAML, TOML or JSON at the top of a document, and its tags, which stand there or as `#tag` in the text."""

import json
import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import yaml

from tagpipe.data.documents.links import folded
from tagpipe.data.documents.pages import Page
from tagpipe.data.readers.rows import as_name, header_key

Fields = dict[str, str | list[str]]
MAX_CHARACTERS = 1 << 15
MAX_EXPANDED = 4 * MAX_CHARACTERS  # of all names and values, which YAML's aliases can multiply
# This loader builds only strings, lists and dicts, so that the labels `no` and `3.10` stay as they were typed.
_FAST_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
MAX_FAST_LEVELS = 500
_BLOCK = re.compile(r"\s*(---|\+\+\+)[ \t]*\n(.*?)^(?:\1|\.\.\.)[ \t]*$", re.S | re.M)
_FIELD = re.compile(r"^[\w-]+ *[:=]", re.M)
# MkDocs and Pelican also take fields with no fence around them. Only a title in first place tells those from prose.
_UNFENCED = re.compile(r"[Tt]itle: .*\n(?:[\w-]+:.*\n| {4}.*\n)*(?=\n)")
_UNCLOSED = re.compile(r"\s*(---|\+\+\+)[ \t]*\n[\w-]+ *[:=].*(\n[^#\n].*)*")
_JSON_START = re.compile(r'\s*(?=\{\s*")')  # Hugo's JSON has no fence
_JSON_DECODER = json.JSONDecoder(parse_float=str, parse_int=str)
TAGS = "tags"
# A tag follows a space or begins the marked words of a link, and is not a number.
TAG = re.compile(r"#(?<![^\s\x05]#)(?![0-9]+(?![\w/-]))([\w/-]+)")
_TAG_WITH_SPACE = re.compile(f"{TAG.pattern} ?")


def split_front_matter(source: str, may_be_json: bool = True) -> tuple[Fields | None, str]:
    """Return the fields, or None if they cannot be read, and the rest of the document."""
    if block := _UNFENCED.match(source):
        return dict(re.findall(r"^([\w-]+): *(.*)", block[0], re.M)), source[block.end() :]
    if may_be_json and (start := _JSON_START.match(source)):
        return _split_json(source[start.end() :])
    if not (block := _BLOCK.match(source)):
        unclosed = _UNCLOSED.match(source)
        return (None, source[unclosed.end() :]) if unclosed else ({}, source)
    with suppress(ValueError, RecursionError, yaml.YAMLError):
        if len(block[2]) <= MAX_CHARACTERS:
            found = tomllib.loads(block[2]) if block[1] == "+++" else _from_yaml(block[2])
            if isinstance(found, dict):
                return _fields(found), source[block.end() :]
    has_fields = _FIELD.match(block[2].lstrip()) if block[2].startswith("\n") else _FIELD.search(block[2])
    return (None, source[block.end() :]) if has_fields else ({}, source)  # or prose between two horizontal rules


def _split_json(source: str) -> tuple[Fields | None, str]:
    try:
        found, end = _JSON_DECODER.raw_decode(source)
    except (ValueError, RecursionError):
        _, brace, rest = source.partition("\n}")
        return (None, rest) if brace else ({}, source)
    is_in_sentence = source[end:].partition("\n")[0].strip()
    return ({}, source) if is_in_sentence else (_fields(found), source[end:])


def _from_yaml(block: str) -> Any:
    """Deep nesting overflows the stack of the loader in C, and kills the process. Each level needs one of the signs."""
    may_be_deep = sum(map(block.count, "[{-?:")) > MAX_FAST_LEVELS
    return yaml.load(block, yaml.BaseLoader if may_be_deep else _FAST_LOADER)


def _fields(found: dict[str, Any]) -> Fields | None:
    """Keep values and lists of values. Return None if they are too large."""
    fields: Fields = {}
    size = 0
    for key, value in _flattened(found):
        if isinstance(value, list):
            fields[key] = [_text(item) for item in value if not isinstance(item, list | dict)]
            size += len(value) + sum(map(len, fields[key]))
        elif not isinstance(value, dict):
            fields[key] = _text(value)
            size += len(fields[key])
        size += len(key) + 1
        if size > MAX_EXPANDED:
            return None
    return fields


def _flattened(found: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the entries, also from one level down, as `params.topic`."""
    for key, value in found.items():
        if isinstance(value, dict):
            yield from ((f"{key}.{inner}", each) for inner, each in value.items())
        else:
            yield key, value


def _text(value: Any) -> str:
    return "" if value in ("~", "null") else as_name(value)


def add_tags(fields: Fields, in_text: Sequence[str]) -> None:
    """Make the field `tags` hold all of a note's tags once, as Obsidian counts them."""
    tags = {folded(tag): tag for tag in (*_tags_of(fields), *in_text)}
    if tags:
        fields[next((key for key in fields if header_key(key) == TAGS), TAGS)] = list(tags.values())


def hide_tags(pages: Iterable[Page], fields: Iterable[Fields]) -> None:
    """Take every `#tag` that is a label out of the texts, where it would give that label away."""
    labels = {folded(tag) for each in fields for tag in _tags_of(each)}

    def without(text: str) -> str:
        text = _TAG_WITH_SPACE.sub(lambda found: "" if folded(found[1]) in labels else found[0], text)
        return "\n".join(map(str.rstrip, text.strip().split("\n")))

    for page in pages:
        page.title, page.body = without(page.title), without(page.body)


def _tags_of(fields: Fields) -> list[str]:
    found = next((value for key, value in fields.items() if header_key(key) == TAGS), [])
    names = re.split("[,;|]", found) if isinstance(found, str) else found
    return [tag for name in names if (tag := name.strip().removeprefix("#"))]
