"""`label`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tagpipe.api.keywords import reading_of
from tagpipe.config.reading import Reading
from tagpipe.data.sources import load_graph
from tagpipe.features.encoders.callable import Encoder
from tagpipe.labelling.job import Labelling, label_graph, write_run
from tagpipe.report.label_page import label_page
from tagpipe.runtime.arguments import as_path, checks_arguments
from tagpipe.runtime.files import require_unused


@checks_arguments()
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
    edges: Any = None,
    features: str | Path | None = None,
    features_in_order: bool = False,
    id_column: str | None = None,
    text_column: str | Sequence[str] | None = None,
    label_column: str | None = None,
    multi_label: bool = False,
    neighbours_column: str | None = None,
    source_column: str | None = None,
    target_column: str | None = None,
    encoding: str | None = None,
    drop_unknown_edges: bool = False,
    trust_pickle: bool = False,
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
        edges: As for `load`, and so are the options after it.

    Example:
        >>> import pandas as pd
        >>> notes = pd.DataFrame({"id": list("abcd"), "text": ["wing nest", "fin gill", "nest sky", "gill river"]})
        >>> labelling = tagpipe.label(notes, "tfidf", labels={"a": "birds", "b": "fish"})
        >>> labelling.predictions.label.tolist(), labelling.summary.accuracy
        (['birds', 'fish', 'birds', 'fish'], None)
    """
    options, in_memory = reading_of(locals())
    if out is not None:
        require_unused(as_path(out, "out"))
    graph = load_graph(data, Reading.parse(options, "option"), in_memory)
    tables = labels if isinstance(labels, list | tuple) else [] if labels is None else [labels]
    arguments = {"model": model, "model_options": model_options, "seed": seed, "device": device}
    labelling = label_graph(graph, tables, classes, precision, suggest, arguments)
    if out is not None:
        write_run(labelling, Path(out), label_page)
    return labelling
