"""Finding the header among the rows of a text file or a sheet, by the names and the ids that the caller expects."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from tagpipe.data.build import find_node
from tagpipe.data.readers.rows import Rows, Table, as_name, header_key
from tagpipe.runtime.errors import TagpipeError, log

HEADER_WITHIN = 30  # rows
COMMENT_MARKS = ("#", "%")
_MOST_CELLS = 10_000


@dataclass(frozen=True)
class Expected:
    """What a table should hold."""

    keys: Collection[str]  # the `header_key` of each column that the caller can use
    ids: Mapping[str, int] | None = None  # the nodes, for a table of edges

    def names_in(self, row: Sequence[Any]) -> int:
        return len({header_key(as_name(cell)[:100]) for cell in row[:_MOST_CELLS]}.intersection(self.keys))

    def is_edge(self, row: Sequence[Any]) -> bool:
        ids = self.ids or {}
        return bool(ids) and sum(find_node(as_name(cell), ids) is not None for cell in row[:_MOST_CELLS]) >= 2

    def header_in(self, rows: Sequence[Sequence[Any]]) -> int | None:
        """The first of the rows that have the most column names."""
        counts, widest, after_edge = [0], max(map(filled, rows), default=0), False
        for row in rows:
            names, edge = self.names_in(row), self.is_edge(row)
            # One name in a comment, or alone in its row, is a word of a title. Below an edge, `from,to` is an edge.
            alone = filled(row) == 1 < widest and row[0] != ""  # but `,text` is a header above a saved index
            is_title = names == 1 and (self.ids is not None or is_comment(row) or alone)
            counts.append(0 if is_title or (edge and after_edge) else names)
            after_edge |= edge
        return counts.index(max(counts)) - 1 if any(counts) else None


def filled(row: Sequence[Any]) -> int:
    return sum(bool(as_name(cell)) for cell in row)


def is_comment(row: Sequence[Any]) -> bool:
    return isinstance(row[0], str) and row[0].startswith(COMMENT_MARKS)


def with_header(name: str, records: Iterable[tuple[int, Sequence[Any]]], expected: Expected, unit: str) -> Table:
    """The table below any title. A table of edges that names no columns is returned whole, without a header."""
    rows = ((number, row) for number, row in records if row and (as_name(row[0]) or filled(row)))
    head = list(islice(rows, HEADER_WITHIN))
    if not head:
        raise TagpipeError(f"{name} is empty. It needs at least a header.")
    cells = [row for _, row in head]
    at = expected.header_in(cells)
    if at is None and expected.ids is not None:
        return Table(name, [], chain(head, rows), unit)
    if at is None:
        at = next((index for index, row in enumerate(cells) if filled(row) > 1 and not is_comment(row)), 0)
    side = expected.names_in([row[0] for row in cells])
    if expected.ids is None and side > max(expected.names_in(cells[at]), len(cells) / 2) and filled(cells[0]) > 2:
        raise TagpipeError(f"{name} is on its side, with the columns' names down its first column. Transpose it.")
    header = [as_name(cell) for cell in cells[at]]
    if header[0] in COMMENT_MARKS and len(cells[-1]) < len(header):  # `# source target`
        del header[0]
    while header and not header[-1]:
        header.pop()
    if above := [row for row in cells[:at] if filled(row) >= max(2, filled(header)) and not is_comment(row)]:
        log.warning("%s: %d row(s) above the header at %s %d are left out.", name, len(above), unit, head[at][0])
    if expected.is_edge(header):
        log.warning("%s, %s %d is taken as the header, although it names two nodes.", name, unit, head[at][0])
    # Files that were joined each bring their header.
    repeats = cells[at] if expected.names_in(header) else None
    body = (record for record in chain(head[at + 1 :], rows) if record[1] != repeats)
    return Table(name, header, padded(name, body, len(header), unit), unit)


def padded(name: str, rows: Iterable[tuple[int, Sequence[Any]]], width: int, unit: str) -> Rows:
    """The rows with `width` cells each. A short row is counted, and a long one is an error."""
    short = []
    for number, row in rows:
        if len(row) != width:
            if row == ["```"] or (is_comment(row) and not row[0][1:2].isalnum()):
                continue  # a comment, or the end of a table that was pasted from Markdown
            if filled(row[width:]):
                raise TagpipeError(
                    f"{name}, {unit} {number} has {len(row)} cells, but the first row has {width}. Put quotation "
                    "marks around a cell that holds the separator."
                )
            if len(row) < width:
                short.append(number)
            row = [*row[:width], *[""] * (width - len(row))]
        yield number, row
    if short:
        message = "%s: %d row(s) end early, the first at %s %d. The missing cells are taken as empty."
        log.warning(message, name, len(short), unit, short[0])
