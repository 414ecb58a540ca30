"""The edges in a table. An edge is a row of node ids, which tells it from a header, a comment and a matrix."""

import operator
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from tagpipe.config.reading import Reading
from tagpipe.data.build import MissingColumnError, find_node, resolve_edges
from tagpipe.data.cells import as_flag, as_number
from tagpipe.data.readers.formats import open_table
from tagpipe.data.readers.headers import Expected, filled, is_comment, padded
from tagpipe.data.readers.rows import Rows, Table, as_name, find_heading, header_key, is_saved_index
from tagpipe.runtime.errors import TagpipeError, log

SOURCE_NAMES = ("source", "src", "from", "source_id", "start_id", "start_node_id")
TARGET_NAMES = ("target", "dst", "to", "target_id", "end_id", "end_node_id")
_NEO4J_ENDS = (r".*:START_ID.*|_start(:id)?|~start_node_id", r".*:END_ID.*|_end(:id)?|~end_node_id")
_WEIGHT = re.compile(r"\bweight'?: (?:np\.\w+\()?([-+.\de]+)")  # among the attributes that networkx writes
# Besides `weight`: what R, pandas and graph tools call the entries of a matrix, and a column without a name.
_WEIGHT_NAMES = re.compile(r"w|n|x|value|freq(uency)?|count|strength|similarity|0|column3")
_SAMPLE_ROWS = 1000
_REMEDY = "Save one edge on each row, below the header source,target."

Sample = list[list[str]]
Pair = tuple[int, str, str]  # a row's number, and the two ends of its edge


class EdgeRows(NamedTuple):
    edge_index: np.ndarray  # [2, rows] of positions
    unknown: int  # rows that were left out for an id that no node has
    read_from: Mapping[str, str] = {}


def read_edges(
    source: Any, reading: Reading, position: Mapping[str, int], neo4j_position: Mapping[str, int], has_ids: bool
) -> EdgeRows:
    """Read the edges of anything that `open_table` takes. The mappings find a node by its id, and by Neo4j's id."""
    named = list(filter(None, [reading.source_column, reading.target_column]))
    known = [*named, *SOURCE_NAMES, *TARGET_NAMES]
    table = open_table(source, known, reading.encoding, ids=position).with_fields(named)
    rows = table.rows if table.header else _without_comments(table.rows, position)
    head = list(islice(rows, _SAMPLE_ROWS))
    if not table.header:  # a row of one cell above the others is a title
        head = head[next((index for index, (_, row) in enumerate(head) if filled(row) > 1), 0) :]
    sample = [[as_name(cell) for cell in row] for _, row in head]
    if not sample and len(table.header) < 2:
        return EdgeRows(np.zeros((2, 0), np.int64), 0)
    if Expected(set(map(header_key, known))).names_in(table.header) < 2:
        _refuse_other_shapes(table.name, [table.header, *sample] if table.header else sample, position)

    header, rows = table.header, chain(head, rows)
    has_header = bool(header) or _is_header(table.name, sample, position)
    if not table.header:
        if has_header:
            next(rows)
            header = sample.pop(0)
            log.warning("%s: the first row, %s, is taken as the header.", table.name, _listed(filter(None, header)))
        else:
            header = [f"column {index + 1}" for index in range(max(map(len, sample)))]
        rows = padded(table.name, rows, len(header), table.unit)
        sample = [row + [""] * (len(header) - len(row)) for row in sample]
    table = replace(table, header=header, rows=rows)

    ends = _end_columns(table, sample, reading, position, has_header)
    if re.fullmatch(f"{_NEO4J_ENDS[0]}|start", header[ends[0]]):
        position = neo4j_position
    pairs = checked_numbering(table.name, _pairs(table, ends, sample, position), position, has_ids)
    read_from = {"source_column": header[ends[0]], "target_column": header[ends[1]]} if has_header else {}
    return EdgeRows(*resolve_edges(pairs, position, table.place, reading.drop_unknown_edges), read_from)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(repr(name[:40]) for name in islice(names, 12))


def _without_comments(rows: Rows, position: Mapping[str, int]) -> Rows:
    """Drop comment rows. Ids may be hashtags, so a row that begins with an id, or looks like one, is kept."""
    marks = {node[0] for node in position}
    for number, row in rows:
        first = row[0] if row and is_comment(row) else None
        if (
            first is None
            or first.strip() in position
            or (first[0] in marks and first[1:2].isalnum() and filled(row) > 1)
        ):
            yield number, row


