"""`report` and `predict`."""

import sys
from pathlib import Path
from typing import Literal

import tagpipe
from tagpipe.cli.options import Device, Json, ReadingFlags, keywords
from tagpipe.cli.output import show, show_json
from tagpipe.cli.training import show_result
from tagpipe.runtime.errors import TagpipeError, log


def report(
    result: Path,
    /,
    *,
    format: Literal["html", "markdown", "latex", "csv"] | None = None,
    out: Path | None = None,
    json: Json = False,
) -> None:
    """Show a stored result, as a terminal table or in another format.

    Args:
        result: A folder that `train` or `compare` wrote, or its result.json.
        format: By default, what the suffix of `--out` says.
        out: Write to this file and not to the terminal.
    """
    from tagpipe.benchmark.results import Result
    from tagpipe.report.export_formats import format_of, formatted
    from tagpipe.runtime.files import write_atomically

    stored = Result.load(result)
    if out:
        if out.suffix == ".json":
            raise TagpipeError(f"A report in {out} could overwrite a result. Use .html, .md, .tex or .csv.")
        write_atomically(out, formatted(stored, format or format_of(out)))
        log.info("Wrote %s.", out)
    elif format:
        sys.stdout.write(formatted(stored, format))
    else:
        show_result(stored, json)


def predict(
    run: Path,
    data: str,
    /,
    *,
    out: Path | None = None,
    similar: str | None = None,
    top: int = 10,
    details: bool = False,
    overwrite: bool = False,
    trust_remote_code: bool = False,
    device: Device = None,
    json: Json = False,
    reading: ReadingFlags | None = None,
) -> None:
    """Label new documents, or a grown or different graph, with a trained pipeline.

    Args:
        run: The folder that `label` or `train --out` wrote.
        out: A .csv file for id, label and confidence, or a .npy file for the embeddings. By default, CSV to stdout.
        similar: List the nodes that are most similar to the one with this id.
        top: How many to list; 10 by default.
        details: Add the columns runner_up and accepted, and each class's probability.
        overwrite: Replace `--out` if it exists.
        trust_remote_code: Run the Python code that comes with the model.
    """
    if out and out.suffix not in (".csv", ".npy"):
        raise TagpipeError(f"--out must end in .csv, for labels, or in .npy, for embeddings, not {out}.")
    if out and out.exists() and not overwrite:
        raise TagpipeError(f"{out} already exists. Choose another --out, or add --overwrite.")
    from tagpipe.data.readers.feature_files import write_features
    from tagpipe.report.terminal import table

    prediction = tagpipe.predict(
        run, data, device=device or "auto", trust_remote_code=trust_remote_code, **keywords(reading)
    )
    nearest = [] if similar is None else prediction.similar(similar, max(top, 0))
    if out and out.suffix == ".npy":
        write_features(out, prediction.ids, prediction.embeddings)
    elif out:
        prediction.to_csv(out, details)
    log.info(
        "%s nodes, %s texts newly encoded.%s",
        f"{len(prediction.ids):,}",
        f"{prediction.encoded:,}",
        f" Wrote {out}." if out else "",
    )
    if json:
        listed = [{"id": node, "cosine": cosine} for node, cosine in nearest]
        show_json({"nodes": len(prediction.ids), "encoded": prediction.encoded, "similar": listed})
    elif nearest:
        texts = dict(zip(prediction.ids, prediction.texts or (), strict=False))
        rows = [(node, f"{cosine:.3f}", " ".join(texts.get(node, "")[:80].split())) for node, cosine in nearest]
        show(table(["id", "cosine", "text"], rows, right=["cosine"]))
    elif not out:
        sys.stdout.write(prediction.to_csv(details=details))
