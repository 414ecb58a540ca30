"""One self-contained page: no script, and no request to anywhere."""

import base64
from typing import Any

import jinja2

from tagpipe.benchmark.results import Cell, Result
from tagpipe.report import plots, wording
from tagpipe.report.diagnostic_plots import drawn
from tagpipe.report.paper_table import paper_layout


def html(result: Result) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tagpipe.report", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["svg"] = lambda data: "data:image/svg+xml;base64," + base64.b64encode(data).decode()
    with plots.styled():
        graphs = [_graph(result, data, cells) for data, cells in wording.by_data(result).items()]
    versions = next((run.versions for cell in result.cells for run in cell.runs), {})
    return environment.get_template("page.html").render(
        result=result,
        layout=paper_layout(result),
        graphs=graphs,
        wording=wording,
        versions=versions,
        diagnostics=drawn(result),
    )


def _graph(result: Result, data: str, cells: list[Cell]) -> dict[str, Any]:
    """The curves, the pairs and the map are those of the best model on validation."""
    ranked = sorted((cell for cell in cells if cell.runs), key=_validation, reverse=True)
    trained = [cell for cell in cells if cell.runs and cell.runs[0].losses and cell.model == ranked[0].model]
    sampled = [(cell, run.samples) for cell in ranked for run in cell.runs if run.samples]
    differences = [each for each in result.differences if each.data == data]
    return {
        "name": data,
        "cells": cells,
        "verdicts": wording.verdicts(result, data) or [f"{c.method} on {c.model}: {wording.score(c)}%" for c in cells],
        "shift": wording.shift_table(cells),
        "differences": differences,
        "differences_plot": differences and plots.differences(differences),
        "cost_plot": any(cell.summary() for cell in cells) and plots.cost(cells),
        "curves": trained and (trained[0].model, plots.curves(trained)),
        "mined": next(((cell, samples.mined) for cell, samples in sampled if samples.mined), None),
        "map": sampled and (sampled[0][0], plots.embedding_map(sampled[0][1])),
        "warnings": list(
            dict.fromkeys(w for cell in cells for w in cell.warnings + [w for r in cell.runs for w in r.warnings])
        ),
    }


def _validation(cell: Cell) -> float:
    summary = cell.summary("val_accuracy")
    return summary.mean if summary else 0.0
