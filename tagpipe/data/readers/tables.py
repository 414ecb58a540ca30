"""A graph from a table of nodes and a table of edges."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from tagpipe.config.reading import Reading
from tagpipe.data.build import MissingColumnError, build_graph, index_ids, resolve_edges
from tagpipe.data.graph import TextGraph
from tagpipe.data.readers import limits
from tagpipe.data.readers.formats import open_table
from tagpipe.data.readers.rows import Table, as_name, as_text
from tagpipe.runtime.errors import TagpipeError, log

ID_NAMES = ("id", "node_id", "node", "paper_id", "index")
TEXT_NAMES = ("text", "raw_text", "raw_texts")
TEXT_PARTS = ("title", "abstract", "description", "body", "content")
LABEL_NAMES = ("label", "class", "y")
NEIGHBOUR_NAMES = ("neighbours", "neighbors", "neighbour_ids", "neighbor_ids", "neighbour", "neighbor")
SOURCE_NAMES = ("source", "src", "from", "source_id")
TARGET_NAMES = ("target", "dst", "to", "target_id")

Pairs = Iterator[tuple[int, str, str]]


def read_tables(name: str, nodes: Any, edges: Any, reading: Reading, known_ids: Sequence[str] = ()) -> TextGraph:
    """`nodes` and `edges` are whatever `open_table` takes."""
    named = [reading.id_column, reading.label_column, reading.neighbours_column, *reading.text_column]
    usual = [*ID_NAMES, *TEXT_NAMES, *TEXT_PARTS, *LABEL_NAMES, *NEIGHBOUR_NAMES]
    table = open_table(nodes, [*usual, *filter(None, named)], reading.encoding)
    id_at = table.column(reading.id_column, ID_NAMES)
    label_at = table.column(reading.label_column, LABEL_NAMES)
    split_at = table.column(reading.split_column, ["split"])
    neighbours_at = table.column(reading.neighbours_column, NEIGHBOUR_NAMES if edges is None else ())
    text_at = _text_columns(table, reading, label_at)

    numbers, cells = _read_columns(table, raw=neighbours_at)
    if not numbers:
        raise TagpipeError(f"{table.name} has no nodes. Add a row for each node below the header.")
    if id_at is None:
        log.warning("%s has no id column, so its rows are numbered from 0. --id-column names one.", table.name)
    ids = [str(row) for row in range(len(numbers))] if id_at is None else [cell.strip() for cell in cells[id_at]]
    position = index_ids(ids, lambda index: table.place(numbers[index]))

    position = {node: len(ids) + index for index, node in enumerate(known_ids)} | position if known_ids else position
    found = {"id_column": id_at, "label_column": label_at, "neighbours_column": neighbours_at}
    read_from: dict[str, Any] = {key: table.header[index] for key, index in found.items() if index is not None}
    read_from["text_column"] = tuple(table.header[index] for index in text_at)

    parts = [(np.zeros((2, 0), np.int64), 0)]
    if neighbours_at is not None:
        listed = _listed_pairs(table, numbers, ids, cells[neighbours_at], position)
        parts.append(resolve_edges(listed, position, table.place, reading.drop_unknown_edges))
    if edges is not None:
        named = [reading.source_column, reading.target_column]
        edge_table = open_table(edges, [*SOURCE_NAMES, *TARGET_NAMES, *filter(None, named)], reading.encoding)
        pairs = _edge_pairs(edge_table, reading, position, read_from)
        parts.append(resolve_edges(pairs, position, edge_table.place, reading.drop_unknown_edges))

    whole_text = text_at if len(text_at) == 1 else []
    columns = {
        "split" if index == split_at else heading: [cell.strip() for cell in cells[index]]
        for index, heading in enumerate(table.header)
        if heading and index not in (id_at, label_at, neighbours_at)
        if index not in whole_text or heading.casefold() not in TEXT_NAMES
    }
    if "text" in columns:  # in a prompt, {text} is always the text that was chosen
        columns["text_column"] = columns.pop("text")
    texts = ["\n".join(filter(None, map(str.strip, row))) for row in zip(*(cells[at] for at in text_at), strict=True)]
    return build_graph(
        name,
        ids,
        np.concatenate([edge_index for edge_index, _ in parts], axis=1),
        labels=None if label_at is None else [cell.strip() for cell in cells[label_at]],
        texts=texts if text_at else None,
        columns=columns,
        unknown_edges=sum(unknown for _, unknown in parts),
        multi_label=reading.multi_label,
        num_known=len(known_ids),
        read_from=read_from,
    )


def _text_columns(table: Table, reading: Reading, label_at: int | None) -> list[int]:
    if reading.text_column:
        found = [table.column(name, ()) for name in reading.text_column]
    elif (whole := table.column(None, TEXT_NAMES)) is not None:
        found = [whole]
    else:
        found = [table.column(None, [name]) for name in TEXT_PARTS]
    text_at = [index for index in found if index is not None]
    if label_at in text_at:
        raise TagpipeError("The label column cannot be a text column: labels never enter a prompt. Leave it out.")
    if not text_at and not reading.features:
        shown = ", ".join(repr(name[:40]) for name in table.header)
        raise MissingColumnError(
            f"{table.name} has no text column. Name it with --text-column; the first row has: {shown}."
        )
    return text_at


def _read_columns(table: Table, raw: int | None) -> tuple[list[int], list[list[Any]]]:
    """The rows' numbers, and each column as strings, but for the column `raw`."""
    numbers: list[int] = []
    columns: list[list[Any]] = [[] for _ in table.header]
    for number, row in table.rows:
        numbers.append(number)
        for index, (column, cell) in enumerate(zip(columns, row, strict=True)):
            try:
                text = as_text(cell)
            except TagpipeError as error:
                raise TagpipeError(f"{table.place(number)}: {error}") from None
            if len(text) > limits.TEXT_BYTES // 4 and len(text.encode(errors="replace")) > limits.TEXT_BYTES:
                raise TagpipeError(f"{table.place(number)}: a cell is over {limits.TEXT_BYTES >> 20} MB. Shorten it.")
            column.append(cell if index == raw else text)
    return numbers, columns


