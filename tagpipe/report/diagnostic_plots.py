"""The diagnostics as figures. Where there are several seeds, their mean is drawn."""

from collections.abc import Callable, Iterator, Sequence
from textwrap import fill
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tagpipe.benchmark.results import Diagnostic, Result
from tagpipe.report import plots

LABELS = {
    "mined_at": "epoch of the round",
    "same_class_ratio": "share of one class",
    "supervised_similarity": "cosine under the GAT",
    "val_accuracy": "validation accuracy",
    "in_domain_val_accuracy": "in-domain validation accuracy",
    "ifl_threshold": "threshold t",
    "removed_share": "share of cross-domain pairs left out",
    "discrepancy": "domain discrepancy",
}


def _lines(table: pd.DataFrame, x: str, ys: Sequence[str]) -> Figure:
    ys = [y for y in ys if table[y].notna().any()] or ys
    figure = plots.new_figure(2.8)
    panels = figure.subplots(1, len(ys), squeeze=False)[0]
    for method, own in table.groupby("method", sort=False):
        means = own.astype(dict.fromkeys(ys, float)).groupby(x)[list(ys)].mean()
        for axes, y in zip(panels, ys, strict=True):
            axes.plot(means.index, means[y], "o-", markersize=3, label=fill(method, 24))
            axes.set(xlabel=LABELS.get(x, x), ylabel=LABELS.get(y, y))
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=table[x].dtype.kind == "i"))
    if "chance" in table and "same_class_ratio" in ys:
        panels[0].axhline(table["chance"].mean(), color=plots.GREY, linestyle=":", label="random pairs")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper")
    return figure


def _by_method(figure: Figure, table: pd.DataFrame, rows: int = 1) -> Iterator[tuple[Any, pd.DataFrame]]:
    """A column of panels for each method."""
    groups = table.groupby("method", sort=False)
    panels = figure.subplots(rows, len(groups), squeeze=False).T
    for column, (method, own) in zip(panels, groups, strict=True):
        column[0].set_title(fill(method, 30), fontsize=9)
        yield column, own


def _sampling_bias(table: pd.DataFrame) -> Figure:
    table = table.sort_values("twin")
    others = table.filter(like="other_").to_numpy(float)
    figure = plots.new_figure(3)
    axes: Axes = figure.subplots()
    places = np.arange(len(table))
    axes.fill_between(places, others[:, -1], others[:, 0], color="C1", alpha=0.6, lw=0, label="the closest other nodes")
    axes.plot(places, table["twin"], color="C0", label="the positive")
    closer = (others > table["twin"].to_numpy()[:, None]).mean()
    axes.set(xlabel=f"nodes, by the positive's cosine; {closer:.0%} of these others are closer", ylabel="cosine")
    figure.legend(loc="outside right upper")
    return figure


def _schedule(table: pd.DataFrame) -> Figure:
    figure = plots.new_figure(2.6)
    for (axes,), own in _by_method(figure, table):
        grid = 100 * own.astype({"val_accuracy": float}).groupby(["ifl_warmup", "ifl_interval"])["val_accuracy"].mean()
        grid = grid.unstack()
        middle, reach = grid.mean(axis=None), max(2.0, np.ptp(grid.to_numpy()))  # noise must not look like a peak
        axes.pcolormesh(grid, cmap="Blues", vmin=middle - reach, vmax=middle + 3 * reach, edgecolors="white")
        for (row, column), value in np.ndenumerate(grid):
            axes.text(column + 0.5, row + 0.5, f"{value:.1f}", ha="center", va="center")
        axes.set_xticks(np.arange(grid.shape[1]) + 0.5, grid.columns)
        axes.set_yticks(np.arange(grid.shape[0]) + 0.5, grid.index)
        axes.set(xlabel="interval K", ylabel="warm-up M")
    return figure


def _pair_table(table: pd.DataFrame) -> Figure:
    figure = plots.new_figure(2.6)
    for (axes,), own in _by_method(figure, table):
        columns = {"input_cosine": "input features", "embedding_cosine": "embeddings"}
        means = own.astype(dict.fromkeys(columns, float)).groupby("kind", sort=False)[list(columns)].mean()
        for shift, (column, label) in zip((-0.2, 0.2), columns.items(), strict=True):
            axes.bar_label(axes.bar(np.arange(len(means)) + shift, means[column], 0.4, label=label), fmt="%.2f")
        axes.set_xticks(range(len(means)), means.index)
        axes.set(ylabel="mean cosine")
        axes.margins(y=0.15)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper")
    return figure


def _map(table: pd.DataFrame) -> Figure:
    colourings = ["label", "domain"] if (table["domain"] != "").any() else ["label"]
    figure = plots.new_figure(3 * len(colourings))
    for column, own in _by_method(figure, table, len(colourings)):
        for axes, key in zip(column, colourings, strict=True):
            keys = plots.scatter(axes, own[["x", "y"]].to_numpy(float), own[key].to_numpy(object), size=6)
            if axes.get_subplotspec().is_last_col():
                axes.legend(*keys, title=key, loc="upper left", bbox_to_anchor=(1, 1), markerscale=2, fontsize=8)
    return figure


class Drawn(NamedTuple):
    name: str
    title: str
    note: str
    svg: bytes


_FIGURES: dict[str, tuple[str, str, Callable[[pd.DataFrame], Figure]]] = {
    "mined-pairs": (
        "IFL's pairs, round by round",
        "Good pairs are of one class, and close under a supervised GAT. The miner sees neither.",
        lambda table: _lines(table, "mined_at", ["same_class_ratio", "supervised_similarity", "val_accuracy"]),
    ),
    "sampling-bias": (
        "Sampling bias",
        "Under a supervised GAT. Other nodes that are as close as the positive are what InfoNCE wrongly pushes away.",
        _sampling_bias,
    ),
    "schedule": ("Sensitivity to M and K", "Validation accuracy in percent.", _schedule),
    "threshold": (
        "Sensitivity to t",
        "Where no pairs are mined, IFL is its base method.",
        lambda table: _lines(table, "ifl_threshold", ["val_accuracy", "pairs"]),
    ),
    "discrepancy": (
        "Domain discrepancy by epoch",
        "The mean distance between the source domains' mean embeddings. Under shift, validation is out of domain.",
        lambda table: _lines(table, "epoch", ["discrepancy", "val_accuracy", "in_domain_val_accuracy"]),
    ),
    "pair-table": ("NaP's pairs", "Cross-domain pairs among a sample of nodes, at the kept checkpoint.", _pair_table),
    "removal": (
        "Leaving cross-domain negatives out",
        "If they are what pushes domains apart, the last epoch's discrepancy falls as more are left out.",
        lambda table: _lines(table, "removed_share", ["discrepancy", "val_accuracy"]),
    ),
    "map": ("Map by label and by domain", "t-SNE of a sample of nodes. Distances between clusters mean little.", _map),
}


def drawn(result: Result) -> list[Drawn]:
    with plots.styled():
        return [_draw(each) for each in result.diagnostics]


def _draw(diagnostic: Diagnostic) -> Drawn:
    title, note, draw = _FIGURES[diagnostic.name]
    return Drawn(
        diagnostic.name, title, note, plots.svg(draw(pd.DataFrame(diagnostic.rows, columns=diagnostic.columns)))
    )
