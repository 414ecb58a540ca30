"""Finished runs on disk, so that none is repeated while its settings and its code are the same."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from tagpipe.benchmark.results import FORMAT
from tagpipe.benchmark.runs import RunSpec
from tagpipe.config.migrations import format_2_key_settings
from tagpipe.runtime.errors import TagpipeError, log
from tagpipe.runtime.files import check_format, digest, read_document, require_unused, write_atomically
from tagpipe.runtime.processes import process_group

Stored = TypeVar("Stored")


class RunStore:
    """One file for each piece of work. `part` names one of several that a run's settings decide."""

    def __init__(self, out: Path) -> None:
        self._folder = out / "runs"
        if process_group().is_main_process and not self._folder.is_dir():
            require_unused(out)
            self._folder.mkdir(parents=True, exist_ok=True)
        process_group().wait()

    def _path(self, key: str, part: str | None) -> Path:
        return self._folder / f"{key if part is None else digest([part, key])}.json"

    def read(self, spec: RunSpec, parse: Callable[[Any], Stored], part: str | None = None) -> Stored | None:
        """Return the stored value, or None if it must be computed. A warning says why a stored one is not used."""
        path = self._path(spec.key(), part)
        what = f"{spec.cell.method} on {spec.cell.data}"
        if not path.exists():
            path = self._path(spec.key(format_2_key_settings(spec.settings.recorded())), part)
        if not path.exists():
            return None
        try:
            document = read_document(path)
        except TagpipeError:
            document = {}
        if isinstance(document.get("format"), int):
            check_format(document, FORMAT, path)
        try:
            value = parse(document["run" if part is None else "diagnosis"])
            before = dict(document.get("versions", {}))
        except (LookupError, TypeError, ValueError):
            log.warning("%s is damaged, so that run is repeated.", path)
            return None
        now = spec.settings.versions()
        if changed := sorted(name for name in before | now if before.get(name) != now.get(name)):
            log.warning("%s is run again, because the code of %s has changed.", what, " and ".join(changed))
            return None
        return value

    def write(self, spec: RunSpec, value: Any, part: str | None = None) -> None:
        document = {
            "format": FORMAT,
            "versions": spec.settings.versions(),
            "run" if part is None else "diagnosis": value,
        }
        write_atomically(self._path(spec.key(), part), json.dumps(document))
