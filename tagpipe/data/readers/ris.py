"""RIS, the format in which literature databases and reference managers export, through rispy."""

import re
from itertools import islice

from tagpipe.data.readers import limits
from tagpipe.data.readers.rows import Table, from_records
from tagpipe.data.readers.text_files import TextFile
from tagpipe.runtime.errors import TagpipeError

_START = "TY  -"
_USUAL_NAMES = {"title": ("TI", "T1"), "abstract": ("AB", "N2"), "label": ("LB",)}


def is_ris(file: TextFile) -> bool:
    """Whether a record begins near the top. Some databases write a few lines above the records."""
    return any(line.startswith(_START) for line in islice(file.lines(limits.LINE_BYTES), 12))


def read_ris(file: TextFile) -> Table:
    """Return a row for each record. The columns are the tags, and `title`, `abstract` and `label`."""
    import rispy

    lines = [line.rstrip("\r\n") for line in file.lines() if line.strip()]
    if not (count := sum(line.startswith(_START) for line in lines)):
        raise TagpipeError(f"{file.path} has no record that begins with `{_START}`. Export it again as RIS.")
    tags = {line[:2] for line in lines if re.match(r"[A-Z]\w  -", line)} | {"UK"}
    entries = rispy.loads("\n".join(lines), mapping={tag: tag for tag in tags}, list_tags=list(tags - {"TY"}))
    if len(entries) != count:
        raise TagpipeError(f"{file.path} has a record that no `ER  -` ends. It is cut short: export it again.")
    for entry in entries:
        for name, usual in _USUAL_NAMES.items():
            if values := next((entry[tag] for tag in usual if any(entry.get(tag, ()))), None):
                entry[name] = " ".join(values)
        # Ovid writes `DO` twice.
        entry.update({tag: cell[0] for tag, cell in entry.items() if isinstance(cell, list) and len(set(cell)) == 1})
    return from_records(str(file.path), lambda: enumerate(entries, 1), "record")
