"""Running every cell of a study, without repeating a finished run. Several processes share the runs."""

from collections.abc import Iterator
from pathlib import Path

from tagpipe.benchmark.results import RESULT_FILE, Cell, Result, Run
from tagpipe.benchmark.runs import RunStore, checkpoint_of, run_key, run_once, with_run
from tagpipe.benchmark.study import Study
from tagpipe.benchmark.subject import Prepared, Subject
from tagpipe.benchmark.verdicts import conclude
from tagpipe.config.settings import CONTROLS, MethodName
from tagpipe.pipeline.features import Model
from tagpipe.runtime import processes
from tagpipe.runtime.errors import FAILURES, TagpipeError, cause_of, log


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
    if out and processes.process_group().is_main_process:
        result.save(out / RESULT_FILE)
    return result


def _cells(study: Study, subject: Subject, model: Model, store: RunStore | None) -> Iterator[Cell]:
    """One model's cells on one graph. A cell that fails keeps its error and no score, and the others go on."""
    group, reused = processes.process_group(), 0
    cells = {method: study.empty_cell(subject, model, method) for method in study.methods}

    def fail(method: MethodName, error: Exception) -> None:
        cause = cause_of(error)
        log.warning("%s on %s with %s failed: %s", method, subject.graph.name, model.label, cause)
        cells[method] = cells[method].updated(error=cause)

    try:
        for row, (seed, prepared) in enumerate(study.prepare(subject, model)):
            for method in cells:
                cell = cells[method] = cells[method].updated(settings=study.settings(prepared, method).used_by(method))
                if cell.error or not group.takes(_turn(study.methods, method, row)):
                    continue
                stored = store and store.read(run_key(cell, prepared, seed))
                reused += bool(stored)
                try:
                    run = (
                        Run.parse(stored, "key of a stored run") if stored else _run(study, cell, prepared, seed, store)
                    )
                    cells[method] = with_run(cell, run, prepared)
                except FAILURES as error:
                    fail(method, error)
    except FAILURES as error:  # in encoding
        if group.size > 1 and not isinstance(error, processes.SharedError):
            raise
        for method in cells:
            fail(method, error)
    if reused := sum(group.gather(reused)):
        log.info("%s, %s: %d finished run(s) were reused.", subject.graph.name, model.label, reused)
    for shares in zip(*group.gather(list(cells.values())), strict=True):
        cause = next((share.error for share in shares if share.error), None)
        runs = sorted((run for share in shares for run in share.runs), key=lambda run: study.plan.seeds.index(run.seed))
        cost = max(share.encoding_seconds for share in shares)
        yield shares[0].updated(error=cause, runs=[] if cause else runs, encoding_seconds=cost)


def _turn(methods: list[MethodName], method: MethodName, row: int) -> int:
    """Controls cost little, so they are dealt apart. The deal shifts with each seed, so a slow method goes round."""
    peers = [each for each in methods if (each.base in CONTROLS) == (method.base in CONTROLS)]
    return row * len(peers) + (peers.index(method) + row) % len(peers)


def _run(study: Study, cell: Cell, prepared: Prepared, seed: int, store: RunStore | None) -> Run:
    method, sampled = MethodName.parse(cell.method), store is not None and seed == study.plan.seeds[0]
    with processes.alone():
        checkpoint = checkpoint_of(cell, prepared, seed)
        run, _ = run_once(prepared, method, study.settings(prepared, method), seed, checkpoint, sampled)
    if store:
        store.write(run_key(cell, prepared, seed), run.model_dump(mode="json"))
    checkpoint.remove()
    return run
