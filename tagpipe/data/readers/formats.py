"""Opening a table in any format, from a file, the Hub or a Python object."""

import io
import json
import re
import warnings
import zipfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from tagpipe.data.readers import limits
from tagpipe.data.readers.delimited import read_delimited, with_header
from tagpipe.data.readers.rows import Rows, Table, header_key
from tagpipe.data.readers.text_files import TextFile, chunks
from tagpipe.runtime.errors import TagpipeError, first_line, log

SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".edgelist", ".jsonl", ".ndjson", ".json", ".parquet", ".xlsx")
HUB_PREFIX = "hf:"


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def open_table(source: Any, known: Collection[str], encoding: str | None = None) -> Table:
    """`known` are the column names that the caller can use. They tell the header from a title above it."""
    if not isinstance(source, str | Path):
        return _from_object(source)
    if str(source).startswith(HUB_PREFIX):
        return _from_hub(str(source))
    path, keys = Path(source).expanduser(), {header_key(name) for name in known}
    try:
        start = next(chunks(path), b"")
    except OSError as error:
        raise TagpipeError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if start.startswith(b"PAR1"):
        return _from_parquet(path)
    if start.startswith(b"PK\3\4"):
        return _from_workbook(path, keys)
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise TagpipeError(f"{path} is an old .xls workbook, or has a password. Save it as a plain .xlsx or as CSV.")
    if suffix_of(path) in (".parquet", ".xlsx"):
        raise TagpipeError(f"{path} does not hold what its name says. Save it again, or correct the name.")
    file = TextFile.checked(path, encoding)
    return _from_json(file) if suffix_of(path) in (".jsonl", ".ndjson", ".json") else read_delimited(file, keys)


def _seekable(path: Path) -> Path | io.BytesIO:
    return io.BytesIO(b"".join(chunks(path))) if path.suffix.lower() == ".gz" else path


def _require_small(path: Path, unpacked: int) -> None:
    if unpacked > (limit := limits.unpacked_limit(path.stat().st_size)):
        raise TagpipeError(f"{path} unpacks to more than {limit >> 20:,} MB. If that is right, save it as CSV.")


def _from_json(file: TextFile) -> Table:
    """JSON Lines, or one array of objects. Objects may differ in their keys, so a first pass collects them."""
    header = list(dict.fromkeys(key for _, record in _json_records(file) for key in record))
    if not header and not _is_array(file):
        raise TagpipeError(f"{file.path} is empty. It needs one JSON object on each line; write [] for no edges.")
    rows = ((number, [record.get(key) for key in header]) for number, record in _json_records(file))
    return Table(str(file.path), header or ["source", "target"], rows, "item" if _is_array(file) else "line")


def _is_array(file: TextFile) -> bool:
    return next((line.lstrip() for line in file.lines() if line.strip()), "").startswith("[")


def _json_records(file: TextFile) -> Iterator[tuple[int, dict[str, Any]]]:
    # Numbers stay as they were typed, since 1e3 may be an id. Only 7.0, which pandas writes for 7, is undone.
    decoder = json.JSONDecoder(parse_int=str, parse_float=lambda typed: typed.removesuffix(".0"))

    def decoded(number: int, text: str) -> Any:
        try:
            return decoder.decode(text)
        except json.JSONDecodeError as error:
            raise TagpipeError(
                f"{file.path}, line {number + error.lineno - 1} is not valid JSON ({error.msg}). The file should "
                "hold one object on each line, or one array of objects."
            ) from error
        except RecursionError:
            raise TagpipeError(
                f"{file.path}, line {number} is nested more than {limits.NESTING} deep. Flatten it."
            ) from None

    records: Iterable[tuple[int, Any]]
    if _is_array(file):
        records = enumerate(decoded(1, "".join(file.lines())), 1)
    else:
        records = ((at, decoded(at, line.rstrip())) for at, line in enumerate(file.lines(), 1) if line.strip())
    for number, record in records:
        if not isinstance(record, dict):
            raise TagpipeError(f'{file.path}: entry {number} is not an object such as {{"id": "a", "text": "..."}}.')
        if any(value is not None for value in record.values()):
            yield number, record


def _from_parquet(path: Path) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def damaged(error: Exception) -> TagpipeError:
        return TagpipeError(f"{path} is not a sound Parquet file ({first_line(error)}). Save or copy it again.")

    try:
        file = pq.ParquetFile(_seekable(path))
    except (pa.ArrowException, OSError) as error:
        raise damaged(error) from error
    _require_small(path, sum(file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups)))

    def rows() -> Rows:
        try:
            yield from _arrow_rows(file.iter_batches(8192))
        except (pa.ArrowException, OSError) as error:
            raise damaged(error) from error

    return Table(str(path), file.schema_arrow.names, rows(), "row")


