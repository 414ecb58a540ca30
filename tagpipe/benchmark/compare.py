"""Runs every cell of a study, without repeating a finished run. Several processes share the runs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tagpipe.benchmark.dataset import Dataset
from tagpipe.benchmark.results import RESULT_FILE, Cell, Result, Run
from tagpipe.benchmark.runs import RunSpec, with_run
from tagpipe.benchmark.store import RunStore
from tagpipe.benchmark.study import Study
from tagpipe.benchmark.verdicts import conclude
from tagpipe.config.method_name import MethodName
from tagpipe.pipeline.features import Model
from tagpipe.pipeline.fitting import snapshots_of
from tagpipe.runtime import processes
from tagpipe.runtime.errors import FAILURES, TagpipeError, cause_of, log, recorded_warnings, traceback_of


def compare(study: Study, out: Path | None = None) -> Result:
    """With `out`, each run is kept there as it finishes, and the result is written there at the end."""
    require_labels(study)
    store, cells = RunStore(out) if out else None, list[Cell]()
    for datasets in study.by_graph():
        for model in datasets[0].models:
            # `--layer auto` reads a split's labels, so then the splits have neither features nor training in common.
            for together in [[each] for each in datasets] if model.chooses_layer else [datasets]:
                cells += _cells(study, together, model, store)
    result = conclude(study.plan, cells, study.communities())
    if out and processes.process_group().is_main_process:
        result.save(out / RESULT_FILE)
    return result


def require_labels(study: Study) -> None:
    for dataset in study.datasets:
        if not dataset.graph.classes:
            raise TagpipeError(f"{dataset.graph.name} has no labels to compare on. Name them with --label-column.")


def _cells(study: Study, datasets: Sequence[Dataset], model: Model, store: RunStore | None) -> Iterator[Cell]:
    """Yield one model's cells on one graph's splits. A method that fails keeps its error, and the others go on."""
    group, name, reused = processes.process_group(), datasets[0].graph.name, 0
    splits = {method: [each for each in datasets if study.can_run(method, each.split_name)] for method in study.methods}
    cells = {method: [study.empty_cell(each, model, method) for each in own] for method, own in splits.items() if own}

    def fail(method: MethodName, error: Exception) -> None:
        cause, traceback = cause_of(error), traceback_of(error)
        log.warning("%s on %s with %s failed: %s", method, name, model.label, traceback or cause)
        cells[method] = [cell.updated(error=cause, traceback=traceback) for cell in cells[method]]

    try:
        for row, (seed, encoded) in enumerate(study.encoded(datasets[0], model)):
            for method in cells:
                specs = [study.spec(each, encoded, method, seed) for each in splits[method]]
                cells[method] = [
                    cell.updated(settings=spec.cell.settings, warnings=spec.cell.warnings)
                    for cell, spec in zip(cells[method], specs, strict=True)
                ]
                if cells[method][0].error or not group.takes(_turn(study, method, row)):
                    continue
                stored = [_stored(study, spec, store) for spec in specs]
                reused += sum(map(bool, stored))
                try:
                    new = _run([spec for spec, run in zip(specs, stored, strict=True) if not run], store, row == 0)
                    runs = [run or new.pop(0) for run in stored]
                    cells[method] = [with_run(*pair, encoded) for pair in zip(cells[method], runs, strict=True)]
                except FAILURES as error:
                    fail(method, error)
    except FAILURES as error:  # in encoding
        if group.size > 1 and not isinstance(error, processes.SharedError):
            raise
        for method in cells:
            fail(method, error)
    if reused := sum(group.gather(reused)):
        log.info("%s, %s: %d finished run(s) were reused.", name, model.label, reused)
    for shares in zip(*group.gather([cell for own in cells.values() for cell in own]), strict=True):
        failed = next((share for share in shares if share.error), None)
        runs = sorted((run for share in shares for run in share.runs), key=lambda run: study.plan.seeds.index(run.seed))
        cost = max(share.encoding_seconds for share in shares)
        yield (failed or shares[0]).updated(runs=[] if failed else runs, encoding_seconds=cost)


def _turn(study: Study, method: MethodName, row: int) -> int:
    """Rotate runs over the ranks, so that slow methods are spread evenly. Untrained ones cost little, and go apart."""
    peers = [each for each in study.methods if (each in study.trained) == (method in study.trained)]
    return row * len(peers) + (peers.index(method) + row) % len(peers)


def _stored(study: Study, spec: RunSpec, store: RunStore | None) -> Run | None:
    run = store.read(spec, Run.parse) if store else None
    if run and study.plan.score == "macro-f1" and not (run.outcomes and run.outcomes.classes):
        log.info("%s is run again: it was stored without the predicted classes, which macro-F1 needs.", spec.method)
        return None
    return run


def _run(specs: Sequence[RunSpec], store: RunStore | None, sampled: bool) -> list[Run]:
    """Run one seed of one method under each split. Pre-training sees no label, so the splits share it."""
    if not specs:
        return []
    if len(specs) > 1 and specs[0].cell.kind == "supervised":
        return [run for spec in specs for run in _run([spec], store, sampled)]
    runs, first = [], max(specs, key=lambda spec: spec.selects)  # one that has checkpoints to choose from, if any does
    with processes.alone():
        checkpoint, warnings = first.checkpoint(), list[str]()
        if len(specs) > 1:
            with recorded_warnings() as warnings:
                snapshots = list(snapshots_of(first.encoded, first.settings, first.labels, first.seed, checkpoint))
            specs = [replace(spec, snapshots=snapshots if spec.selects else snapshots[-1:]) for spec in specs]
        for spec in specs:
            run, _ = spec.run(checkpoint, sampled and store is not None)
            runs.append(run.updated(warnings=[*warnings, *run.warnings]))
            if store:
                store.write(spec, runs[-1].model_dump(mode="json"))
    checkpoint.remove()
    return runs
