"""One run of a cell, and the store that keeps it from being repeated."""

import json
from pathlib import Path
from typing import Any

from tagpipe.benchmark.fitting import Fit, Watch, library_versions
from tagpipe.benchmark.results import FORMAT, Cell, Run
from tagpipe.benchmark.samples import take_samples
from tagpipe.benchmark.subject import Prepared
from tagpipe.config.settings import CONTROLS, MethodName, Settings
from tagpipe.graph.checkpoint import CheckpointFile
from tagpipe.runtime.errors import TagpipeError, log, recorded_warnings
from tagpipe.runtime.files import check_format, digest, read_document, require_unused, write_atomically
from tagpipe.runtime.processes import process_group


def run_key(cell: Cell, prepared: Prepared, seed: int) -> str:
    """A hash of everything that decides a run."""
    split, fields = prepared.subject.splits[seed], {"data_fingerprint", "method", "settings", "domains", "split"}
    decisive = cell.model_dump(mode="json", include=fields | ({"roles"} if cell.roles else set()))
    return digest([decisive, prepared.features.recipes, seed, split and split.fingerprint])


def checkpoint_of(cell: Cell, prepared: Prepared, seed: int) -> CheckpointFile:
    return CheckpointFile(digest([run_key(cell, prepared, seed), library_versions()]))


def run_once(
    prepared: Prepared,
    method: MethodName,
    settings: Settings,
    seed: int,
    checkpoint: CheckpointFile | None = None,
    sampled: bool = False,
    watch: Watch | None = None,
) -> tuple[Run, Fit]:
    graph = prepared.subject.graph
    with recorded_warnings() as warnings:
        fitted = prepared.fit(method, settings, seed, checkpoint, watch)
    run = fitted.scored(graph.y, prepared.subject.splits[seed]).updated(
        features=prepared.features.recipes,
        warnings=warnings,
        samples=take_samples(graph, fitted.embeddings, fitted.mined) if sampled else None,
    )
    if method.base not in CONTROLS:
        score = "" if run.val_accuracy is None else f"validation {run.val_accuracy:.1%} at epoch {run.epoch}, "
        pairs = "".join(f", {count:,} {name} pairs" for name, count in run.pairs.items())
        pairs += "" if run.mining_recall is None else f" (index recall {run.mining_recall:.0%})"
        log.info("%s, %s, seed %d: %s%.1f s%s", graph.name, method, seed, score, run.train_seconds, pairs)
    return run, fitted


def with_run(cell: Cell, run: Run, prepared: Prepared) -> Cell:
    cost = sum(block.cost_seconds for block in prepared.features.blocks)
    return cell.updated(runs=[*cell.runs, run], encoding_seconds=max(cell.encoding_seconds, cost))


class RunStore:
    """One file for each finished piece of work, named after everything that decides it."""

    def __init__(self, out: Path) -> None:
        self._folder = out / "runs"
        if process_group().is_main_process and not self._folder.is_dir():
            require_unused(out)
            self._folder.mkdir(parents=True, exist_ok=True)
        process_group().wait()

    def read(self, key: str, field: str = "run") -> Any:
        path = self._folder / f"{key}.json"
        if not path.exists():
            return None
        try:
            document = read_document(path)
        except TagpipeError:
            log.warning("%s is damaged, so that run is repeated.", path)
            return None
        check_format(document, FORMAT, path)
        return document[field]

    def write(self, key: str, value: Any, field: str = "run") -> None:
        write_atomically(self._folder / f"{key}.json", json.dumps({"format": FORMAT, field: value}))