def _arrow_rows(batches: Iterable[Any]) -> Rows:
    rows = (row for batch in batches for row in zip(*(column.to_pylist() for column in batch.columns), strict=True))
    return enumerate(rows, 1)


def _from_workbook(path: Path, known: Collection[str]) -> Table:
    """The sheet whose header has the most known names."""
    import openpyxl

    content = io.BytesIO(b"".join(chunks(path)))

    def rows(sheet: Any) -> Rows:
        sheet.reset_dimensions()  # some programs store a wrong size
        return enumerate(sheet.iter_rows(values_only=True), 1)

    try:
        _require_small(path, sum(member.file_size for member in zipfile.ZipFile(content).infolist()))
        with warnings.catch_warnings(action="ignore"):  # about styles
            book = openpyxl.load_workbook(content, read_only=True, data_only=True)
        sheets = {sheet.title: list(rows(sheet)) for sheet in book.worksheets}
    except TagpipeError:
        raise
    except Exception as error:  # from zipfile, the XML parser or openpyxl
        raise TagpipeError(f"{path} is not a sound .xlsx workbook ({first_line(error)}). Save it again.") from error
    tables = []
    for title, records in sheets.items():
        width = max((len(row) for _, row in records), default=0)
        if any(cell is not None for _, row in records for cell in row):
            padded = ((number, [*row, *[None] * (width - len(row))]) for number, row in records)
            tables.append(with_header(f"{path} (sheet {title})", padded, known, "row"))
    if not tables:
        raise TagpipeError(f"{path} is empty. It needs at least a header.")
    merits = [sum(header_key(name) in known for name in table.header) for table in tables]
    best = tables[merits.index(max(merits))]
    if merits.count(max(merits)) > 1:
        log.warning("Several sheets could hold this table. Only %s is read.", best.name)
    return best


def _from_hub(address: str) -> Table:
    """`hf:owner/name`, with an optional `:configuration` and `@split`."""
    import datasets

    match = re.fullmatch(r"([^:@]+)(?::([^@]+))?(?:@(.+))?", address.removeprefix(HUB_PREFIX))
    if match is None:
        raise TagpipeError(f"Bad address {address!r}. Write hf:owner/name, with an optional :configuration and @split.")
    try:
        loaded = datasets.load_dataset(match[1], match[2], split=match[3])
    except Exception as error:  # datasets passes on those of the Hub, fsspec and Arrow
        raise TagpipeError(f"Cannot load {address}: {first_line(error)}. Check the name and your access.") from error
    return _from_dataset(loaded, address)


def _from_dataset(dataset: Any, name: str) -> Table:
    import datasets

    if isinstance(dataset, datasets.DatasetDict):
        several = len(dataset) > 1 and not any("split" in part.column_names for part in dataset.values())
        parts = [part.add_column("split", [str(key)] * len(part)) if several else part for key, part in dataset.items()]
        dataset = datasets.concatenate_datasets(parts)
    named = {
        index: dict(enumerate(feature.names))
        for index, feature in enumerate(dataset.features[column] for column in dataset.column_names)
        if isinstance(feature, datasets.ClassLabel)
    }
    rows = (
        (number, [named[index].get(cell) if index in named else cell for index, cell in enumerate(row)])
        for number, row in _arrow_rows(dataset.with_format("arrow").iter(8192))
    )
    return Table(name, dataset.column_names, rows, "row")


def _from_object(source: Any) -> Table:
    import pandas as pd

    if type(source).__module__.startswith("datasets."):
        return _from_dataset(source, "the Dataset")
    if not isinstance(source, pd.DataFrame):
        raise TagpipeError(f"Cannot read a {type(source).__name__}. Pass a path, a DataFrame, a Dataset or a PyG Data.")
    if source.index.name is not None and source.index.name not in source.columns:
        source = source.reset_index()
    elif not source.index.equals(pd.RangeIndex(len(source))) and "index" not in source.columns:
        source = source.reset_index(names="index")  # edges refer to the index, and not to positions
    cells = source.astype(object).where(source.notna(), None)
    return Table(
        "the DataFrame", list(map(str, source.columns)), enumerate(cells.itertuples(index=False, name=None), 1), "row"
    )
