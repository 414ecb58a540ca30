"""Text files, gzipped or not, as lines."""

import codecs
import gzip
import io
import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

from tagpipe.data.readers import limits
from tagpipe.runtime.errors import TagpipeError, first_line, log

_CHUNK = 1 << 20


def open_bytes(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        packed = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if packed else path.open("rb")  # type: ignore[return-value]


def chunks(path: Path) -> Iterator[bytes]:
    """The file's bytes after decompression, within the limit."""
    room = limit = limits.unpacked_limit(path.stat().st_size)
    try:
        with open_bytes(path) as file:
            while chunk := file.read(_CHUNK):
                room -= len(chunk)
                if room < 0:
                    raise TagpipeError(
                        f"{path} unpacks to more than {limit >> 20:,} MB. If that is right, unpack it first."
                    )
                yield chunk
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise TagpipeError(f"{path} is cut short or damaged ({first_line(error)}). Copy it again.") from error


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str

    @classmethod
    def checked(cls, path: Path, encoding: str | None) -> Self:
        """Read the file through once, so that nothing found in it later can be a matter of bytes."""
        file = cls(path, encoding or json.detect_encoding(next(chunks(path), b"")))
        problem = file._undecodable()
        if problem and not encoding and file.encoding == "utf-8" and not cls(path, "cp1252")._undecodable():
            log.warning("%s is not UTF-8, so it is read as Windows-1252. If that is wrong, use --encoding.", path)
            return cls(path, "cp1252")
        if problem:
            raise TagpipeError(f"{path} is not {file.encoding} text ({problem}). Save it as UTF-8, or use --encoding.")
        return file

    def _undecodable(self) -> str | None:
        try:
            "".encode(self.encoding)
        except LookupError:
            raise TagpipeError(f"Unknown --encoding {self.encoding!r}. Use a name such as utf-8 or cp1251.") from None
        decoder, line, since_break = codecs.getincrementaldecoder(self.encoding)(), 1, 0
        try:
            for chunk in chunks(self.path):
                text = decoder.decode(chunk)
                line += text.count("\n")
                since_break = 0 if "\n" in text or "\r" in text else since_break + len(chunk)
                if since_break > limits.LINE_BYTES:
                    raise TagpipeError(f"{self.path}, line {line} is over {limits.LINE_BYTES >> 20} MB. Is it a table?")
            decoder.decode(b"", final=True)
        except UnicodeDecodeError as error:
            line += error.object[: error.start].count(b"\n")
            return f"line {line} has the byte {error.object[error.start]:#x}"
        return None

    def lines(self) -> Iterator[str]:
        with io.TextIOWrapper(open_bytes(self.path), self.encoding, newline="") as file:
            for line in file:
                # Joined files have a byte-order mark in the middle, and DOS tools end a file with Ctrl-Z.
                if line := line.removeprefix("\ufeff").removesuffix("\x1a"):
                    yield line
