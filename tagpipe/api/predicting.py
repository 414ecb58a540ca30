"""`predict`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tagpipe.api.keywords import reading_of
from tagpipe.features.encoders.callable import Encoder
from tagpipe.pipeline.estimator import Pipeline
from tagpipe.pipeline.new_data import read_like
from tagpipe.pipeline.predict import Prediction, named_columns
from tagpipe.runtime.arguments import checks_arguments


@checks_arguments()
def predict(
    run: str | Path,
    data: Any,
    *,
    encoder: Encoder | None = None,
    device: str = "auto",
    trust_remote_code: bool = False,
    edges: Any = None,
    features: str | Path | None = None,
    features_in_order: bool = False,
    id_column: str | None = None,
    text_column: str | Sequence[str] | None = None,
    label_column: str | None = None,
    multi_label: bool = False,
    split_column: str | None = None,
    neighbours_column: str | None = None,
    source_column: str | None = None,
    target_column: str | None = None,
    encoding: str | None = None,
    drop_unknown_edges: bool = False,
    trust_pickle: bool = False,
) -> Prediction:
    """Embed and label a graph, or new documents alone, with a saved pipeline.

    Args:
        run: The folder that `train`, `label` or `Pipeline.save` wrote.
        data: Anything that `load` takes. It is read by the columns that training read.
        encoder: Needed only if the run's model was a Python object.
        device: `cpu`, `cuda`, `cuda:N` or `mps`. By default, the best one present.
        trust_remote_code: Run the Python code that comes with the run's model.
        edges: As for `load`, and so are the options after it. They may name nodes of the training graph.

    Example:
        >>> import pandas as pd
        >>> tagpipe.Pipeline("tfidf", "ppr").fit(graph).save("topics")
        >>> tagpipe.predict("topics", pd.DataFrame({"id": ["new"], "text": ["fin gill river swim"]})).labels
        ['fish']
    """
    options, in_memory = reading_of(locals())
    pipeline = Pipeline.load(run, encoder=encoder, device=device, trust_remote_code=trust_remote_code)
    state = pipeline.state_
    graph = read_like(state.graph, data, options, in_memory, named_columns(Path(run), state))
    return Prediction.of(state, graph.ids, pipeline._embedded(graph))
