"""`label` and `explain`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tagpipe.api.load_function import load
from tagpipe.config.reading import Reading
from tagpipe.features.encoders.callable import Encoder
from tagpipe.labelling.explanation import explain_node
from tagpipe.labelling.job import Labelling, label_graph
from tagpipe.pipeline.estimator import Pipeline
from tagpipe.report.label_page import label_page
from tagpipe.runtime.arguments import as_path, checks_arguments
from tagpipe.runtime.files import require_unused


@checks_arguments(Reading)
def label(
    data: Any,
    model: str | Path | Encoder | None = None,
    *,
    out: str | Path | None = None,
    labels: Any = None,
    classes: Any = None,
    precision: float = 0.95,
    suggest: int = 30,
    model_options: Mapping[str, Any] | None = None,
    seed: int = 0,
    device: str = "auto",
    **options: Any,
) -> Labelling:
    """Label every node from the class names and whatever labels there are, and say how far to trust the result.

    Args:
        data: Anything that `load` takes, or what it returned.
        model: A name such as `minilm+tfidf`, which is the default, or an object that `encode` takes.
        out: A new folder for the tables, the report and the pipeline.
        labels: A table of `id` and `label`, a dict from id to label, or a list of such tables. Each adds to the
            labels before it, the graph's own among them, and wins over them.
        classes: A table of `label` and `description`, a dict from label to description, or a list of labels. By
            default, classes.csv beside the nodes.
        precision: As many predicted labels are accepted as can be at this precision.
        suggest: How many nodes to suggest for labelling.
        model_options: `prompt`, `pooling`, `layer` and the other options of `encode`.
        seed: Of the pre-training and the suggestions.
        device: `cpu`, `cuda`, `cuda:N` or `mps`. By default, the best one present.

    Example:
        >>> import pandas as pd
        >>> notes = pd.DataFrame({"id": list("abcd"), "text": ["wing nest", "fin gill", "nest sky", "gill river"]})
        >>> labelling = tagpipe.label(notes, "tfidf", labels={"a": "birds", "b": "fish"})
        >>> labelling.predictions.label.tolist(), labelling.summary.accuracy
        (['birds', 'fish', 'birds', 'fish'], None)
    """
    folder = None if out is None else as_path(out, "out")
    if folder:
        require_unused(folder)
    tables = labels if isinstance(labels, list | tuple) else [] if labels is None else [labels]
    arguments = {"model": model, "model_options": model_options, "seed": seed, "device": device}
    labelling = label_graph(load(data, **options), tables, classes, precision, suggest, arguments)
    if folder:
        labelling.write(folder, label_page)
    return labelling


@checks_arguments()
def explain(run: str | Path | Pipeline, node: str, *, device: str = "auto") -> dict[str, Any]:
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
    # No text is encoded, so no model's own code can run.
    pipeline = run if isinstance(run, Pipeline) else Pipeline.load(run, device=device, trust_remote_code=True)
    return explain_node(pipeline, node).model_dump()
