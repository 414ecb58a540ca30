"""Runs every cell of an experiment, without repeating a finished run. Several processes share the runs."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tagpipe.benchmark.experiment import Experiment
from tagpipe.benchmark.results import RESULT_FILE, Cell, Result, Run
from tagpipe.benchmark.runs import RunSpec
from tagpipe.benchmark.store import RunStore
from tagpipe.benchmark.task import Task
from tagpipe.benchmark.verdicts import conclude
from tagpipe.config.method_name import MethodName
from tagpipe.pipeline.featurizer import Featurizer
from tagpipe.runtime import processes
from tagpipe.runtime.errors import FAILURES, TagpipeError, cause_of, log, traceback_of


def compare(experiment: Experiment, out: Path | None = None) -> Result:
    """With `out`, each run is kept there as it finishes, and the result is written there at the end."""
    require_labels(experiment)
    store, cells = RunStore(out) if out else None, list[Cell]()
    for graph, tasks in experiment.tasks.items():
        for featurizer in experiment.featurizers[graph]:
            # `--layer auto` reads a split's labels, so then the splits have neither features nor training in common.
            for together in [[task] for task in tasks] if featurizer.chooses_layer else [tasks]:
                cells += _cells(experiment, together, featurizer, store)
    result = conclude(experiment.plan, cells, experiment.communities())
    if out and processes.process_group().is_main_process:
        result.save(out / RESULT_FILE)
    return result


def require_labels(experiment: Experiment) -> None:
    for graph, tasks in experiment.tasks.items():
        if not tasks[0].graph.classes:
            raise TagpipeError(f"{graph} has no labels to compare on. Name them with --label-column.")


def _cells(
    experiment: Experiment, tasks: Sequence[Task], featurizer: Featurizer, store: RunStore | None
) -> Iterator[Cell]:
    """Yield one model's cells on one graph's splits. A method that fails keeps its error, and the others go on."""
    group, graph, seeds, reused = processes.process_group(), tasks[0].graph.name, experiment.plan.seeds, 0
    cells = {
        method: [
            experiment.empty_cell(t, featurizer, method) for t in tasks if experiment.can_run(method, t.split_name)
        ]
        for method in experiment.methods
    }

    def fail(method: MethodName, error: Exception) -> None:
        cause, traceback = cause_of(error), traceback_of(error)
        log.warning("%s on %s with %s failed: %s", method, graph, featurizer.label, traceback or cause)
        cells[method] = [cell.updated(error=cause, traceback=traceback) for cell in cells[method]]

    try:
        for specs in experiment.runs(tasks, featurizer):
            method, row = specs[0].settings.name, seeds.index(specs[0].seed)
            if cells[method][0].error:
                continue
            cells[method] = [spec.cell_with(cell.runs) for spec, cell in zip(specs, cells[method], strict=True)]
            if not group.takes(_turn(experiment, method, row)):
                continue
            stored = [_stored(spec, store) for spec in specs]
            reused += sum(map(bool, stored))
            try:
                new = _run([spec for spec, run in zip(specs, stored, strict=True) if not run], store, row == 0)
            except FAILURES as error:
                fail(method, error)
                continue
            runs = [run or new.pop(0) for run in stored]
            cells[method] = [
                cell.updated(runs=[*cell.runs, run]) for cell, run in zip(cells[method], runs, strict=True)
            ]
    except FAILURES as error:  # in encoding
        if group.size > 1 and not isinstance(error, processes.SharedError):
            raise
        for method in cells:
            fail(method, error)
    if reused := sum(group.gather(reused)):
        log.info("%s, %s: %d finished run(s) were reused.", graph, featurizer.label, reused)
    for shares in zip(*group.gather([cell for own in cells.values() for cell in own]), strict=True):
        failed = next((share for share in shares if share.error), None)
        runs = sorted((run for share in shares for run in share.runs), key=lambda run: seeds.index(run.seed))
        yield (failed or shares[0]).updated(runs=[] if failed else runs)


def _turn(experiment: Experiment, method: MethodName, row: int) -> int:
    """Rotate runs over the ranks, so that slow methods are spread evenly. Untrained ones cost little, and go apart."""
    peers = [name for name, each in experiment.methods.items() if each.trains == experiment.methods[method].trains]
    return row * len(peers) + (peers.index(method) + row) % len(peers)


def _stored(spec: RunSpec, store: RunStore | None) -> Run | None:
    run = store.read(spec, Run.parse) if store else None
    return run and run.updated(truncated_share=spec.featurizer.truncated_share)


def _run(specs: Sequence[RunSpec], store: RunStore | None, sampled: bool) -> list[Run]:
    """Run one seed of one method under each split. Pre-training sees no label, so the splits share it."""
    if not specs:
        return []
    if len(specs) > 1 and specs[0].cell.kind == "supervised":
        return [run for spec in specs for run in _run([spec], store, sampled)]
    runs = []
    with processes.alone():
        checkpoint = specs[0].checkpoint()
        embedder = specs[0].pretrain(checkpoint)
        for spec in specs:
            run, pipeline = spec.fit(embedder)
            runs.append(spec.test(run, pipeline, sampled and store is not None))
            if store:
                store.write(spec, runs[-1].model_dump(mode="json"))
            embedder = pipeline.embedder_  # which has any auxiliary one too
    checkpoint.remove()
    return runs
