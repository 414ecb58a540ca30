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

from tagpipe.core.errors import TagpipeError, log
from tagpipe.core.files import digest, require_unused, write_atomically
from tagpipe.core.settings import CONTROLS, MethodName, Settings
from tagpipe.experiments.fitting import fit
from tagpipe.experiments.study import Prepared, Study

JOURNAL, SETTINGS_FILE = "trials.jsonl", "settings.toml"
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
    return space


def tune(study: Study, trials: int, out: Path) -> list[Tuned]:
    """Give each method `trials` trials in all, counting those already in `out`, and write the best settings there."""
    subject = study.subjects[0]
    if len(study.subjects) > 1 or len(subject.models) > 1:
        raise TagpipeError("tune takes one graph and one model. Run it once for each.")
    if controls := [method.base for method in study.methods if method.base in CONTROLS]:
        raise TagpipeError(
            f"{controls[0]} is a control, with a fixed definition. Tune grace or gca, with any correction."
        )
    if trials < 1 or not all(split and len(split.val) for split in subject.splits.values()):
        raise TagpipeError(
            "tune needs at least one trial, and validation labels. Check --trials, --label-column and --split."
        )
    if not (out / JOURNAL).exists():
        require_unused(out)
    seeds = list(study.prepare(subject, subject.models[0]))
    out.mkdir(parents=True, exist_ok=True)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    storage = JournalStorage(JournalFileBackend(str(out / JOURNAL)))
    tuned = [_tune_method(study, method, seeds, trials, storage) for method in study.methods]

    plan = study.plan
    tables = {}
    for method, each in zip(study.methods, tuned, strict=True):
        # What the user fixed goes in too, as the checked values and not as the strings that were typed.
        asked = {key.replace("-", "_") for key in plan.method_settings.get(each.method, {}) | plan.settings}
        fixed = study.settings(subject.graph, method).model_dump(mode="json", include=asked)
        tables[each.method] = {key: "none" if value is None else value for key, value in fixed.items()} | each.settings
    heading = f"# The best of {trials} trials for each method, by validation accuracy. Use it with --config.\n"
    write_atomically(out / SETTINGS_FILE, heading + tomlkit.dumps({"preset": plan.preset, "method_settings": tables}))
    return tuned


def _tune_method(
    study: Study, method: MethodName, seeds: Sequence[tuple[int, Prepared]], trials: int, storage: Any
) -> Tuned:
    subject = seeds[0][1].subject
    start = study.settings(subject.graph, method)
    fixed = {key.replace("-", "_") for key in [*study.plan.settings, *dict(method.changes)]}
    space = {key: values for key, values in search_space(method, start).items() if key not in fixed}
    # Trials are only comparable under the same conditions, so other conditions are another search.
    cell = study.empty_cell(subject, subject.models[0], method)
    recipes = [[seed, *(block.recipe for block in prepared.features.blocks)] for seed, prepared in seeds]
    name = f"{method}-{digest([cell.model_dump(mode='json', exclude={'warnings'}), recipes, sorted(space)])}"
    search = optuna.create_study(study_name=name, storage=storage, direction="maximize", load_if_exists=True)

    def score(settings: Settings) -> float:
        runs = [
            fit(prepared.inputs, subject.graph.y, subject.splits[seed], method, settings, seed).run
            for seed, prepared in seeds
        ]
        return statistics.fmean(run.val_accuracy or 0.0 for run in runs)

    # A trial that a kill left running is not counted, and is drawn again.
    while (done := len(search.get_trials(states=[TrialState.COMPLETE, TrialState.FAIL]))) < trials:
        search.sampler = optuna.samplers.TPESampler(seed=done, n_startup_trials=RANDOM_TRIALS, constant_liar=False)
        trial = search.ask(space if done else {})
        try:
            value = score(start.updated(**trial.params))
        except TagpipeError as error:
            log.warning("Trial %d of %s failed: %s", done + 1, method, error)
            search.tell(trial, state=TrialState.FAIL)
        else:
            log.info("%s, trial %d of %d: validation %.1f%%", method, done + 1, trials, 100 * value)
            search.tell(trial, value)

    counted = search.get_trials(states=[TrialState.COMPLETE, TrialState.FAIL])[:trials]
    scored = [(trial.value, trial.params) for trial in counted if trial.value is not None]
    if not scored:
        raise TagpipeError(f"Every trial of {method} failed. See the warnings above.")
    value, settings = max(scored, key=lambda pair: pair[0])
    return Tuned(str(method), trials, counted[0].value, value, settings)
