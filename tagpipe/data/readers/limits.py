"""Limits on input. Each is far above anything real, and exists so that a wrong file fails quickly."""

from pathlib import Path

from tagpipe.runtime.errors import TagpipeError

TEXT_BYTES = 16 << 20  # one cell
DOCUMENT_BYTES = 8 << 20  # one file in a folder of documents
LINE_BYTES = 64 << 20  # one line of a text file
NESTING = 16  # lists and objects within one cell
SHEET_CELLS = 30_000_000  # in the rectangle around the values of a sheet that is nearly empty
UNPACKED_BYTES = 256 << 30  # one file after decompression
# Text shrinks 3 to 50 times. A file may unpack to this many times its size, or to SMALL_BYTES if that is more.
UNPACKED_RATIO = 200
SMALL_BYTES = 256 << 20


def unpacked_limit(packed_bytes: int) -> int:
    return min(UNPACKED_BYTES, max(SMALL_BYTES, UNPACKED_RATIO * packed_bytes))


def require_small(path: Path, unpacked: int) -> None:
    if unpacked > (limit := unpacked_limit(path.stat().st_size)):
        raise TagpipeError(f"{path} unpacks to more than {limit >> 20:,} MB. If that is right, save it as CSV.")
