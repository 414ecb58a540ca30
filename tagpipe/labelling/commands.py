"""`label`, `review` and `explain`."""

import sys
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import tagpipe
from tagpipe.cli.options import Device, Json, Model, ModelFlags, ReadingFlags, keywords
from tagpipe.cli.output import show, show_json


def label(
    data: str,
    /,
    *,
    out: Path,
    labels: list[str] | None = None,
    classes: str | None = None,
    precision: float = 0.95,
    suggest: int = 30,
    audit: int = 100,
    labels_are_random: bool = False,
    groups: int | None = None,
    model: Model = None,
    seed: int = 0,
    device: Device = None,
    json: Json = False,
    options: ModelFlags | None = None,
    reading: ReadingFlags | None = None,
) -> None:
    """Label every node from the class names and whatever labels there are, and say how far to trust the result.

    Args:
        out: The project's folder. The same command again continues it, with the files that you filled in there.
        labels: A table of id,label, which adds to the node table's labels and wins over them. May be repeated.
        classes: A table of label and, if you like, description and replaces. By default, classes.csv beside the nodes.
        precision: Accept as many predicted labels as can be at this precision; 0.95 by default.
        suggest: How many nodes to put in to-label.csv; 30 by default.
        audit: How many random nodes to ask for in to-audit.csv, to estimate the accuracy; 100 by default.
        labels_are_random: Vouch that the labels of DATA and --labels were drawn at random, and none was left out.
        groups: Propose this many classes, in groups.csv and classes.csv. No classes or labels are needed then.
        seed: Of the pre-training, the suggestions and the audit; 0 by default.
    """
    from tagpipe.labelling.report.label_terminal import render_summary

    asked: dict[str, Any] = {
        "labels": labels,
        "classes": classes,
        "precision": precision,
        "suggest": suggest,
        "audit": audit,
        "labels_are_random": labels_are_random,
        "groups": groups,
        "seed": seed,
    }
    asked |= {"model_options": keywords(options), "device": device or "auto"}
    summary = tagpipe.label(data, model, out=out, **asked, **keywords(reading)).summary
    if json:
        return show_json(summary.model_dump())
    return show(*render_summary(summary, out))


def review(
    project: Path, /, *, port: int = 0, no_browser: bool = False, device: Device = None, json: Json = False
) -> None:
    """Label a project's texts one at a time in the browser, with a model that learns as you go.

    Args:
        project: The folder that `label` wrote.
        port: The port on this machine's loopback address; by default, a free one.
        no_browser: Only print the address.
    """

    def say(address: str) -> None:
        if json:
            show_json({"url": address})
        else:
            show(f"The project is open at {address}", "Every answer is saved at once. Press Ctrl+C to stop.")
        sys.stdout.flush()

    tagpipe.review(project, port=port, browser=not no_browser, device=device or "auto", on_ready=say)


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
    from tagpipe.labelling.report.label_terminal import render_explanation
    from tagpipe.labelling.schema import Explanation

    explanation = tagpipe.explain(run, node, device=device or "auto")
    if json:
        return show_json(explanation)
    return show(*render_explanation(Explanation.parse(explanation)))
