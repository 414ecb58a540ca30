"""Running every cell of a study, without repeating a finished run. Several processes share the runs."""

from collections.abc import Iterator
from pathlib import Path

from tagpipe.benchmark.dataset import Dataset
from tagpipe.benchmark.results import RESULT_FILE, Cell, Result, Run
from tagpipe.benchmark.runs import RunSpec, with_run
from tagpipe.benchmark.store import RunStore
from tagpipe.benchmark.study import Study
from tagpipe.benchmark.verdicts import conclude
from tagpipe.config.method_name import MethodName
from tagpipe.pipeline.features import Model
from tagpipe.runtime import processes
from tagpipe.runtime.errors import FAILURES, TagpipeError, cause_of, log, traceback_of


def compare(study: Study, out: Path | None = None) -> Result:
    """With `out`, each run is kept there as it finishes, and the result is written there at the end."""
    for dataset in study.datasets:
        if not dataset.graph.classes:
            raise TagpipeError(f"{dataset.graph.name} has no labels to compare on. Name them with --label-column.")
    store = RunStore(out) if out else None
    cells = [cell for each in study.datasets for model in each.models for cell in _cells(study, each, model, store)]
    result = conclude(study.plan, cells)
    if out and processes.process_group().is_main_process:
        result.save(out / RESULT_FILE)
    return result


def _cells(study: Study, dataset: Dataset, model: Model, store: RunStore | None) -> Iterator[Cell]:
    """One model's cells on one graph. A cell that fails keeps its error and no score, and the others go on."""
    group, reused = processes.process_group(), 0
    cells = {method: study.empty_cell(dataset, model, method) for method in study.methods}

    def fail(method: MethodName, error: Exception) -> None:
        cause, traceback = cause_of(error), traceback_of(error)
        log.warning("%s on %s with %s failed: %s", method, dataset.graph.name, model.label, traceback or cause)
        cells[method] = cells[method].updated(error=cause, traceback=traceback)

    try:
        for row, (seed, encoded) in enumerate(study.encoded(dataset, model)):
            for method in cells:
                spec = study.spec(dataset, encoded, method, seed)
                cell = cells[method] = cells[method].updated(settings=spec.cell.settings)
                if cell.error or not group.takes(_turn(study, method, row)):
                    continue
                stored = store and store.read(spec, Run.parse)
                reused += bool(stored)
                try:
                    cells[method] = with_run(cell, stored or _run(spec, store, sampled=row == 0), encoded)
                except FAILURES as error:
                    fail(method, error)
    except FAILURES as error:  # in encoding
        if group.size > 1 and not isinstance(error, processes.SharedError):
            raise
        for method in cells:
            fail(method, error)
    if reused := sum(group.gather(reused)):
        log.info("%s, %s: %d finished run(s) were reused.", dataset.graph.name, model.label, reused)
    for shares in zip(*group.gather(list(cells.values())), strict=True):
        failed = next((share for share in shares if share.error), None)
        runs = sorted((run for share in shares for run in share.runs), key=lambda run: study.plan.seeds.index(run.seed))
        cost = max(share.encoding_seconds for share in shares)
        yield (failed or shares[0]).updated(runs=[] if failed else runs, encoding_seconds=cost)


def _turn(study: Study, method: MethodName, row: int) -> int:
    """Rotate runs over the ranks, so that slow methods are spread evenly. Controls cost little, and rotate apart."""
    is_control = {each: kind.kind == "control" for each, kind in study.classes.items()}
    peers = [each for each in study.methods if is_control[each] == is_control[method]]
    return row * len(peers) + (peers.index(method) + row) % len(peers)


def _run(spec: RunSpec, store: RunStore | None, sampled: bool) -> Run:
    with processes.alone():
        checkpoint = spec.checkpoint()
        run, _ = spec.run(checkpoint, sampled and store is not None)
    if store:
        store.write(spec, run.model_dump(mode="json"))
    checkpoint.remove()
    return run
