"""`screen`. It imports its work when it is called."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tagpipe.api.keywords import given, reading_of
from tagpipe.api.load_function import load
from tagpipe.config.model_spec import ModelOptions, split_name
from tagpipe.config.reading import Reading, listed
from tagpipe.runtime.arguments import as_path, checks_arguments
from tagpipe.runtime.errors import TagpipeError

if TYPE_CHECKING:
    from tagpipe.benchmark.candidates import Screening
    from tagpipe.features.encoders.callable import Encoder

SAMPLE_SIZES = range(20, 5001)  # the scores hold a matrix with the square of that many cells


@checks_arguments(ModelOptions, Reading)
def screen(
    data: Any,
    models: str | Sequence[str | Path | Encoder],
    *,
    sample: int = 300,
    out: str | Path | None = None,
    device: str = "auto",
    **options: Any,
) -> Screening:
    """Rank models, with all their layers and poolings, on one small sample of a graph. The vectors are cached.

    Args:
        data: Anything that `load` takes, or what it returned.
        models: A list of models, or their names separated by commas. A layer or a pooling that is named stays fixed.
        sample: How many texts each model encodes.
        out: A folder for screen.csv, depth.svg and cost.svg.
        device: `cpu`, `cuda`, `cuda:N` or `mps`. By default, the best one present.

    Example:
        >>> tagpipe.screen(graph, "tfidf").candidates[0].spec
        'tfidf'
    """
    if not isinstance(sample, int) or sample not in SAMPLE_SIZES:
        raise TagpipeError(f"--sample takes from {SAMPLE_SIZES[0]} to {SAMPLE_SIZES[-1]:,} texts, not {sample!r}.")
    # A pair is one model, with its tokenizer.
    is_pair = isinstance(models, tuple) and len(models) == 2 and not isinstance(models[0], str | Path)
    named: Any = listed(models) if isinstance(models, Sequence) and not is_pair else [models]
    if not named:
        raise TagpipeError("There is no model to screen. Name some, as in --models tfidf,minilm.")
    folder = as_path(out, "out") if out else None
    if folder and folder.is_file():
        raise TagpipeError(f"{folder} is a file. Give --out a folder.")
    asked = ModelOptions.asked(given(options, ModelOptions.model_fields))
    reading = given(options, Reading.model_fields)
    graph = load(data, **reading)

    from tagpipe.benchmark.screen import screen as run
    from tagpipe.pipeline.featurizer import Featurizer
    from tagpipe.report.screening import confirming_command, write_screening
    from tagpipe.runtime.devices import choose_device

    choose_device(device)  # a missing one is no model's failure
    featurizers = [
        Featurizer.of(split_name(each)[0] if isinstance(each, str) else each, graph, asked, device) for each in named
    ]
    screening = run(graph, featurizers, sample)
    if not screening.candidates:
        raise TagpipeError(" ".join(f"{model} failed: {error}" for model, error in screening.failures.items()))
    is_named = isinstance(data, str | Path) and reading_of(options)[1] is None
    if is_named and all(each.encoder is None for each in featurizers):
        screening = screening.updated(command=confirming_command(screening, str(data), reading))
    if folder:
        write_screening(screening, folder)
    return screening
