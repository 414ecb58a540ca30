"""`label` and `explain`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tagpipe.api.keywords import reading_of
from tagpipe.config.reading import Reading
from tagpipe.data.build import MissingColumnError
from tagpipe.data.classes import class_names
from tagpipe.data.graph import TextGraph
from tagpipe.data.sources import load_graph
from tagpipe.labelling.project import Project
from tagpipe.labelling.round_tables import Labelling
from tagpipe.runtime.arguments import checks_arguments
from tagpipe.runtime.errors import TagpipeError, recorded_warnings

if TYPE_CHECKING:
    from tagpipe.features.encoders.callable import Encoder
    from tagpipe.pipeline.estimator import Pipeline


@checks_arguments(Reading)
def label(
    data: Any,
    model: "str | Path | Encoder | None" = None,
    *,
    out: str | Path | None = None,
    labels: Any = None,
    classes: Any = None,
    precision: float = 0.95,
    suggest: int = 30,
    audit: int = 100,
    labels_are_random: bool = False,
    groups: int | None = None,
    model_options: Mapping[str, Any] | None = None,
    seed: int = 0,
    device: str = "auto",
    **options: Any,
) -> Labelling:
    """Label every node from the class names and whatever labels there are, and say how far to trust the result.

    Args:
        data: Anything that `load` takes, or what it returned.
        model: A name such as `minilm+tfidf`, which is the default, or an object that `encode` takes.
        out: The project's folder. If it holds a project, that is continued, with the files that were filled in there.
        labels: A table of `id` and `label`, a dict from id to label, or a list of such tables. Each adds to the
            labels before it, the graph's own among them, and wins over them. `none` and `skip` are answers too.
        classes: A table of `label` and `description`, a dict from label to description, or a list of labels. By
            default, classes.csv beside the nodes.
        precision: As many predicted labels are accepted as can be at this precision.
        suggest: How many nodes to suggest for labelling.
        audit: How many random nodes to ask for, from which the accuracy is estimated.
        labels_are_random: Vouch that the labels of the graph and of `labels` were drawn at random, and all answered.
        groups: Propose this many classes, by clustering the embeddings. No classes or labels are needed then.
        model_options: `prompt`, `pooling`, `layer` and the other options of `encode`.
        seed: Of the pre-training, the suggestions and the audit.
        device: `cpu`, `cuda`, `cuda:N` or `mps`. By default, the best one present.

    Example:
        >>> import pandas as pd
        >>> notes = pd.DataFrame({"id": list("abcd"), "text": ["wing nest", "fin gill", "nest sky", "gill river"]})
        >>> labelling = tagpipe.label(notes, "tfidf", labels={"a": "birds", "b": "fish"})
        >>> labelling.predictions.label.tolist(), labelling.summary.accuracy
        (['birds', 'fish', 'birds', 'fish'], None)
    """
    with Project(out, device=device) as project, recorded_warnings() as warnings:
        project.set_options(
            precision=precision, suggest=suggest, audit=audit, labels_are_random=labels_are_random, seed=seed
        )
        known = [*project.answers.known_names(), *class_names(classes, options.get("encoding"))]
        project.update(
            _load(data, options, labels is not None, known),
            model,
            labels=labels,
            classes=classes,
            groups=groups,
            model_options=model_options,
        )
        labelling = project.refit(warnings)
        if out is not None:
            project.export(labelling)
    return labelling


def _load(data: Any, options: Mapping[str, Any], has_tables: bool, classes: list[str]) -> TextGraph:
    """`label_column` may name a column that only the tables of labels have."""
    asked, edges = reading_of(options)
    reading = Reading.parse(asked, "option")
    try:
        return load_graph(data, reading, edges, classes=classes)
    except MissingColumnError:
        if not (has_tables and options.get("label_column")):
            raise
    graph = load_graph(data, reading.updated(label_column=None), edges, classes=classes)
    if graph.classes:
        raise TagpipeError(
            f"{graph.name} has labels of its own, but no column {options['label_column']!r}. Give the labels' column "
            "one name in every table."
        )
    return replace(graph, reading=graph.reading.updated(label_column=options["label_column"]))


@checks_arguments()
def explain(run: "str | Path | Pipeline", node: str, *, device: str = "auto") -> dict[str, Any]:
    """Return the labelled nodes, the neighbours and the words behind one answer, as `explain --json` prints them.

    Args:
        run: The folder that `label` wrote, or the `pipeline` of what it returned.
        node: The id of one of its nodes.
        device: `cpu`, `cuda`, `cuda:N` or `mps`. By default, the best one present.

    Example:
        >>> labelling = tagpipe.label(graph, "tfidf")
        >>> tagpipe.explain(labelling.pipeline, "n1")["label"]
        'fish'
    """
    from tagpipe.labelling.explanation import explain_node
    from tagpipe.pipeline.estimator import Pipeline

    # No text is encoded, so no model's own code can run.
    pipeline = run if isinstance(run, Pipeline) else Pipeline.load(run, device=device, trust_remote_code=True)
    return explain_node(pipeline, node).model_dump()
