"""Searching each method's settings with Optuna, on validation scores only."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import optuna
import tomlkit
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

from tagpipe.benchmark.study import Study
from tagpipe.benchmark.subject import Prepared
from tagpipe.config.settings import CONTROLS, MethodName, Settings
from tagpipe.runtime import processes
from tagpipe.runtime.errors import FAILURES, TagpipeError, cause_of, log
from tagpipe.runtime.files import digest, require_unused, write_atomically

JOURNAL, SETTINGS_FILE = "trials.jsonl", "settings.toml"
TRIALS = 30
RANDOM_TRIALS = 8  # before the sampler starts to learn


class Tuned(NamedTuple):
    method: str
    trials: int
    start_val_accuracy: float | None  # of the first trial, which has the preset's settings
    val_accuracy: float
    settings: dict[str, Any]


def search_space(method: MethodName, start: Settings) -> dict[str, BaseDistribution]:
    space: dict[str, BaseDistribution] = {
        "temperature": FloatDistribution(0.1, 4, log=True),
        "learning_rate": FloatDistribution(1e-4, 1e-2, log=True),
        "edge_drop": FloatDistribution(0, 0.7, step=0.05),
        "column_drop": FloatDistribution(0, 0.7, step=0.05),
        "hidden": CategoricalDistribution([32, 64, 128, 256]),
    }
    warmup = IntDistribution(0, max(0, 3 * start.epochs // 4))
    if method.base == "gca":
        space["centrality"] = CategoricalDistribution(["degree", "pagerank", "eigenvector"])
    if "ifl" in method.corrections:
        space["ifl_warmup"] = warmup
        if start.ifl_threshold is None:
            space |= {
                "ifl_budget": IntDistribution(1, 100, log=True),
                "ifl_weight": FloatDistribution(0.05, 5, log=True),
            }
        else:
            space |= {
                "ifl_threshold": FloatDistribution(0.3, 0.99),
                "ifl_weight": FloatDistribution(1e-4, 0.1, log=True),
            }
    if "nap" in method.corrections:
        space |= {"nap_warmup": warmup, "nap_ratio": FloatDistribution(0.002, 0.8, log=True)}
    return {key: values for key, values in space.items() if key in start.used_by(method)}


def tune(study: Study, out: Path) -> list[Tuned]:
    """Give each method the plan's trials, counting those already in `out`, and write the best settings there."""
    subject, trials = study.subjects[0], study.plan.trials or TRIALS
    if len(study.subjects) > 1 or len(subject.models) > 1:
        raise TagpipeError("tune takes one graph and one model. Run it once for each.")
    if controls := [method.base for method in study.methods if method.base in CONTROLS]:
        raise TagpipeError(f"{controls[0]} is a control, with a fixed definition. Tune a trained method.")
    if not all(split and len(split.val) for split in subject.splits.values()):
        raise TagpipeError("tune needs validation labels. Check --label-column and --split.")
    group = processes.process_group()
    if group.is_main_process and not (out / JOURNAL).exists():
        require_unused(out)
    seeds = list(study.prepare(subject, subject.models[0]))
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    storage = None  # the leader draws the trials and keeps the journal; all processes run them
    if group.is_main_process:
        out.mkdir(parents=True, exist_ok=True)
        storage = JournalStorage(JournalFileBackend(str(out / JOURNAL)))
    found = [_tune_method(study, method, seeds, trials, storage) for method in study.methods]
    tuned = [each for each in found if each]
    if not group.is_main_process:
        return tuned

    plan = study.plan
    tables = {}
    for method, each in zip(study.methods, tuned, strict=True):
        # What the user fixed goes in too, as the checked values and not as the strings that were typed.
        asked = {key.replace("-", "_") for key in plan.method_settings.get(each.method, {}) | plan.settings}
        start = study.settings(seeds[0][1], method)
        asked |= {"batch_size", "negatives"} if start.batch_size else set()  # a warm-up then counts passes
        fixed = start.model_dump(mode="json", include=asked)
        tables[each.method] = {key: "none" if value is None else value for key, value in fixed.items()} | each.settings
    heading = f"# The best of {trials} trials for each method, by validation accuracy. Use it with --config.\n"
    write_atomically(out / SETTINGS_FILE, heading + tomlkit.dumps({"preset": plan.preset, "method_settings": tables}))
    return tuned


def _tune_method(
    study: Study, method: MethodName, seeds: Sequence[tuple[int, Prepared]], trials: int, storage: Any
) -> Tuned | None:
    subject = seeds[0][1].subject
    start = study.settings(seeds[0][1], method)
    fixed = {key.replace("-", "_") for key in [*study.plan.settings, *dict(method.changes)]}
    space = {key: values for key, values in search_space(method, start).items() if key not in fixed}
    # Trials are only comparable under the same conditions, so other conditions are another search.
    cell = study.empty_cell(subject, subject.models[0], method).updated(settings=start.used_by(method))
    recipes = [[seed, *prepared.features.recipes] for seed, prepared in seeds]
    name = f"{method}-{digest([cell.model_dump(mode='json', exclude={'warnings'}), recipes, sorted(space)])}"
    search = optuna.create_study(study_name=name, storage=storage, direction="maximize", load_if_exists=True)

    group = processes.process_group()

    def score(changes: dict[str, Any]) -> float | str:
        try:
            with processes.alone():
                runs = [prepared.fit(method, start.updated(**changes), seed).run for seed, prepared in seeds]
        except FAILURES as error:
            return cause_of(error)
        return statistics.fmean(run.val_accuracy or 0.0 for run in runs)

    # A trial that a kill left running is not counted, and is drawn again.
    while (done := group.gather(len(search.get_trials(states=[TrialState.COMPLETE, TrialState.FAIL])))[0]) < trials:
        asked = []
        for number in range(done, min(done + group.size, trials)) if group.is_main_process else ():
            search.sampler = optuna.samplers.TPESampler(
                seed=number, n_startup_trials=RANDOM_TRIALS, constant_liar=False
            )
            asked.append(search.ask(space if number else {}))
        drawn = group.gather([trial.params for trial in asked])[0]
        outcomes = group.gather(score(drawn[group.rank]) if group.rank < len(drawn) else "")
        for number, (trial, outcome) in enumerate(zip(asked, outcomes, strict=False), done + 1):
            if isinstance(outcome, str):
                log.warning("Trial %d of %s failed: %s", number, method, outcome)
                search.tell(trial, state=TrialState.FAIL)
            else:
                log.info("%s, trial %d of %d: validation %.1f%%", method, number, trials, 100 * outcome)
                search.tell(trial, outcome)
    if not group.is_main_process:
        return None

    counted = search.get_trials(states=[TrialState.COMPLETE, TrialState.FAIL])[:trials]
    scored = [(trial.value, trial.params) for trial in counted if trial.value is not None]
    if not scored:
        raise TagpipeError(f"Every trial of {method} failed. See the warnings above.")
    value, settings = max(scored, key=lambda pair: pair[0])
    return Tuned(str(method), trials, counted[0].value, value, settings)
