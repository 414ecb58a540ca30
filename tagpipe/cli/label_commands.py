"""`label` and `explain`."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import tagpipe
from tagpipe.cli.options import Device, Json, Model, ModelFlags, ReadingFlags, keywords
from tagpipe.cli.output import show, show_json
from tagpipe.runtime.errors import log
from tagpipe.runtime.files import require_unused


def label(
    data: str,
    /,
    *,
    out: Path,
    labels: list[str] | None = None,
    classes: str | None = None,
    precision: float = 0.95,
    suggest: int = 30,
    model: Model = None,
    seed: int = 0,
    device: Device = None,
    json: Json = False,
    options: ModelFlags | None = None,
    reading: ReadingFlags | None = None,
) -> None:
    """Label every node from the class names and whatever labels there are, and say how far to trust the result.

    Args:
        out: A new folder for the predictions, the suspect labels, what to label next, the report and the pipeline.
        labels: A table of id,label, which adds to the node table's labels and wins over them. May be repeated.
        classes: A table of label and, if you like, description. By default, classes.csv beside the nodes.
        precision: Accept as many predicted labels as can be at this precision; 0.95 by default.
        suggest: How many nodes to put in to-label.csv; 30 by default.
        seed: Of the pre-training and the suggestions; 0 by default.
    """
    require_unused(out)  # before torch is imported
    from tagpipe.report.label_terminal import render_summary

    asked: dict[str, Any] = {
        "labels": labels,
        "classes": classes,
        "precision": precision,
        "suggest": suggest,
        "seed": seed,
    }
    asked |= {"model_options": keywords(options), "device": device or "auto"}
    summary = tagpipe.label(data, model, out=out, **asked, **keywords(reading)).summary
    if json:
        return show_json(summary.model_dump())
    show(*render_summary(summary))
    log.info("\nThe labels are in %s, and the report is %s.", out / "predictions.csv", out / "report.html")
    if summary.suspects and summary.accuracy:
        log.info("%s lists %s given labels that may be wrong.", out / "suspects.csv", f"{summary.suspects:,}")
    if suggest and summary.labelled < summary.nodes:
        log.info("To do better, fill in %s and add it with --labels.", out / "to-label.csv")
    return None


def explain(
    run: Path,
    node: Annotated[str, Parameter(name="ID", allow_leading_hyphen=True)],
    /,
    *,
    device: Device = None,
    json: Json = False,
) -> None:
    """Show the labelled nodes, the neighbours and the words behind one answer.

    Args:
        run: The folder that `label` wrote.
        node: The id of one of its nodes.
    """
    from tagpipe.labelling.schema import Explanation
    from tagpipe.report.label_terminal import render_explanation

    explanation = tagpipe.explain(run, node, device=device or "auto")
    if json:
        return show_json(explanation)
    return show(*render_explanation(Explanation.parse(explanation)))
