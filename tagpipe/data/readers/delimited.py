"""CSV, TSV, edge lists and texts one to a line.

The parser is the standard library's strict one. Those of pandas and Arrow accept a stray quotation mark, which merges
rows without a word, and do not tell the line on which a row begins.
"""

import csv
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from tagpipe.data.readers import limits
from tagpipe.data.readers.headers import HEADER_WITHIN, Expected, is_comment, with_header
from tagpipe.data.readers.rows import Rows, Table
from tagpipe.data.readers.text_files import TextFile
from tagpipe.runtime.errors import TagpipeError, log

SEPARATORS = (",", "\t", ";", "|", " ")


def read_delimited(file: TextFile, expected: Expected, or_lines: bool = False) -> Table:
    """With `or_lines`, a file that has neither a header nor tabs holds one text on each line."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.TEXT_BYTES))
    head = list(islice(file.lines(limits.LINE_BYTES), 200))
    samples: dict[str, list[list[str]]] = {separator: [] for separator in SEPARATORS}
    for separator, rows in samples.items():
        with suppress(csv.Error):
            rows.extend(islice(filter(any, _reader(head, separator)), HEADER_WITHIN))
    separator = max(SEPARATORS, key=lambda mark: _merit(samples[mark], mark, expected))
    if or_lines and head and _is_prose(samples[separator], separator, expected):
        log.warning("%s has no header, so each line is the text of a node, numbered from 0.", file.path)
        lines = enumerate(file.lines(limits.LINE_BYTES), 1)
        return Table(str(file.path), ["id", "text"], ((at, [str(at - 1), line]) for at, line in lines))
    quoting = csv.QUOTE_NONE if separator == "\t" and not _is_quoted_tsv(file) else csv.QUOTE_MINIMAL
    return with_header(str(file.path), _records(file, separator, quoting), expected, "line")


def _reader(lines: Iterable[str], separator: str, **options: Any) -> Any:
    if separator == " ":  # networkx ends a line with the edge's attributes, as {'weight': 1}: they are one cell
        parts = (line.expandtabs().strip().partition(" {'") for line in lines)
        lines = (ends + (' "{' + rest.replace('"', "") + '"' if rest else "") for ends, _, rest in parts)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, **options)


def _merit(rows: list[list[str]], separator: str, expected: Expected) -> tuple[int, ...]:
    """The right separator gives a header as wide as most rows, or else rows of node ids."""
    widths = [len(row) for row in rows if not is_comment(row)]
    at = None if separator == " " else expected.header_in(rows)  # any text has spaces between words like `title`
    header = [] if at is None else rows[at]
    fits = 2 * widths.count(len(header)) > len(widths)
    return (
        HEADER_WITHIN - (at or 0) if fits and len(header) > 1 else 0,
        sum(map(expected.is_edge, rows)),
        fits,
        expected.names_in(header),
        2 * widths.count(1) <= len(widths),
    )


def _is_prose(rows: list[list[str]], separator: str, expected: Expected) -> bool:
    """A sentence may hold a word such as `title`, so it takes more than that to make a header."""
    has_tabs = separator == "\t" and 2 * sum(len(row) > 1 for row in rows) > len(rows)
    lines = [row for row in rows if not is_comment(row)] or rows  # every post may begin with a hashtag
    if has_tabs or not any(letter.isalpha() for row in lines for letter in "".join(row)):
        return False
    if (at := expected.header_in(rows)) is None:
        return True
    names, regular = expected.names_in(rows[at]), at == 0 and len(set(map(len, rows))) == 1
    if separator == " ":
        return names < 2 or not (regular or 2 * names > len(rows[at]))
    return names < 2 and not regular


def _spans_rows(row: Sequence[str], separator: str) -> bool:
    """Whether each line of a row that has several could be a row by itself."""
    return all(line.count(separator) == len(row) - 1 > 0 for line in separator.join(row).split("\n"))


def _is_quoted_tsv(file: TextFile) -> bool:
    """Many tools write TSV with no quoting at all, so a text may simply begin with a quotation mark."""
    try:
        rows = csv.reader(file.lines(limits.LINE_BYTES), delimiter="\t", strict=True)
        return {_spans_rows(row, "\t") for row in rows if "\n" in "".join(row)} != {True}
    except csv.Error:
        return False


def _records(file: TextFile, separator: str, quoting: int) -> Rows:
    reader, line = _reader(file.lines(limits.LINE_BYTES), separator, quoting=quoting, strict=True), 1
    spans: dict[bool, int] = {}
    try:
        for row in reader:
            if reader.line_num > line:
                spans.setdefault(_spans_rows(row, separator), line)
            yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise TagpipeError(
            f"{file.path}, line {line}: a quotation mark is not closed, text follows a closing one, or a cell is over "
            f'{limits.TEXT_BYTES >> 20} MB. Inside a quoted cell, write " as "".'
        ) from error
    if spans.keys() == {True}:
        log.warning(
            "%s, line %d: a quoted cell spans lines that look like rows. Is it one text?", file.path, spans[True]
        )
