"""`label` and `explain`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from tagpipe.cli.options import Device, Json, Model, ModelFlags, ReadingFlags, given, read_graph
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
    require_unused(out)
    from tagpipe.labelling.job import label_graph, write_run
    from tagpipe.report.label_page import label_page
    from tagpipe.report.label_terminal import render_summary

    arguments = {"model": model, "model_options": given(options), "seed": seed, "device": device or "auto"}
    labelling = label_graph(read_graph(data, reading), labels or (), classes, precision, suggest, arguments)
    write_run(labelling, out, label_page)
    summary = labelling.summary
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
    from tagpipe.labelling.explanation import explain_node
    from tagpipe.pipeline.saved import load_state
    from tagpipe.report.label_terminal import render_explanation
    from tagpipe.runtime.devices import choose_device

    explanation = explain_node(load_state(run), node, choose_device(device or "auto"))
    if json:
        return show_json(explanation.model_dump())
    return show(*render_explanation(explanation))
