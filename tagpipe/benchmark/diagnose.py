"""`diagnose`: the runs behind the papers' diagnostic figures. Each is kept as it finishes."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from tagpipe.benchmark import measurements
from tagpipe.benchmark.fitting import Fit
from tagpipe.benchmark.measurements import Measurement
from tagpipe.benchmark.results import RESULT_FILE, Cell, Diagnostic, Result, Run
from tagpipe.benchmark.runs import RunStore, run_key, run_once, with_run
from tagpipe.benchmark.study import Study
from tagpipe.benchmark.subject import Prepared
from tagpipe.benchmark.verdicts import conclude
from tagpipe.config.presets import resolve_settings
from tagpipe.config.settings import CONTRASTIVE, MethodName, Settings
from tagpipe.graph.trainer import Snapshot
from tagpipe.runtime.errors import TagpipeError, log, unknown
from tagpipe.runtime.files import digest
from tagpipe.runtime.processes import process_group

# What each needs: a method with that correction, or domains.
NEEDS = {
    "mined-pairs": "ifl",
    "sampling-bias": None,
    "schedule": "ifl",
    "threshold": "ifl",
    "discrepancy": "domains",
    "pair-table": "nap",
    "removal": "domains",
    "map": None,
}
WATCHED = ("mined-pairs", "discrepancy", "pair-table", "map")  # these come from one run of the method itself
CHECKPOINTS = 20
GAT = MethodName("gat")


def diagnose(study: Study, out: Path) -> Result:
    """Each method is run beside its uncorrected base."""
    subject = study.subjects[0]
    if len(study.subjects) > 1 or len(subject.models) > 1 or not subject.graph.classes:
        raise TagpipeError("diagnose takes one graph, with labels, and one model. Run it once for each.")
    if others := [method.base for method in study.methods if method.base not in CONTRASTIVE]:
        raise TagpipeError(
            f"The diagnostics are about InfoNCE, not {others[0]}. Use grace or gca, with any correction."
        )
    wanted, store = _wanted(study), RunStore(out)
    methods = list(dict.fromkeys(each for method in study.methods for each in (method.uncorrected, method)))
    cells: dict[MethodName, Cell] = {}
    tables: dict[str, list[Measurement]] = {name: [] for name in wanted}
    for seed, prepared in study.prepare(subject, subject.models[0]):
        if "removal" in wanted and any(study.settings(prepared, method).batch_size for method in methods):
            raise TagpipeError(
                "removal needs the whole graph. Name the other diagnostics with --only, or --set batch_size=0."
            )
        diagnosis = _Diagnosis(study, prepared, seed, store)
        for method in methods:
            cell, run, found = diagnosis.of(method, wanted)
            cells[method] = with_run(cells.get(method, cell), run, prepared)
            for name, rows in found.items():
                tables[name] += [{"method": str(method), "seed": seed} | row for row in rows]
        if "sampling-bias" in wanted and seed == study.plan.seeds[0]:
            tables["sampling-bias"] = diagnosis.sampling_bias(methods[0])
    drawn = [
        Diagnostic(name=name, columns=list(rows[0]), rows=[[_rounded(row[key]) for key in rows[0]] for row in rows])
        for name, rows in tables.items()
        if rows
    ]
    result = conclude(study.plan, list(cells.values())).updated(diagnostics=drawn)
    if process_group().is_main_process:
        result.save(out / RESULT_FILE)
    return result


def _rounded(value: Any) -> Any:
    return round(value, 5) if isinstance(value, float) else value


def _wanted(study: Study) -> list[str]:
    present = {None, *(correction for method in study.methods for correction in method.corrections)}
    present |= {"domains"} if study.subjects[0].domains is not None else set()
    remedies = {"ifl": "a method with +ifl", "nap": "a method with +nap", "domains": "--domains"}
    for name in study.plan.only or ():
        if name not in NEEDS:
            raise unknown("diagnostic", name, NEEDS)
        if NEEDS[name] not in present:
            raise TagpipeError(f"The diagnostic {name} needs {remedies[NEEDS[name] or '']}. Add that.")
    for need, remedy in remedies.items():
        if need not in present and not study.plan.only:
            log.info("Left out for want of %s: %s.", remedy, ", ".join(name for name in NEEDS if NEEDS[name] == need))
    return [name for name, need in NEEDS.items() if need in present and name in (study.plan.only or NEEDS)]


class _Diagnosis:
    """Of one seed."""

    def __init__(self, study: Study, prepared: Prepared, seed: int, store: RunStore) -> None:
        self._study, self._prepared, self._seed, self._store = study, prepared, seed, store
        self._gat_settings = resolve_settings("paper", GAT, "", 0)

    @cached_property
    def _gat(self) -> Fit:
        return self._prepared.fit(GAT, self._gat_settings, self._seed)

    def _cell(self, method: MethodName, settings: Settings) -> Cell:
        subject = self._prepared.subject
        return self._study.empty_cell(subject, subject.models[0], method).updated(settings=settings.used_by(method))

    def _kept(self, what: str, method: MethodName, settings: Settings, compute: Callable[[], Any]) -> Any:
        key = digest([what, run_key(self._cell(method, settings), self._prepared, self._seed)])
        if (value := process_group().gather(self._store.read(key, "diagnosis"))[0]) is None:
            value = compute()
            if process_group().is_main_process:
                self._store.write(key, value, "diagnosis")
        return value

    def of(self, method: MethodName, wanted: list[str]) -> tuple[Cell, Run, dict[str, list[Measurement]]]:
        settings = self._study.settings(self._prepared, method)
        rounds = -(-settings.epochs // settings.ifl_interval)
        watched = settings.updated(checkpoints=max(settings.checkpoints, CHECKPOINTS, rounds))
        own = [name for name in wanted if name in WATCHED and NEEDS[name] in (None, "domains", *method.corrections)]
        own = [name for name in own if name != "map" or self._seed == self._study.plan.seeds[0]]
        found = self._kept(",".join(own), method, watched, partial(self._watched, method, watched, own))
        variants = {} if method.corrections else {"removal": measurements.REMOVALS}
        if "ifl" in method.corrections:
            variants = {"schedule": measurements.schedules(settings), "threshold": measurements.thresholds(settings)}
        tables = found["tables"]
        for name in (name for name in wanted if name in variants):
            tables[name] = [changes | self._variant(method, settings.updated(**changes)) for changes in variants[name]]
        return self._cell(method, watched), Run.parse(found["run"]), tables

    def _variant(self, method: MethodName, settings: Settings) -> Measurement:
        def compute() -> Measurement:
            run = run_once(self._prepared, method, settings, self._seed)[0]
            own = {"pairs": run.pairs["ifl"]} if run.pairs else {"discrepancy": run.checkpoints[-1].discrepancy}
            return {"val_accuracy": run.val_accuracy} | own

        return self._kept("variant", method, settings, compute)

    def _watched(self, method: MethodName, settings: Settings, wanted: list[str]) -> dict[str, Any]:
        subject, rounds = self._prepared.subject, dict[int, Measurement]()
        anchors = self._prepared.inputs(settings).anchor_nodes

        def watch(snapshot: Snapshot) -> None:
            if "mined-pairs" in wanted and snapshot.epoch > settings.ifl.warmup_epochs:
                row = measurements.mined_pairs(snapshot, settings, anchors, subject.graph.y, self._gat.embeddings)
                rounds[row["mined_at"]] = row

        run, fitted = run_once(self._prepared, method, settings, self._seed, watch=watch)
        accuracy = {point.epoch: point.val_accuracy for point in run.checkpoints}
        tables: dict[str, Iterator[Measurement]] = {
            "mined-pairs": (row | {"val_accuracy": accuracy[row["epoch"]]} for row in rounds.values()),
            "discrepancy": measurements.by_epoch(run),
            "map": measurements.embedding_map(subject, self._study.plan.domains, fitted),
            "pair-table": measurements.pair_table(self._prepared, method, settings, fitted),
        }
        return {"run": run.model_dump(mode="json"), "tables": {name: list(tables[name]) for name in wanted}}

    def sampling_bias(self, method: MethodName) -> list[Measurement]:
        rates = self._study.settings(self._prepared, method)

        def compute() -> list[Measurement]:
            return list(measurements.sampling_bias(self._prepared, self._gat, self._gat_settings, rates))

        return self._kept("sampling-bias", method, rates, compute)