def _is_header(name: str, rows: Sample, position: Mapping[str, int]) -> bool:
    """Whether the first row is a header: it has no node ids, or is the `0,1` that pandas gives nameless columns."""
    first, numbers = rows[0], [str(index) for index in range(len(rows[0]))]
    if is_saved_index(first[0]) and first[1:] == numbers[:-1]:
        return all(row[0] for row in rows[1:])
    if first == numbers:
        # The 2 of `0,1,2` is no weight if it is the only whole number in its column.
        further = [cell for row in rows[1:] for cell in row[2:3]]
        if _count_ids(first[:2], position) < 2 or (further and not any(map(str.isdecimal, further))):
            return True
        if len(first) > 2 or re.search(r"\.(csv|tsv|xlsx?|ods)\b", name.lower()):
            log.warning("%s begins with 0,1, which is read as an edge. If it is pandas' header, remove it.", name)
    return not _count_ids(first, position)


def _end_columns(
    table: Table, sample: Sample, reading: Reading, position: Mapping[str, int], has_header: bool
) -> Sequence[int]:
    """Return the source and target columns: the two that are named, or else the two that hold node ids."""
    start, end = (find_heading(mark, table.header) for mark in _NEO4J_ENDS)
    found = [
        table.column(reading.source_column or start, SOURCE_NAMES),
        table.column(reading.target_column or end, TARGET_NAMES),
    ]
    named = [index for index in dict.fromkeys(found) if index is not None]
    if len(named) == 2:
        return named
    cells = {
        index: [row[index] for row in sample if row[index]]
        for index, name in enumerate(table.header)
        if index not in named and not is_saved_index(name) and name != "index"
    }
    others, wanted = [index for index in cells if cells[index] or not sample], 2 - len(named)
    with_ids = [
        index
        for index in others
        if "weight" not in header_key(table.header[index]) and _count_ids(cells[index], position)
    ]
    # A small whole number may as well be a weight or a year, so only other ids show by themselves what a column is.
    numeric = all(as_number(cell) is not None for index in with_ids for cell in cells[index])
    if len(others) == wanted or (len(with_ids) == wanted and (with_ids == others[:wanted] or not numeric)):
        chosen = others if len(others) == wanted else with_ids
        return [*chosen, *named] if found[0] is None else [*named, *chosen]
    if has_header or len(others) < 2:
        flags = [flag for flag, at in zip(("--source-column", "--target-column"), found, strict=True) if at is None]
        remedy = f"Name {' and '.join(flags)}" if flags and len(others) > wanted else _REMEDY.rstrip(".")
        raise MissingColumnError(
            f"{table.name} has no source and target columns, and {len(named + with_ids)} column(s) of node ids. "
            f"{remedy}. The first row has: {_listed(table.header if has_header else sample[0])}."
        )
    _refuse_further_ids(table.name, [cells[index] for index in others], position)
    return others[:2]


def _pairs(table: Table, ends: Sequence[int], sample: Sample, position: Mapping[str, int]) -> Iterator[Pair]:
    """Yield the ends of each row whose weight is not 0, and then report the columns that were not used."""
    numeric, unread = [], []
    for index, name in enumerate(table.header):
        cells = [row[index] for row in sample if row[index]]
        if index in ends or is_saved_index(name) or header_key(name) in ("id", "index", "key") or set(cells) <= {"{}"}:
            continue
        if "weight" in header_key(name) or all(_weight(cell) is not None for cell in cells):
            numeric.append(index)
        elif _count_ids(cells, position) == len(cells):
            log.warning("%s: %r also holds node ids, and is not read. A row is one edge.", table.name, name)
        else:
            unread.append(name)
    weights = [index for index in numeric if "weight" in header_key(table.header[index])]
    weights = weights or [index for index in numeric if _WEIGHT_NAMES.fullmatch(header_key(table.header[index]))]
    source, target = ends
    not_positive, not_one = Counter[int](), set()
    links = zeros = 0
    for number, row in table.rows:
        if weights and all(_weight(as_name(row[index])) == 0 for index in weights):
            zeros += 1
            continue
        for index in numeric:
            if (cell := as_name(row[index])) and (weight := _weight(cell)) != 1:
                not_one.add(index)
                not_positive[index] += weight is not None and weight <= 0
        links += 1
        yield number, as_name(row[source]), as_name(row[target])
    doubtful = {table.header[index]: count for index, count in not_positive.items() if count}
    if doubtful and not weights and len(position) > 4 and 2 * links >= len(position) * (len(position) - 1):
        raise TagpipeError(
            f"{table.name} has a row for every pair of nodes. If 0 in {_listed(doubtful)} means no edge, call that "
            "column `weight`. Otherwise remove the column."
        )
    if zeros:
        log.warning("%s: %d row(s) have the weight 0, and are no edges.", table.name, zeros)
    if not_one:
        names = _listed(table.header[index] for index in sorted(not_one))
        counts = "".join(
            f" {count:,} value(s) of {name!r} are not positive: remove those rows if they are no links."
            for name, count in doubtful.items()
        )
        log.warning("%s: edges have no weights, so %s is not used and all count alike.%s", table.name, names, counts)
    if unread := unread + [table.header[index] for index in numeric if index not in not_one]:
        log.info("%s: only the ends of each edge are read, and not %s.", table.name, _listed(unread))


