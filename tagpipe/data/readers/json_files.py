"""JSON Lines, and the JSON documents that hold one table."""

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from tagpipe.data.readers import limits
from tagpipe.data.readers.headers import Expected
from tagpipe.data.readers.rows import Table, from_records
from tagpipe.data.readers.text_files import TextFile
from tagpipe.runtime.errors import TagpipeError

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
# Numbers stay as they were typed, since 1e3 may be an id. Only 7.0, which pandas writes for 7, is undone.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=lambda typed: typed.removesuffix(".0"))


def read_json(file: TextFile, expected: Expected) -> Table:
    name, document = str(file.path), whole_document(file)
    if document is None:
        if expected.ids is not None and all(isinstance(item, list) for _, item in _lines(file)):
            return Table(name, [], _lines(file))
        return from_records(name, lambda: _records(name, _lines(file)), "line")
    items = _items(document, expected) if isinstance(document, dict) else document
    if expected.ids is not None and isinstance(items, list) and all(isinstance(item, list) for item in items):
        return Table(name, [], enumerate(items, 1), "item")
    rows, unit = items if isinstance(items, list) else [items], "line" if items == [document] else "item"
    return from_records(name, lambda: _records(name, enumerate(rows, 1)), unit)


def whole_document(file: TextFile) -> Any:
    """The file's one JSON value, or None if it has one on each of several lines."""
    head = list(islice(filter(None, map(str.strip, file.lines())), 2))
    if not head:
        raise TagpipeError(f"{file.path} is empty. It needs one JSON object on each line; write [] for no edges.")
    if len(head) > 1 and head[0][0] + head[0][-1] in ("{}", "[]") and head[1][0] == head[0][0]:
        return None
    return _decoded(file, 1, "".join(file.lines()))


def _lines(file: TextFile) -> Iterator[tuple[int, Any]]:
    return ((at, _decoded(file, at, line.rstrip())) for at, line in enumerate(file.lines(), 1) if line.strip())


def _decoded(file: TextFile, number: int, text: str) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise TagpipeError(
            f"{file.path}, line {number + error.lineno - 1} is not valid JSON ({error.msg}). The file should hold one "
            "object on each line, or one JSON document."
        ) from error
    except RecursionError:
        raise TagpipeError(
            f"{file.path}, line {number} is nested more than {limits.NESTING} deep. Flatten it."
        ) from None


def _records(name: str, items: Iterable[tuple[int, Any]]) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, item in items:
        if not isinstance(item, dict):
            raise TagpipeError(f'{name}: entry {number} is not an object such as {{"id": "a", "text": "..."}}.')
        filled = {key: value for key, value in item.items() if value is not None}
        if all(map(_is_neo4j_entity, filled.values())):  # the result of a query, such as RETURN n, r, m
            yield from ((number, {key: entity} | entity) for key, entity in filled.items())
        else:
            yield number, item


def _is_neo4j_entity(value: Any) -> bool:
    is_object = isinstance(value, dict)
    return is_object and ({"identity", "properties"} <= value.keys() or value.get("type") in ("node", "relationship"))


def _items(document: dict[str, Any], expected: Expected) -> list[Any]:
    """The rows of an object in one of pandas' layouts, or of an API's reply. The key "" holds a saved index."""
    kinds, named = {type(value) for value in document.values()}, expected.names_in(list(document))
    lists = [value for value in document.values() if isinstance(value, list) and value and isinstance(value[0], dict)]
    if document.keys() == {"nodes", "rels"} and kinds in ({list}, {dict}):  # APOC's
        return [each for part in document.values() for each in (part.values() if kinds == {dict} else part)]
    if kinds == {list} and {"columns", "data"} <= document.keys():  # orient="split"
        index = document.get("index", range(len(document["data"])))
        if all(isinstance(row, list) for row in document["data"]):
            columns = ["", *map(str, document["columns"])]
            return [
                dict(zip(columns, [at, *row], strict=False)) for at, row in zip(index, document["data"], strict=False)
            ]
    if kinds == {dict}:
        inner = list(dict.fromkeys(key for value in document.values() for key in value))
        if expected.names_in(inner) > named or (not named and expected.ids is None):  # orient="index"
            return [{"": at} | record for at, record in document.items()]
        return [{"": at} | {name: column.get(at) for name, column in document.items()} for at in inner]
    if kinds == {list} and named and len({len(column) for column in document.values()}) == 1:  # a list for each column
        return [dict(zip(document, row, strict=True)) for row in zip(*document.values(), strict=True)]
    if len(lists) == 1 and not named:  # orient="table", or OpenAlex's {"meta": ..., "results": [...]}
        return lists[0]
    if kinds == {list} and expected.ids is not None:  # each node's neighbours
        return [{"source": node, "target": other} for node, others in document.items() for other in others]
    return [document]
