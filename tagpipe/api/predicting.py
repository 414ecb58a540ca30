"""`predict`."""

from pathlib import Path
from typing import Any

from tagpipe.api.keywords import reading_of
from tagpipe.config.reading import Reading
from tagpipe.features.encoders.callable import Encoder
from tagpipe.pipeline.estimator import Pipeline
from tagpipe.pipeline.new_data import read_like
from tagpipe.pipeline.prediction import Prediction
from tagpipe.runtime.arguments import checks_arguments
from tagpipe.runtime.errors import log


@checks_arguments(Reading)
def predict(
    run: str | Path,
    data: Any,
    *,
    encoder: Encoder | None = None,
    device: str = "auto",
    trust_remote_code: bool = False,
    **options: Any,
) -> Prediction:
    """Embed and label a graph, or new documents alone, with a saved pipeline.

    Args:
        run: The folder that `train`, `label` or `Pipeline.save` wrote.
        data: Anything that `load` takes. It is read by the columns that training read, and its edges may name
            nodes of the training graph.
        encoder: Needed only if the run's model was a Python object.
        device: `cpu`, `cuda`, `cuda:N` or `mps`. By default, the best one present.
        trust_remote_code: Run the Python code that comes with the run's model.

    Example:
        >>> import pandas as pd
        >>> tagpipe.Pipeline("tfidf", "ppr").fit(graph).save("topics")
        >>> tagpipe.predict("topics", pd.DataFrame({"id": ["new"], "text": ["fin gill river swim"]})).labels
        ['fish']
    """
    pipeline = Pipeline.load(run, encoder=encoder, device=device, trust_remote_code=trust_remote_code)
    prediction = pipeline.prediction(read_like(pipeline.graph_, data, *reading_of(options)))
    if pipeline.head_ and not pipeline.calibrated_:
        log.warning("This run had too few labels to calibrate on, or no audit, so its confidences are not chances.")
    return prediction