def _weight(cell: str) -> float | None:
    among = cell.startswith("{") and _WEIGHT.search(cell)
    number = as_number(among[1] if among else cell.replace(",", "."))
    return as_flag(cell) if number is None and cell else number


def _count_ids(cells: Sequence[str], position: Mapping[str, int]) -> int:
    return sum(find_node(cell, position) is not None for cell in cells)


def _refuse_other_shapes(name: str, rows: Sample, position: Mapping[str, int]) -> None:
    """Refuse a matrix and a transposed list. The first row and column may hold names, so only the rest counts."""
    width = max(map(filled, rows))
    if width > 2 and min(width, _SAMPLE_ROWS - 2) <= len(rows) <= width + 1:
        values = {as_number(cell or "0") for row in rows[1:20] for cell in row[1:]}
        tiny = values <= {0, 1} and len(rows) == width and len(position) in (width, width - 1)
        if None not in values and (width > 4 or tiny):
            raise TagpipeError(f"{name} is an adjacency matrix, not a list of edges. {_REMEDY}")
    if len(rows) < min(width - 1, 5):
        of_ids = [row[1:] for row in rows if _count_ids(row[1:], position) >= width - 1]
        if (len(of_ids) > 1 and 2 * sum(map(operator.ne, *of_ids[:2])) >= width) or len(of_ids) > 2:
            raise TagpipeError(f"{name} is on its side, with an edge in each column, as in an edge_index. {_REMEDY}")


def _refuse_further_ids(name: str, columns: Sample, position: Mapping[str, int]) -> None:
    """Refuse an adjacency list. Its further columns vary as ids do, unlike weights, and no node begins two rows."""
    first, further = columns[0], [cells for cells in columns[2:] if _count_ids(cells, position) == len(cells)]
    varied = [cells for cells in further if 2 * len(set(cells)) > min(len(cells), len(position))]
    if all(len(cells) == len(first) < (20 if len(varied) == 1 else 5) for cells in varied):
        varied = []  # so few rows may be a path with weights
    if (varied and len(set(first)) == len(first)) or any(as_number(cells[0]) is None for cells in further):
        raise TagpipeError(
            f"{name} has {2 + len(further)} columns of node ids, and no header. If each row lists a node and its "
            "neighbours, separate them with spaces and end the file's name with .adjlist. Otherwise add a header that "
            "calls two columns source and target."
        )


def checked_numbering(
    name: str, pairs: Iterable[Pair], position: Mapping[str, int], has_ids: bool, has_sources: bool = True
) -> Iterator[Pair]:
    """Pass the pairs on, and refuse them at the end if they count the nodes from 1 and the ids from 0, or the reverse.

    Leaving out the one unknown number would join the wrong nodes with every other edge.

    Args:
        has_ids: If not, the ids are only our numbers for the rows, and edges must show that they count from 0 too.
        has_sources: Whether the user wrote both ends. A list of neighbours has only the targets.
    """
    first = int("0" not in position)
    last = first + len(position) - 1
    if not all(str(number) in position for number in range(first, last + 1)):
        yield from pairs
        return
    cells = set[str]()
    for pair in pairs:
        cells.update(pair[1:] if has_sources else pair[2:])
        yield pair
    used = set(map(as_number, cells))
    other_first = 1 - first
    other_last = other_first + len(position) - 1
    if len(used) < 2 or not used <= set(range(other_first, other_last + 1)):
        return
    if (other_first if first else other_last) in used:
        raise TagpipeError(
            f"{name}: the edges seem to count the nodes from {other_first} to {other_last}, and the nodes' ids run "
            f"from {first} to {last}. Give the nodes a column `id` that counts from {other_first}, or "
            f"{'add 1 to' if first else 'subtract 1 from'} the numbers in the edges."
        )
    if not has_ids:
        raise TagpipeError(
            f"{name}: the nodes have no ids, and no edge names 0 or {other_last}, so the edges may count the rows from "
            "0 or from 1. Give the nodes a column `id` that counts as the edges do."
        )
