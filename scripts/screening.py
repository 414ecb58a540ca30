"""How well `screen` predicts the full run's `ppr` accuracy at 10% of the labels: `scripts/measure screening`."""

import os
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from leaderboard import SCORES, markdown, read

import tagpipe

TABLES = Path(os.environ.get("TAGPIPE_DATA", "data"), "tables")
BOARD_MODELS, BOARD_LENGTH = "tfidf,minilm,e5-small,smollm2-135m:layer=8", 64
LAYER_MODELS, LAYER_LENGTH, LAYER_GRAPHS = "minilm,smollm2-135m", 32, ("buildroot", "cora")
LENGTHS = [f"minilm:layer=6:pooling=mean:max_length={length}" for length in (8, 16, 32)]


def judged(graph: tagpipe.TextGraph, models: str | list[str], truth: pd.Series, **options: int) -> Iterator[list[str]]:
    """Yield a row for each kind of evidence. `truth` has the full run's accuracy, by spec."""
    for seen in (graph, graph.unlabelled()):
        found = tagpipe.screen(seen, models, **options)
        scores = pd.Series({each.spec: each.score for each in found.candidates})[truth.index]
        behind = 100 * (truth.max() - truth[scores.idxmax()])
        figures = f"{behind:.1f}", f"{scores.corr(truth, 'spearman'):.2f}"
        yield [graph.name, found.evidence, scores.idxmax(), str(len(truth)), *figures]


def full_run(graph: tagpipe.TextGraph, specs: list[str]) -> pd.Series:
    cells = tagpipe.compare(graph, specs, "ppr", controls=False, seeds=3).cells
    return pd.Series([cell.summary().mean for cell in cells], specs)


def against_the_leaderboard() -> Iterator[list[str]]:
    scores = read(SCORES).query("method == 'ppr' and split == '10/10/80'")
    for data, own in scores.groupby("data", sort=False):
        truth = own.groupby("model").test_accuracy.mean()
        truth.index = truth.index.str.replace(r"^(?!tfidf)([^+]+)", rf"\1:max_length={BOARD_LENGTH}", regex=True)
        yield from judged(tagpipe.load(TABLES / data), BOARD_MODELS, truth, max_length=BOARD_LENGTH)


def among_layers() -> Iterator[list[str]]:
    """The full run takes every layer under the default pooling, and every sixth under the other."""
    for graph in map(tagpipe.load, (TABLES / data for data in LAYER_GRAPHS)):
        found = tagpipe.screen(graph, LAYER_MODELS, max_length=LAYER_LENGTH).candidates
        specs = [each.spec for each in found if "pooling" not in each.spec or each.layer % 6 == 0]
        truth = full_run(graph, specs)
        yield from judged(graph, LAYER_MODELS, truth, max_length=LAYER_LENGTH)
        yield from judged(graph, "smollm2-135m", truth.filter(like="smollm2"), max_length=LAYER_LENGTH)


def among_lengths() -> Iterator[list[str]]:
    for graph in map(tagpipe.load, (TABLES / data for data in LAYER_GRAPHS)):
        specs = [each.spec for each in tagpipe.screen(graph, LENGTHS).candidates]
        yield from judged(graph, LENGTHS, full_run(graph, specs))


if __name__ == "__main__":
    header = ["graph", "evidence", "first choice", "candidates", "points behind the best", "Spearman"]
    for part in (against_the_leaderboard, among_layers, among_lengths):
        print(f"\n{markdown(header, list(part()), 3)}", flush=True)