def _listed_pairs(
    table: Table, numbers: list[int], ids: list[str], cells: list[Any], position: Mapping[str, int]
) -> Pairs:
    for number, node, cell in zip(numbers, ids, cells, strict=True):
        try:
            yield from ((number, node, other) for other in _listed(cell, position) if other)
        except (ValueError, SyntaxError) as error:
            raise TagpipeError(f"{table.place(number)}: cannot read the neighbours. Write them as [a, b].") from error


def _listed(cell: Any, position: Mapping[str, int]) -> list[str]:
    """The ids in a real list, or in a cell such as `[3, 166]`, `['a' 'b']`, `a;b` or `3 166`."""
    if isinstance(cell, list | tuple | set | np.ndarray):
        return [as_name(item) for item in cell]
    text = as_name(cell)
    if text in position:
        return [text]
    if text[:1] + text[-1:] in ("[]", "()", "{}"):
        text = text[1:-1].strip()
    if text.startswith(("'", '"')):
        return [
            ast.literal_eval(quoted).strip() for quoted in re.findall(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""", text)
        ]
    parts = [part.strip() for part in re.split(r"[,;|]", text)]
    return parts if len(parts) > 1 or text in position else text.split()


def _edge_pairs(table: Table, reading: Reading, position: Mapping[str, int], read_from: dict[str, Any]) -> Pairs:
    source, target = (
        table.column(reading.source_column, SOURCE_NAMES),
        table.column(reading.target_column, TARGET_NAMES),
    )
    rows = table.rows
    if source is None or target is None:
        filled = [index for index, name in enumerate(table.header) if name]
        ends: Sequence[str] = [table.header[index] for index in filled[:2]]
        is_edge = table.header_at is not None and any(end in position for end in ends)
        if len(filled) < 2 or (len(filled) > 2 and not is_edge):
            raise TagpipeError(
                f"{table.name} has no source and target columns. Name them with --source-column and "
                f"--target-column; the first row has: {', '.join(repr(name[:40]) for name in table.header)}."
            )
        source, target = filled[:2]
        if is_edge:
            rows = chain([(table.header_at or 0, table.header)], rows)
        else:
            log.warning("%s: the first row, %r and %r, is taken as the header.", table.name, *ends)
    else:
        read_from |= {"source_column": table.header[source], "target_column": table.header[target]}
    return ((number, as_name(row[source]), as_name(row[target])) for number, row in rows)
