"""CSV, TSV and edge lists: finding the separator and the header, then streaming the rows."""

import csv
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from tagpipe.data.readers import limits
from tagpipe.data.readers.rows import Rows, Table, as_name, header_key
from tagpipe.data.readers.text_files import TextFile
from tagpipe.runtime.errors import TagpipeError, log

SEPARATORS = (",", "\t", ";", "|", " ")
HEADER_WITHIN = 30  # rows
_COMMENT = ("#", "%")


def read_delimited(file: TextFile, known: Collection[str]) -> Table:
    """`known` are the header keys that the caller can use; the row with the most of them is the header."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.TEXT_BYTES))
    head = list(islice(file.lines(), 200))
    samples = {separator: _sample(head, separator) for separator in SEPARATORS}
    # Spaces also part the words of a text, so they are the separator only where nothing else is.
    marks = SEPARATORS[:-1]
    candidates = marks if any(_is_split(samples[mark]) for mark in marks) else SEPARATORS
    separator = max(candidates, key=lambda mark: (_best(samples[mark], known)[0], _is_split(samples[mark])))
    quoting = csv.QUOTE_NONE if separator == "\t" and not _quotes_pair_up(file) else csv.QUOTE_MINIMAL
    return with_header(str(file.path), _records(file, separator, quoting), known, "line")


def _reader(lines: Iterable[str], separator: str, **options: Any) -> Any:
    if separator == " ":
        lines = (line.expandtabs().strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, **options)


def _sample(lines: list[str], separator: str) -> list[Sequence[Any]]:
    rows: list[Sequence[Any]] = []
    with suppress(csv.Error):
        rows.extend(islice(filter(any, _reader(lines, separator)), HEADER_WITHIN))
    return rows


def _is_split(rows: list[Sequence[Any]]) -> bool:
    """Whether the separator parts at least half of the rows that are not comments."""
    data = [row for row in rows if not _is_comment(row)]
    return bool(data) and 2 * sum(len(row) > 1 for row in data) >= len(data)


def _is_comment(row: Sequence[Any]) -> bool:
    return isinstance(row[0], str) and row[0].startswith(_COMMENT)


def _best(rows: Sequence[Sequence[Any]], known: Collection[str]) -> tuple[int, int]:
    """The most known names in a row, and the first row that has so many."""
    counts = [len({header_key(as_name(cell)[:100]) for cell in row}.intersection(known)) for row in rows]
    return (max(counts), counts.index(max(counts))) if counts else (0, 0)


def _quotes_pair_up(file: TextFile) -> bool:
    """Many tools write TSV with no quoting at all, so a text may simply begin with a quotation mark."""
    try:
        return all(True for _ in csv.reader(file.lines(), delimiter="\t", strict=True))
    except csv.Error:
        return False


def _records(file: TextFile, separator: str, quoting: int) -> Rows:
    reader, line = _reader(file.lines(), separator, quoting=quoting, strict=True), 1
    try:
        for row in reader:
            yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        cause = (
            f"a cell is over {limits.TEXT_BYTES >> 20} MB, or a quotation mark is never closed"
            if "limit" in str(error)
            else "a quotation mark is not closed, or text follows a closing one"
        )
        raise TagpipeError(f'{file.path}, line {line}: {cause}. Inside a quoted cell, write " as "".') from error


def with_header(name: str, records: Rows, known: Collection[str], unit: str) -> Table:
    """Find the header below any title or comments, and make every row as wide as it."""
    filled = ((number, row) for number, row in records if _has_content(row))
    head = list(islice(filled, HEADER_WITHIN))
    if not head:
        raise TagpipeError(f"{name} is empty. It needs at least a header.")
    count, index = _best([row for _, row in head], known)
    # One known name in a comment, or alone in its row, is a title's word and not a header.
    widest = max(_filled(row) for _, row in head)
    if count == 1 and (_is_comment(head[index][1]) or _filled(head[index][1]) == 1 < widest):
        count = 0
    rest: Iterable[tuple[int, Sequence[Any]]] = chain(head[index + 1 :], filled)
    if count == 0:
        data = (record for record in chain(head, filled) if not _is_comment(record[1]))
        first = next((record for record in data if _filled(record[1]) >= min(2, widest)), None)
        if first is None:
            return Table(name, ["source", "target"], iter(()), unit)
        (number, cells), rest = first, data
    else:
        number, cells = head[index]
    header = [as_name(cell) for cell in cells]
    if count and header[0] in _COMMENT and len(head[-1][1]) < len(header):  # `# source target`
        del header[0]
    while not header[-1]:
        header.pop()
    return Table(name, header, _fitted(name, rest, header, unit, count > 0), unit, None if count else number)


def _has_content(row: Sequence[Any]) -> bool:
    return bool(row and isinstance(row[0], str) and row[0].strip()) or _filled(row) > 0


def _filled(row: Sequence[Any]) -> int:
    return sum(bool(as_name(cell)) for cell in row)


def _fitted(
    name: str, rows: Iterable[tuple[int, Sequence[Any]]], header: list[str], unit: str, vouched: bool
) -> Iterator[tuple[int, Sequence[Any]]]:
    width, short = len(header), []
    for number, row in rows:
        if len(row) != width:
            if row == ["```"] or (_is_comment(row) and not as_name(row[0])[1:2].isalnum()):
                continue  # a comment, or the end of a table that was pasted from Markdown
            if _filled(row[width:]):
                raise TagpipeError(
                    f"{name}, {unit} {number} has {len(row)} cells, but the first row has {width}. Put quotation "
                    "marks around a cell that holds the separator."
                )
            if len(row) < width:
                short.append(number)
            row = [*row[:width], *[""] * (width - len(row))]
        if vouched and row[0] == header[0] and [as_name(cell) for cell in row] == header:
            continue  # files were joined, each with its header
        yield number, row
    if short:
        message = "%s: %d row(s) end early, the first at %s %d. The missing cells are taken as empty."
        log.warning(message, name, len(short), unit, short[0])
