"""`train`, `tune` and `diagnose`, and what they share with `compare`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from tagpipe.cli.options import Json, Model, ModelFlags, ReadingFlags, TrainingFlags, given
from tagpipe.cli.output import show, show_json
from tagpipe.config.registry import CORRECTIONS, METHODS
from tagpipe.runtime import processes
from tagpipe.runtime.errors import TagpipeError, log

if TYPE_CHECKING:
    from tagpipe.benchmark.results import Result
    from tagpipe.benchmark.study import Study

_METHODS = (
    f"One of {', '.join(METHODS.built_in)}, or an installed one. Those that use InfoNCE take "
    f"{' and '.join(f'+{name}' for name in CORRECTIONS.built_in)}. By default, gca+ifl."
)
_SEVERAL = f"Separated by commas: {_METHODS} NAME:epochs=50 gives one its own settings."
Methods = Annotated[str | None, Parameter(name=["--methods", "--method"], help=_SEVERAL)]


@contextmanager
def study_of(
    flags: dict[str, Any],
    training: TrainingFlags | None,
    *groups: Any,
    with_domains: str | None = None,
    needs_score: bool = True,
    **defaults: Any,
) -> Iterator["Study"]:
    from tagpipe.benchmark.results import Result
    from tagpipe.config.plan import Plan
    from tagpipe.runtime.files import read_document

    training, record, stored = training or TrainingFlags(), None, {}
    if training.config and (training.config.is_dir() or training.config.suffix == ".json"):
        record = Result.load(training.config)
        stored = dict(record.plan)
    elif training.config:
        stored = read_document(training.config)
    for consent in ("trust_pickle", "trust_remote_code"):  # a file from someone else must not grant these
        if stored.pop(consent, None) or stored.pop(consent.replace("_", "-"), None):
            log.info("%s sets %s, which counts only as a flag.", training.config, consent)
    layers = [stored, flags, training.layer(), *map(given, groups)]
    plan = Plan.layered(defaults, *layers)
    if plan.splits and "splits" not in flags:
        raise TagpipeError(f"{training.config} has several splits, which only compare takes. Choose one with --split.")
    if with_domains and (plan.domains or plan.is_shifted):  # the default methods, where there are domains
        plan = Plan.layered(defaults, {"methods": with_domains}, *layers)

    from tagpipe.benchmark.study import Study
    from tagpipe.runtime.devices import deterministic  # after the plan, so that a typo does not wait for torch

    with processes.joined(plan.device), deterministic(plan.deterministic):
        yield Study(plan, record=record, needs_score=needs_score)


def show_result(result: "Result", json: bool) -> None:
    from tagpipe.report.terminal import render

    show_json(result.brief()) if json else show(*render(result))


def train(
    data: str | None = None,
    /,
    *,
    model: Model = None,
    method: Annotated[str | None, Parameter(help=_METHODS)] = None,
    out: Path | None = None,
    json: Json = False,
    training: TrainingFlags | None = None,
    options: ModelFlags | None = None,
    reading: ReadingFlags | None = None,
) -> None:
    """Encode, pre-train and score one method on one graph.

    Args:
        out: A new folder for the result, the embeddings, the predictions and the trained pipeline.
    """
    flags = {"data": data and [data], "models": model and [model], "methods": method, "controls": False}
    with study_of(flags, training, options, reading, needs_score=out is None) as study:
        from tagpipe.benchmark.train import train as run

        result = run(study, out)
    show_result(result, json)
    if out and (out / "predictions.csv").exists():
        log.info(
            "Saved in %s, refitted on all known labels. Use it with: tagpipe predict %s DATA --out F.csv", out, out
        )
    elif out:
        log.info("Saved in %s. Embed a graph with: tagpipe predict %s DATA --out F.npy", out, out)


def show_with_reports(result: "Result", out: Path | None, json: bool) -> int:
    from tagpipe.report.export_formats import write_all

    show_result(result, json)
    if out and processes.launched().is_main_process:
        write_all(result, out)
        log.info("The report is %s, beside CSV, Markdown and LaTeX.", out / "report.html")
    return 1 if any(cell.error for cell in result.cells) else 0


def tune(
    data: str | None = None,
    /,
    *,
    out: Path,
    model: Model = None,
    methods: Methods = None,
    trials: int | None = None,
    json: Json = False,
    training: TrainingFlags | None = None,
    options: ModelFlags | None = None,
    reading: ReadingFlags | None = None,
) -> None:
    """Search each method's settings on validation. What `--set` names stays fixed.

    Args:
        out: A folder for the trials and for settings.toml, which `--config` reads. Use it again to go on.
        trials: For each method, 30 by default. A trial runs every seed.
    """
    flags = {"data": data and [data], "models": model and [model], "methods": methods, "controls": False}
    with study_of(flags | {"trials": trials}, training, options, reading) as study:
        from tagpipe.benchmark.tune import SETTINGS_FILE
        from tagpipe.benchmark.tune import tune as run
        from tagpipe.report.terminal import table

        tuned = run(study, out)
    if json:
        return show_json({"methods": [each._asdict() for each in tuned], "config": str(out / SETTINGS_FILE)})
    rows = [
        (
            each.method,
            "failed" if each.start_val_accuracy is None else f"{each.start_val_accuracy:.1%}",
            f"{each.val_accuracy:.1%}",
            ", ".join(f"{k}={v:.3g}" if isinstance(v, float) else f"{k}={v}" for k, v in each.settings.items())
            or "none",
        )
        for each in tuned
    ]
    return show(
        table(["method", "preset", "best", "changes"], rows, right=["preset", "best"]),
        f"Validation accuracy on the split {study.plan.split}. The best of many trials is partly luck: score it "
        f"with --config {out / SETTINGS_FILE} on other --seeds.",
    )


def diagnose(
    data: str | None = None,
    /,
    *,
    out: Path,
    model: Model = None,
    methods: Methods = None,
    only: str | None = None,
    json: Json = False,
    training: TrainingFlags | None = None,
    options: ModelFlags | None = None,
    reading: ReadingFlags | None = None,
) -> int:
    """Draw the papers' diagnostics of IFL and NaP, as figures and as data.

    By default it runs one seed of gca+ifl and, where domains are given, of gca+nap. The probe reads the backbone.

    Args:
        out: A folder for the report, and for a figure and a table of each diagnostic. Use it again to go on.
        only: Some of mined-pairs, sampling-bias, schedule, threshold, discrepancy, pair-table, removal and map.
    """
    flags = {"data": data and [data], "models": model and [model], "methods": methods, "only": only, "controls": False}
    defaults: dict[str, Any] = {"seeds": 1, "settings": {"readout": "learned"}}
    with study_of(flags, training, options, reading, with_domains="gca+ifl,gca+nap", **defaults) as study:
        from tagpipe.benchmark.diagnose import diagnose as run

        result = run(study, out)
    return show_with_reports(result, out, json)
