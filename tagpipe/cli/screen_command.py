"""The `screen` command."""

from pathlib import Path

import tagpipe
from tagpipe.cli.options import Device, Json, ModelFlags, ReadingFlags, keywords
from tagpipe.cli.output import show, show_json
from tagpipe.runtime.errors import log


def screen(
    data: str,
    /,
    *,
    models: str,
    sample: int = 300,
    out: Path | None = None,
    device: Device = None,
    json: Json = False,
    options: ModelFlags | None = None,
    reading: ReadingFlags | None = None,
) -> int:
    """Tell which model, layer and pooling to use, from a small sample and before the big run.

    Args:
        models: Separated by commas, each as for `train`. Beside tfidf, each language model is also joined with it.
        sample: How many texts each model encodes; 300 by default.
        out: A folder for every score, and for charts of the score against depth and against cost.
    """
    asked = keywords(options, reading)
    screening = tagpipe.screen(data, models, sample=sample, out=out, device=device or "auto", **asked)
    from tagpipe.report.screening import render

    show_json(screening.model_dump()) if json else show(*render(screening))
    if out:
        log.info("Wrote screen.csv, depth.svg and cost.svg to %s.", out)
    return 1 if screening.failures else 0
