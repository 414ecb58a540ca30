"""Runs every cell of an experiment, without repeating a finished run. Several processes share the runs."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tagpipe.benchmark.experiment import Experiment
from tagpipe.benchmark.results import RESULT_FILE, Cell, Result, Run
from tagpipe.benchmark.runs import RunSpec
from tagpipe.benchmark.store import RunStore
from tagpipe.benchmark.tasks import Task
from tagpipe.benchmark.verdicts import conclude, differences
from tagpipe.config.method_name import MethodName
from tagpipe.config.plan import LOOKS, Plan
from tagpipe.pipeline.export import cache_together
from tagpipe.pipeline.featurizer import Featurizer
from tagpipe.runtime import processes
from tagpipe.runtime.errors import FAILURES, TagpipeError, cause_of, log, traceback_of

CellKey = tuple[str, str, str]  # on one graph: the split, the model and the method
Wanted = Mapping[CellKey, Sequence[int]]  # the seeds to run


def compare(experiment: Experiment, out: Path | None = None) -> Result:
    """With `out`, each run is kept there as it finishes, and the result is written there at the end."""
    require_labels(experiment)
    store = RunStore(out) if out else None
    cells = [cell for graph in experiment.tasks for cell in _compare_on(graph, experiment, store)]
    result = conclude(experiment.plan, cells)
    if out and processes.process_group().is_main_process:
        result.save(out / RESULT_FILE)
    return result


def require_labels(experiment: Experiment) -> None:
    for graph, tasks in experiment.tasks.items():
        if not tasks[0].is_scored:
            raise TagpipeError(
                f"{graph} has no labels to compare on. Name them with --label-column, or use --task links."
            )


def _compare_on(graph: str, experiment: Experiment, store: RunStore | None) -> list[Cell]:
    """Run every cell at the first look, and then those that are in a question which is still open."""
    plan, tasks, featurizers = experiment.plan, experiment.tasks[graph], experiment.featurizers[graph]
    cache_together(featurizers, tasks[0].graph)
    featurizers = [*featurizers, *experiment.reading_controls(graph)]
    first_look = plan.all_seeds[: min(LOOKS)] if plan.seeds == "auto" else plan.all_seeds
    wanted: Wanted = {
        (task.split_name, featurizer.label, str(method)): first_look
        for featurizer in featurizers
        for method in experiment.methods
        for task in tasks
        if experiment.can_run(method, task.split_name)
    }
    cells: dict[CellKey, Cell] = {}
    while wanted:
        for featurizer in featurizers:
            # `--layer auto` reads a split's labels, so then the splits have neither features nor training in common.
            for together in [[task] for task in tasks] if featurizer.chooses_layer else [tasks]:
                for cell in _cells(experiment, together, featurizer, wanted, store):
                    key = cell.split, cell.model, cell.method
                    earlier = None if cell.error else cells.get(key)
                    cells[key] = earlier.updated(runs=[*earlier.runs, *cell.runs]) if earlier else cell
        wanted = further_seeds(plan, list(cells.values()))
        if wanted:
            log.info("%s: %d cells are in a question that is still open, and get more seeds.", graph, len(wanted))
    return list(cells.values())


def further_seeds(plan: Plan, cells: Sequence[Cell]) -> Wanted:
    """Return the seeds that take both sides of each undecided difference to its next look."""
    done = {(cell.split, cell.model, cell.method): len(cell.runs) for cell in cells}
    needed = dict(done)
    for each in differences(plan, cells) if plan.seeds == "auto" else ():
        if each.answer == "undecided" and each.seeds < max(LOOKS):
            for key in ((each.split, *each.first), (each.split, *each.second)):
                needed[key] = max(needed[key], min(look for look in LOOKS if look > each.seeds))
    return {key: plan.all_seeds[done[key] : count] for key, count in needed.items() if count > done[key]}


def _cells(
    experiment: Experiment, tasks: Sequence[Task], featurizer: Featurizer, wanted: Wanted, store: RunStore | None
) -> Iterator[Cell]:
    """Yield one model's wanted runs on one graph. A method that fails keeps its error, and the others go on."""
    group, graph, seeds, reused = processes.process_group(), tasks[0].graph.name, experiment.plan.all_seeds, 0

    def seeds_of(task: Task, method: MethodName) -> Sequence[int]:
        return wanted.get((task.split_name, featurizer.label, str(method)), ())

    cells = {
        (method, task.split_name): experiment.empty_cell(task, featurizer, method)
        for method in experiment.methods
        for task in tasks
        if seeds_of(task, method)
    }

    def fail(method: MethodName, error: Exception) -> None:
        cause, traceback = cause_of(error), traceback_of(error)
        log.warning("%s on %s with %s failed: %s", method, graph, featurizer.label, traceback or cause)
        cells.update(
            {key: cell.updated(error=cause, traceback=traceback) for key, cell in cells.items() if key[0] == method}
        )

    try:
        for specs in experiment.runs(tasks, featurizer, lambda task, method, seed: seed in seeds_of(task, method)):
            method, row = specs[0].settings.name, seeds.index(specs[0].seed)
            keys = [(method, spec.cell.split) for spec in specs]
            if cells[keys[0]].error:
                continue
            cells.update({key: spec.cell_with(cells[key].runs) for key, spec in zip(keys, specs, strict=True)})
            if not group.takes(_turn(experiment, method, row)):
                continue
            stored = [_stored(spec, store) for spec in specs]
            reused += sum(map(bool, stored))
            try:
                new = _run([spec for spec, run in zip(specs, stored, strict=True) if not run], store, row == 0)
            except FAILURES as error:
                fail(method, error)
                continue
            for key, run in zip(keys, stored, strict=True):
                cells[key] = cells[key].updated(runs=[*cells[key].runs, run or new.pop(0)])
    except FAILURES as error:  # in encoding
        if group.size > 1 and not isinstance(error, processes.SharedError):
            raise
        for method in dict.fromkeys(method for method, _ in cells):
            fail(method, error)
    if reused := sum(group.gather(reused)):
        log.info("%s, %s: %d finished run(s) were reused.", graph, featurizer.label, reused)
    for shares in zip(*group.gather(list(cells.values())), strict=True):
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
