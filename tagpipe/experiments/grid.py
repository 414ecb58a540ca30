"""Running every cell of a study, without repeating a finished run."""

import json
from collections.abc import Iterator
from pathlib import Path

from tagpipe.core.errors import TagpipeError, first_line, log, recorded_warnings
from tagpipe.core.files import check_format, digest, read_document, require_unused, write_atomically
from tagpipe.core.results import FORMAT, RESULT_FILE, Cell, Result, Run
from tagpipe.core.settings import CONTROLS, MethodName
from tagpipe.experiments.featurise import Model
from tagpipe.experiments.fitting import Fit, fit
from tagpipe.experiments.samples import take_samples
from tagpipe.experiments.study import Prepared, Study, Subject
from tagpipe.experiments.verdicts import conclude


def run_once(study: Study, prepared: Prepared, method: MethodName, seed: int, sampled: bool) -> tuple[Run, Fit]:
    graph, split = prepared.subject.graph, prepared.subject.splits[seed]
    inputs = prepared.inputs
    with recorded_warnings() as warnings:
        fitted = fit(inputs, graph.y, split, method, study.settings(graph, method), seed)
    run = fitted.scored(graph.y, split).updated(
        features=[block.recipe for block in prepared.features.blocks],
        warnings=warnings,
        samples=take_samples(graph, fitted.embeddings, fitted.snapshot.mined) if sampled else None,
    )
    if method.base not in CONTROLS:
        score = "" if run.val_accuracy is None else f"validation {run.val_accuracy:.1%} at epoch {run.epoch}, "
        pairs = "".join(f", {count:,} {name} pairs" for name, count in run.pairs.items())
        log.info("%s, %s, seed %d: %s%.1f s%s", graph.name, method, seed, score, run.train_seconds, pairs)
    return run, fitted


def with_run(cell: Cell, run: Run, prepared: Prepared) -> Cell:
    cost = sum(block.cost_seconds for block in prepared.features.blocks)
    return cell.updated(runs=[*cell.runs, run], encoding_seconds=max(cell.encoding_seconds, cost))


class RunStore:
    """One file for each finished run, named after everything that decides it."""

    def __init__(self, out: Path) -> None:
        self._folder = out / "runs"
        if not self._folder.is_dir():
            require_unused(out)
            self._folder.mkdir(parents=True, exist_ok=True)

    def path(self, cell: Cell, prepared: Prepared, seed: int) -> Path:
        split = prepared.subject.splits[seed]
        decisive = cell.model_dump(mode="json", include={"data_fingerprint", "method", "settings", "domains", "split"})
        recipes = [block.recipe for block in prepared.features.blocks]
        return self._folder / f"{digest([decisive, recipes, seed, split and split.fingerprint])}.json"

    @staticmethod
    def read(path: Path) -> Run | None:
        if not path.exists():
            return None
        try:
            document = read_document(path)
        except TagpipeError:
            log.warning("%s is damaged, so that run is repeated.", path)
            return None
        check_format(document, FORMAT, path)
        return Run.parse(document["run"], f"key in {path}:")

    @staticmethod
    def write(path: Path, run: Run) -> None:
        write_atomically(path, json.dumps({"format": FORMAT, "run": run.model_dump(mode="json")}))


def compare(study: Study, out: Path | None = None) -> Result:
    """With `out`, each run is kept there as it finishes, and the result is written there at the end."""
    for subject in study.subjects:
        if not subject.graph.classes:
            raise TagpipeError(f"{subject.graph.name} has no labels to compare on. Name them with --label-column.")
    store = RunStore(out) if out else None
    cells = [
        cell for subject in study.subjects for model in subject.models for cell in _cells(study, subject, model, store)
    ]
    result = conclude(study.plan, cells)
    if out:
        result.save(out / RESULT_FILE)
    return result


def _cells(study: Study, subject: Subject, model: Model, store: RunStore | None) -> Iterator[Cell]:
    """One model's cells on one graph. A cell that fails keeps its error and no score, and the others go on."""
    cells = {method: study.empty_cell(subject, model, method) for method in study.methods}
    reused = 0

    def fail(method: MethodName, error: Exception) -> None:
        cause = str(error) if isinstance(error, TagpipeError) else f"{type(error).__name__}: {first_line(error)}"
        log.warning("%s on %s with %s failed: %s", method, subject.graph.name, model.label, cause)
        cells[method] = cells[method].updated(error=cause, runs=[])

    try:
        for seed, prepared in study.prepare(subject, model):
            for method in (method for method in cells if not cells[method].error):
                path = store.path(cells[method], prepared, seed) if store else None
                run = RunStore.read(path) if path else None
                reused += run is not None
                try:
                    if run is None:
                        sampled = store is not None and seed == study.plan.seeds[0]
                        run, _ = run_once(study, prepared, method, seed, sampled)
                        if path:
                            RunStore.write(path, run)
                    cells[method] = with_run(cells[method], run, prepared)
                except (ValueError, RuntimeError, MemoryError) as error:
                    fail(method, error)
    except (ValueError, RuntimeError, MemoryError) as error:  # in encoding
        for method in cells:
            fail(method, error)
    if reused:
        log.info("%s, %s: %d finished run(s) were reused.", subject.graph.name, model.label, reused)
    yield from cells.values()
