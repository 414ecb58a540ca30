"""Spreadsheets, through calamine."""

import re
import zipfile
from pathlib import Path

from tagpipe.data.readers import limits
from tagpipe.data.readers.headers import Expected, with_header
from tagpipe.data.readers.node_columns import LABEL_NAMES
from tagpipe.data.readers.rows import Table, from_records, header_key
from tagpipe.data.readers.text_files import in_memory
from tagpipe.runtime.errors import TagpipeError, explained, log

WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods")
_CLASS_COLUMNS = ({"label"}, {"class"}, {"label", "description"}, {"class", "description"})  # of a sheet of classes
# calamine returns an error value, or a formula that was never calculated, as an empty cell.
_WITHOUT_VALUE = re.compile(rb'<(?:\w+:)?c [^>]*\bt="e"|(?<!t="str")><f[ >][^<]*</f>(?:<v ?/>|<v></v>)?</c>')
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c r="([A-Z]+)(\d+)"[^>/]*><(?!/)')


def read_workbook(path: Path, expected: Expected, needed: set[str]) -> Table:
    """Return the sheets that hold the table. Each has one of the `needed` columns, or else the most known ones."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum

    content = in_memory(path)
    with explained(f"{path} is not a sound workbook", "Save it again, without a password."):
        if zipfile.is_zipfile(content):
            _check_archive(path, zipfile.ZipFile(content))
        content.seek(0)
        book = CalamineWorkbook.from_filelike(content)
        names = [each.name for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
        sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
        cells = {sheet.name: sheet.to_python(skip_empty_area=False) for sheet in sheets}
    tables = {
        title: with_header(f"{path} (sheet {title})", enumerate(rows, 1), expected, "row")
        for title, rows in cells.items()
        if any(str(cell).strip() for row in rows for cell in row)
    }
    if not tables:
        raise TagpipeError(f"{path} is empty. It needs at least a header.")
    keys = {title: set(map(header_key, table.header)).intersection(expected.keys) for title, table in tables.items()}
    best = max(tables, key=lambda title: (bool(keys[title] & needed), len(keys[title])))

    def is_rival(own: set[str]) -> bool:
        if not needed:
            return len(own) == len(keys[best])
        return bool(own & needed and own & (keys[best] | {"text"})) and own not in _CLASS_COLUMNS

    titles = [title for title, own in keys.items() if title == best or is_rival(own)]
    if len(titles) == 1:
        return tables[best]
    required = keys[best].difference(LABEL_NAMES)  # a sheet of new texts has no labels
    if any(not keys[title] or keys[title] - keys[best] or required - keys[title] for title in titles):
        raise TagpipeError(
            f"{path} could have this table in the sheets {' and '.join(titles)}, whose columns differ. Give them the "
            "same headers to have them joined, or save the right one as a file of its own."
        )
    log.warning("%s: the sheets %s are joined.", path, " and ".join(titles))
    spelling = {header_key(name): name for name in tables[best].header}
    records = [
        (number, {spelling.get(header_key(name), name): cell for name, cell in zip(table.header, row, strict=True)})
        for table in map(tables.__getitem__, titles)
        for number, row in table.rows
    ]
    return from_records(f"{path} (sheets {' and '.join(titles)})", lambda: records, "row")


def _check_archive(path: Path, archive: zipfile.ZipFile) -> None:
    if not {"[Content_Types].xml", "mimetype", "xl/workbook.xml"}.intersection(archive.namelist()):
        raise TagpipeError(f"{path} is a zip archive. Unpack it, and give one of its files.")
    limits.require_small(path, sum(member.file_size for member in archive.infolist()))
    lacking = 0
    for sheet in (archive.read(name) for name in archive.namelist() if re.search(r"worksheets/[^/]+\.xml$", name)):
        lacking += len(_WITHOUT_VALUE.findall(sheet))
        # calamine allocates the whole rectangle around the values, and ends the process if it cannot.
        cells = _FILLED_CELL.findall(sheet) or [(b"A", b"1")]
        column, row = max({cell[0] for cell in cells}, key=lambda name: (len(name), name)).decode(), int(cells[-1][1])
        width = sum((ord(letter) - 64) * 26**place for place, letter in enumerate(reversed(column)))
        if width * row > max(limits.SHEET_CELLS, 50 * len(cells)):
            raise TagpipeError(
                f"{path} has values out to column {column} and row {row}, and is nearly empty. Delete the stray ones."
            )
    if lacking:
        message = "%s has %d cell(s) with an error such as #N/A, or a formula without a value. They are read as empty."
        log.warning(message, path, lacking)
