"""The `compare` command."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import tagpipe
from tagpipe.cli.options import Json, ModelFlags, ReadingFlags, TaskFlag, TrainingFlags, keywords
from tagpipe.cli.output import show, show_json
from tagpipe.cli.training import Methods, show_result
from tagpipe.config.plan import Score
from tagpipe.runtime.text import duration


def compare(
    *data: str,
    models: Annotated[str | None, Parameter(name=["--models", "--model"])] = None,
    methods: Methods = None,
    task: TaskFlag = None,
    splits: str | None = None,
    score: Score | None = None,
    margin: float | None = None,
    no_controls: bool = False,
    dry_run: bool = False,
    out: Path | None = None,
    json: Json = False,
    training: TrainingFlags | None = None,
    options: ModelFlags | None = None,
    reading: ReadingFlags | None = None,
) -> int:
    """Run every method on every model and graph, and tell which to use.

    `--layer` and `--pooling` also take lists here, such as 0,4,30: each is a model, and one pass encodes all.

    Args:
        models: Separated by commas, each as for `train`. One can enter twice, as in `minilm,minilm:layer=3`. A model
            or a method that ends in `:name=TEXT` has that name in the reports.
        splits: Several splits, such as shots:1,shots:5,10/10/80, for the score against the number of labels.
        score: The score that decides. By default accuracy for nodes, mrr for links and nmi for clusters.
        margin: The points within which two scores count as equally good. By default, 1.
        no_controls: Leave out raw, sgc, ppr, untrained, the runs with no epochs, and TF-IDF on cut texts.
        dry_run: Show what the whole grid would cost, without loading weights.
        out: A folder for the runs and the reports. Run again with the same one to go on, or to grow the grid.
    """
    asked: dict[str, Any] = keywords(training, options, reading) | {
        "methods": methods,
        "splits": splits,
        "score": score,
    }
    asked |= {"task": task, "margin": margin, "controls": False if no_controls else None}
    if not dry_run:
        return show_result(tagpipe.compare(list(data), models or (), out=out, **asked), json)
    (show_json if json else _show_cost)(tagpipe.comparison_cost(list(data), models or (), asked))
    return 0


def _show_cost(cost: dict[str, Any]) -> None:
    from tagpipe.report.terminal import table

    shown = {
        "to_encode": "{:,}".format,
        "truncated_share": "{:.0%}".format,
        "estimated_bytes": lambda size: f"{size / 1e9:.1f} GB",
        "estimated_seconds": duration,
    }
    encoding = [
        [each["data"], each["model"], *("–" if each[key] is None else text(each[key]) for key, text in shown.items())]
        for each in cost["encoding"]
    ]
    training = [
        [each["data"], each["method"], each["runs"], duration(each["estimated_seconds"])] for each in cost["training"]
    ]
    header = ["graph", "model", "texts to encode", "cut", "memory", "time"]
    if encoding:
        show(table(header, encoding, right=header[2:]), "")
    show(table(["graph", "method", "runs", "time"], training, right=["runs", "time"]))
    show(f"\nIn all, {cost['runs']:,} runs in roughly {duration(cost['estimated_seconds'])}.")
    if cost["max_runs"] > cost["runs"]:
        show(f"Open questions can take it to {cost['max_runs']:,} runs, in roughly {duration(cost['max_seconds'])}.")
    show("That counts any runs that --out holds already, and leaves out downloads and the times shown as –.")
    if assumed := {each["operations_per_second"] for each in cost["encoding"] if each["rate_is_assumed"]}:
        rates = " or ".join(f"{rate / 1e12:g}" for rate in sorted(assumed))
        show(f"With no GPU here, encoding is assumed to run at {rates} TFLOP/s, and training was timed on the CPU.")
    if any(":fast=" in each["model"] for each in cost["encoding"]):
        show("--fast has not chosen yet, so the times are those of the full recipes.")
    if generated := sum(each["to_generate"] or 0 for each in cost["encoding"]):
        show(f"It also leaves out generating {generated:,} texts.")
