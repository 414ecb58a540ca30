"""The state of a long training run, kept in the cache so that a killed run goes on to the same result."""

import io
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from tagpipe.runtime.errors import TagpipeError, log
from tagpipe.runtime.files import cache_folder, digest, write_atomically
from tagpipe.runtime.processes import process_group

EVERY_SECONDS = 60.0


class CheckpointFile:
    def __init__(self, key: str) -> None:
        """`key` is a hash of everything that decides the run, the libraries' versions included."""
        self._path: Path = cache_folder() / "checkpoints" / f"{key}.checkpoint"
        self._saved_at = time.monotonic()
        self._writes = process_group().is_main_process
        self._exists = False
        self._writable = True

    def exists(self) -> bool:
        return self._path.is_file()

    def load(self) -> dict[str, Any] | None:
        """The main process reads it for all, so that every process goes on from one step."""
        content = process_group().gather(self._path.read_bytes() if self._writes and self._path.is_file() else None)[0]
        if content is None:
            return None
        if content[:32] != digest(content[32:]).encode():
            log.warning("The checkpoint %s is damaged, so training starts again.", self._path)
            return None
        self._exists = True
        return self.decode(content[32:])

    @staticmethod
    def encode(state: dict[str, Any]) -> bytes:
        torch.save(state, content := io.BytesIO())
        return content.getvalue()

    @staticmethod
    def decode(content: bytes) -> dict[str, Any]:
        return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)

    def is_due(self, finished: bool) -> bool:
        """A run long enough to be saved is also saved at its end: the command may have other seeds to go."""
        due = time.monotonic() - self._saved_at >= EVERY_SECONDS or (finished and self._exists)
        return self._writes and self._writable and due

    def save(self, state: dict[str, Any]) -> None:
        content = self.encode(state)
        try:
            write_atomically(self._path, digest(content).encode() + content)
        except TagpipeError as error:
            cause = getattr(error.__cause__, "strerror", None)
            log.warning(
                "Cannot keep checkpoints in %s: %s. Training goes on, but would start again if it were killed. Set "
                "TAGPIPE_CACHE to a writable folder with room.",
                self._path.parent,
                cause,
            )
            self._writable = False
            return
        self._saved_at = time.monotonic()
        self._exists = True

    def remove(self) -> None:
        if self._writes and self._exists:
            with suppress(OSError):  # the cache may be read-only
                self._path.unlink()
