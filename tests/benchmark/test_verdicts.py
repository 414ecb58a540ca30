"""Verdicts on made-up cells, whose accuracy on each node is under the test's control."""

import zlib

import numpy as np
import pytest

from tagpipe.benchmark.results import Cell, Run
from tagpipe.benchmark.verdicts import conclude
from tagpipe.config.plan import Plan
from tagpipe.report.export_formats import SUFFIXES, formatted
from tagpipe.report.names import ShortNames
from tagpipe.report.sentences import verdicts


def cell(model, method, accuracy, *, data="g", nodes=3000, seeds=5, spread=0.0, noise=0.02, cost=1.0, luck=0, **fields):
    """All cells find the same nodes hard, but for `noise`. `spread` varies the accuracy from seed to seed."""
    random, runs = np.random.default_rng([zlib.crc32(f"{data}{model}{method}".encode()), luck]), []
    hardness = np.where(random.random(nodes) < noise, random.random(nodes), np.linspace(0, 1, nodes))
    for seed in range(seeds):
        right = hardness < accuracy + spread * (seed - (seeds - 1) / 2)
        _, val, test = np.split(np.random.default_rng(seed).permutation(nodes), [nodes // 10, nodes // 5])
        run = {
            "seed": seed,
            "val_accuracy": right[val].mean(),
            "test_accuracy": right[test].mean(),
            "split_sizes": {"train": nodes // 10, "val": len(val), "test": len(test)},
            "features": [{"model": part} for part in model.split("+")],
            "readout": "learned",
        }
        runs.append(Run(train_seconds=0, epoch=0, majority_accuracy=0.3, **run | fields))
    control = method in ("raw", "ppr")
    return Cell(
        data=data,
        model=model,
        method=method,
        split="10/10/80",
        data_fingerprint=data,
        kind="control" if control else "self-supervised",
        uses_edges=method != "raw",
        settings={} if control else {"epochs": 0 if "epochs=0" in method else 30, "hidden": 8 if "=8" in method else 4},
        encoding_seconds=cost,
        runs=runs,
    )


def said(*cells, **plan):
    return " ".join(sentence for _, sentences in verdicts(conclude(Plan(**plan), cells)) for sentence in sentences)


@pytest.mark.parametrize(
    ("second", "margin", "expected"),
    [
        ({"accuracy": 0.7}, 1, ("better", None)),
        ({"accuracy": 0.8, "luck": 1}, 1, ("as good", None)),
        ({"accuracy": 0.74, "spread": 0.03}, 1, ("undecided", 10)),
        ({"accuracy": 0.7, "seeds": 1}, 1, ("undecided", 5)),
    ],
)
def test_the_three_answers_and_what_would_settle_the_third(second, margin, expected):
    (found,) = conclude(Plan(margin=margin), [cell("a", "ppr", 0.8), cell("b", "ppr", **second)]).differences
    assert (found.answer, found.seeds_needed) == expected


def test_the_verdict_names_the_model_the_cheapest_as_good_and_what_each_part_adds():
    scores = {"raw": 0.6, "gca:epochs=0": 0.7, "gca": 0.7, "gca+ifl": 0.8}
    models = {"big": (0.003, 600), "small": (0, 30), "tfidf": (-0.1, 2)}
    cells = [
        cell(model, method, score + gain, cost=cost, noise=0.002)
        for model, (gain, cost) in models.items()
        for method, score in scores.items()
    ]
    text = said(*cells)
    assert text.startswith("Use big with gca+ifl.")
    for words in (
        "as good is small, which takes 30 s to encode against 10 min",
        "beat TF-IDF? Yes: big − tfidf under gca+ifl is +10.",
        "Do the edges help? Yes: gca+ifl − raw",
        "gca − gca:epochs=0 on big is",
        "Does ifl help? Yes: gca+ifl − gca",
    ):
        assert words in text
    models_compared = [each.first[1] for each in conclude(Plan(), cells).differences if each.family == "models"]
    assert sorted(models_compared) == sorted([*scores] * 2)


def test_tfidf_can_win():
    assert "beat TF-IDF? No, it is worse: lm − tfidf under ppr is −" in said(
        cell("lm", "ppr", 0.7), cell("tfidf", "ppr", 0.8)
    )


def test_training_is_held_against_the_same_pipeline_and_no_epochs_is_not_training():
    methods = ["gca", "gca:hidden=8", "dgi", "gca:epochs=0", "ppr"]
    differences = conclude(Plan(), [cell("m", method, 0.8) for method in methods]).differences
    assert [(each.first[1], each.second[1]) for each in differences if each.family == "training"] == [
        ("gca", "gca:epochs=0")
    ]


def test_a_network_with_no_epochs_is_never_recommended():
    assert conclude(Plan(), [cell("m", "gca:epochs=0", 0.9), cell("m", "ppr", 0.8)]).recommended[0].method == "ppr"


def test_the_optimism_of_the_choice_is_measured_and_stated():
    def result(luck):
        return conclude(Plan(), [cell(m, "ppr", 0.7, nodes=200, seeds=10, noise=1, luck=luck) for m in "abcde"])

    results = [result(luck) for luck in range(20)]
    leaders = [each.cells["abcde".index(each.recommended[0].model)].summary().mean for each in results]
    optimism = [each.recommended[0].optimism for each in results]
    assert np.mean(leaders) > 0.71  # all five are right 70% of the time
    assert np.mean(leaders) - np.mean(optimism) == pytest.approx(0.7, abs=0.01)
    assert "may be optimistic by" in formatted(results[np.argmax(optimism)], "markdown")


def test_graphs_share_one_ranking_with_a_range_of_places():
    models = {"weak": (0.6, 1), "big": (0.801, 100), "small": (0.8, 10)}
    cells = [
        cell(model, method, score - loss, data=data, cost=cost)
        for data in "ghijk"
        for model, (score, cost) in models.items()
        for method, loss in [("raw", 0.1), ("ppr", 0)]
    ]
    ranks = {rank.model: rank for rank in conclude(Plan(), cells).ranking}
    places = {model: (rank.method, rank.best_place, rank.worst_place) for model, rank in ranks.items()}
    assert places == {"big": ("ppr", 1, 2), "small": ("ppr", 1, 2), "weak": ("ppr", 3, 3)}
    assert ranks["weak"].low < -0.2 < ranks["weak"].high
    two = conclude(Plan(), [each for each in cells if each.data in "gh"]).ranking
    assert {(rank.low, rank.best_place, rank.worst_place) for rank in two} == {(None, 1, 3)}
    assert "as good is small, which takes 50 s to encode against 8 min" in said(*cells)


@pytest.mark.parametrize(
    ("fields", "mark", "words"),
    [
        ({"readout": "features"}, "†", "ell back to"),
        ({"truncated_share": 0.6}, "‡", "texts"),
        ({"test_accuracy": 0.2}, "§", "class"),
        ({"warnings": ["No pairs were mined."]}, "!", "No pairs were mined."),
    ],
)
def test_a_caveat_is_marked_in_its_cell_in_every_format(fields, mark, words, cli, tmp_path):
    result = conclude(Plan(), [cell("m", "gca", 0.9, **fields), cell("m", "ppr", 0.8)])
    result.save(tmp_path / "result.json")
    texts = {name: formatted(result, name) for name in SUFFIXES} | {"terminal": cli("report", tmp_path).out}
    score = result.cells[0].summary().percent()
    assert all(words in text for text in [*texts.values(), result._repr_html_()])
    assert all(f"{score} {mark}" in " ".join(texts[name].split()) for name in ("markdown", "terminal"))
    assert (f'{score} <span class="marks">{mark}' in texts["html"], r"\rlap" in texts["latex"]) == (True, True)
    assert texts["latex"].isascii()
    assert list(result.to_frame().notes.str.contains(words)) == [True] * 5 + [False] * 5


def test_bold_is_the_highest_score_but_never_a_fallback():
    cells = [cell("m", "gca", 0.9, readout="hops"), cell("m", "ppr", 0.8), cell("m", "raw", 0.7, val_accuracy=1)]
    table = formatted(conclude(Plan(), cells), "markdown").split("## ")[1]
    assert (table.count("**"), f"**{cells[1].summary().percent()}**" in table, "◇ |" in table) == (2, True, True)


def test_short_names_keep_what_tells_models_apart():
    labels = [
        "org/A:layer=8:max_length=64",
        "org/A:layer=4:max_length=64",
        "/models/B:max_length=64+tfidf",
        "x/C",
        "y/C",
    ]
    names = ShortNames.of([cell(label, "ppr", 0.5, nodes=20, seeds=1) for label in labels])
    assert list(names.models.values()) == ["A:layer=8", "A:layer=4", "B+tfidf", "x/C", "y/C"]
