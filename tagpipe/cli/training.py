"""`train`, `tune` and `diagnose`, and what they share with `compare`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

import tagpipe
from tagpipe.cli.options import Json, Model, ModelFlags, ReadingFlags, TaskFlag, TrainingFlags, keywords
from tagpipe.cli.output import show, show_json
from tagpipe.config.registry import CORRECTIONS, METHODS
from tagpipe.runtime.errors import log

if TYPE_CHECKING:
    from tagpipe.benchmark.results import Result

_METHODS = (
    f"One of {', '.join(METHODS.built_in)}, an installed one, or package.module:Class. Those that use InfoNCE take "
    f"{' and '.join(f'+{name}' for name in CORRECTIONS.built_in)}. By default, gca+ifl."
)
_SEVERAL = f"Separated by commas: {_METHODS} NAME:epochs=50 gives one its own settings."
Methods = Annotated[str | None, Parameter(name=["--methods", "--method"], help=_SEVERAL)]


def show_result(result: "Result", json: bool) -> int:
    """Return the exit status, which is 1 if a cell failed."""
    from tagpipe.report.terminal import render

    if json:
        show_json(result.brief())
    else:
        show(*render(result))
    return 1 if any(cell.error for cell in result.cells) else 0


def train(
    data: str | None = None,
    /,
    *,
    model: Model = None,
    method: Annotated[str | None, Parameter(help=_METHODS)] = None,
    task: TaskFlag = None,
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
    show_result(tagpipe.train(data, model, method, task=task, out=out, **keywords(training, options, reading)), json)
    if out and (out / "predictions.csv").exists():
        log.info(
            "Saved in %s, refitted on all known labels. Use it with: tagpipe predict %s DATA --out F.csv", out, out
        )
    elif out:
        log.info("Saved in %s. Embed a graph with: tagpipe predict %s DATA --out F.npy", out, out)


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
    tuned = tagpipe.tune(data, model, methods, out=out, trials=trials, **keywords(training, options, reading))
    if json:
        return show_json(tuned)
    from tagpipe.report.terminal import table

    rows = [
        (
            each["method"],
            "failed" if each["start_val_accuracy"] is None else f"{each['start_val_accuracy']:.1%}",
            f"{each['val_accuracy']:.1%}",
            ", ".join(f"{k}={v:.3g}" if isinstance(v, float) else f"{k}={v}" for k, v in each["settings"].items())
            or "none",
        )
        for each in tuned["methods"]
    ]
    return show(
        table(["method", "preset", "best", "changes"], rows, right=["preset", "best"]),
        f"Validation accuracy on the split {tuned['split']}. The best of many trials is partly luck: score it "
        f"with --config {tuned['config']} on other --seeds.",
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
    result = tagpipe.diagnose(data, model, methods, out=out, only=only, **keywords(training, options, reading))
    return show_result(result, json)
