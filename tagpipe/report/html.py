"""One self-contained page: no script, and no request to anywhere."""

import base64
from typing import Any

import jinja2

from tagpipe.benchmark.cells import CellGroup, cell_groups
from tagpipe.benchmark.results import Result
from tagpipe.benchmark.verdicts import Verdict, standing
from tagpipe.report import layout, phrases, plots
from tagpipe.report.command import Command
from tagpipe.report.diagnostic_plots import drawn
from tagpipe.report.names import ShortNames
from tagpipe.report.sentences import headline, verdicts


def html(result: Result) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tagpipe.report", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["svg"] = lambda data: "data:image/svg+xml;base64," + base64.b64encode(data).decode()
    environment.tests["bold"] = lambda text: isinstance(text, layout.Bold)
    environment.tests["command"] = lambda text: isinstance(text, Command)
    names = ShortNames.of(result.cells)
    tasks = cell_groups(result.cells)
    by_graph = {task.data: task for task in sorted(tasks, key=lambda task: task.labels)}  # each at its most labels
    with plots.styled():
        page = {
            "tasks": [_task(result, task, names) for task in tasks],
            "graphs": [_graph(result, by_graph[data], names) for data in dict.fromkeys(task.data for task in tasks)],
            "label_plots": {
                data: plots.against_labels(own, names, result.score) for data, own in layout.curves_of(result).items()
            },
        }
    return environment.get_template("page.html").render(
        **page,
        result=result,
        names=names,
        verdicts=verdicts(result),
        rankings=list(layout.ranking_tables(result)),
        headline=headline(result),
        scores=[
            layout.scores_table(result, groups, score)
            for groups in _winners_first(result)
            for score in layout.shown_scores(result)
        ],
        cost=layout.cost_table(result),
        phrases=phrases,
        split_marks=layout.split_marks,
        versions=next((run.versions for cell in result.cells for run in cell.runs), {}),
        diagnostics=drawn(result),
    )


def _winners_first(result: Result) -> list[list[CellGroup]]:
    """Return the groups of each table of scores. The winning model leads its own, where a narrow screen shows it."""
    groups = cell_groups(result.cells)
    if not layout.has_several_models(result):
        return [groups]
    tables = []
    for group in groups:
        winner = Verdict(result, group).advised or group.cells[0]
        own = [cell for cell in group.cells if cell.model == winner.model]
        tables.append([group._replace(cells=[*own, *(cell for cell in group.cells if cell.model != winner.model)])])
    return tables


def _task(result: Result, task: CellGroup, names: ShortNames) -> dict[str, Any]:
    differences = result.differences_of(task)
    costed = [cell for cell in task.cells if cell.scored(result.score) and cell.uses_features and not cell.reads_like]
    return {
        "name": task.data,
        "conditions": phrases.conditions(task),
        "shift": layout.shift_table(result, task),
        "differences": differences and layout.differences_table(result, task),
        "differences_plot": differences and plots.differences(differences, names, result),
        "cost_plot": len({cell.model for cell in costed}) > 1 and plots.cost(costed, names, result.score),
    }


def _graph(result: Result, task: CellGroup, names: ShortNames) -> dict[str, Any]:
    """The curves, the pairs and the map are those of the best model on validation, where there is any."""
    ran = [cell for cell in task.cells if cell.runs and cell.uses_features and not cell.reads_like]
    ranked = sorted(ran, key=lambda cell: -standing(cell, result))
    trained = [cell for cell in task.cells if cell.runs and cell.runs[0].losses and cell.model == ranked[0].model]
    sampled = [(cell, run.samples) for cell in ranked for run in cell.runs if run.samples]
    cells = [cell for cell in result.cells if cell.data == task.data]
    warnings = [
        text for cell in cells for texts in (cell.warnings, *(run.warnings for run in cell.runs)) for text in texts
    ]
    return {
        "name": task.data,
        "cells": task.cells,
        "curves": trained and (names.model(trained[0].model), plots.curves(trained, names)),
        "mined": next(((cell, samples.mined) for cell, samples in sampled if samples.mined), None),
        "map": sampled and (sampled[0][0], plots.embedding_map(sampled[0][1])),
        "warnings": list(dict.fromkeys(warnings)),
    }
