"""What the reports say of made-up cells."""

import io
import re

import pytest
from rich.console import Console

from tagpipe.benchmark.cells import Cost
from tagpipe.benchmark.results import Choice
from tagpipe.benchmark.verdicts import conclude
from tagpipe.config.plan import Plan
from tagpipe.report.export_formats import SUFFIXES, formatted
from tagpipe.report.names import ShortNames
from tagpipe.report.sentences import verdicts
from tagpipe.report.terminal import render
from tests.made_up import cell


def said(*cells, **plan):
    return " ".join(sentence for _, sentences in verdicts(conclude(Plan(**plan), cells)) for sentence in sentences)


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
        "as good is small, which encodes in 30 s against 10 min",
        "beat TF-IDF? Yes: big − tfidf under gca+ifl is +10.",
        "Do the edges help? Yes: gca+ifl − raw",
        "Does training help? Yes: gca+ifl − gca:epochs=0 on big is",
        "Does ifl help? Yes: gca+ifl − gca",
    ):
        assert words in text
    models_compared = [each.first[1] for each in conclude(Plan(), cells).differences if each.family == "models"]
    assert sorted(models_compared) == sorted([*scores] * 2)


def test_tfidf_can_win():
    assert "beat TF-IDF? No, it is worse: lm − tfidf under ppr is −" in said(
        cell("lm", "ppr", 0.7), cell("tfidf", "ppr", 0.8)
    )


def test_a_model_meets_tfidf_on_the_whole_text_and_on_what_it_read():
    cells = [cell("lm", "ppr", 0.7, truncated_share=0.9), cell("tfidf", "ppr", 0.8)]
    assert "no control here read as little" in said(*cells)
    text = said(*cells, cell("cut", "ppr", 0.6).updated(reads_like="lm"))
    assert "beat TF-IDF on the whole text? No, it is worse: lm − tfidf under ppr is −" in text
    assert "with 90% of the texts cut? Yes: lm − tfidf cut as lm under ppr is +" in text


@pytest.mark.parametrize(
    ("untrained", "trained", "fields", "start", "owes_to_readout"),
    [
        (0.7, 0.7, {}, "Skip training: use ppr on m.", False),
        (0.8, 0.805, {"val_accuracy": 1}, "Skip training: use ppr on m.", False),
        (0.7, 0.7, {"val_accuracy": 1}, "Skip training: use ppr on m.", False),
        (0.8, 0.8, {"val_accuracy": 1, "spread": 0.03}, "Use m with gca.", False),
        (0.8, 0.9, {"val_accuracy": 0.1}, "Use m with ppr.", False),
        (0.8, 0.9, {}, "Use m with gca.", False),
        (0.9, 0.9, {}, "Use m with gca.", True),
    ],
)
def test_training_is_skipped_only_where_it_is_shown_to_add_nothing(untrained, trained, fields, start, owes_to_readout):
    own = {"noise": 0.002, "readout": "joined"}
    cells = [cell("m", "gca", trained, **own, **fields), cell("m", "gca:epochs=0", untrained, **own)]
    text = said(*cells, cell("m", "ppr", 0.8, noise=0.002), data="g", models="m")
    assert text.startswith(start)
    assert f"tagpipe train g --model m --method {'ppr' if 'ppr' in start else 'gca'} --out" in text
    assert ("comes mostly from the readout (joined)" in text) == owes_to_readout


def test_a_stored_result_owns_up_to_its_intervals_and_never_advises_no_epochs():
    result = conclude(Plan(), [cell("m", "gca:epochs=0", 0.9), cell("m", "gca", 0.8), cell("m", "raw", 0.6)])
    choice = Choice(data="g", model="m", method="gca:epochs=0", split="10/10/80")
    text = formatted(result.updated(paired_t=False, recommended=[choice]), "markdown")
    assert ("Use m with gca. " in text, "earlier release" in text, "t-test" in text) == (True, True, False)


def test_one_sentence_says_what_a_difference_is_about():
    cells = [cell("m", "ppr", 0.8, seeds=10), cell("m", "raw", 0.7)]
    assert "about this graph, over random splits and initialisations." in said(*cells)
    assert "about the fixed test nodes" in said(*(each.updated(split="given") for each in cells))
    assert "over 5 to 10 seeds. Means over different seeds are not paired" in formatted(
        conclude(Plan(), cells), "latex"
    )


def test_a_claim_across_graphs_says_when_they_are_too_few():
    models = {"weak": (0.6, 1), "big": (0.801, 100), "small": (0.8, 10)}
    cells = [
        cell(name, "ppr", score, data=data, cost=cost) for data in "ghijk" for name, (score, cost) in models.items()
    ]
    assert "as good is small, which takes 50 s to encode against 8 min" in said(*cells)
    assert ("too few" in said(*cells), "2 are too few" in said(*cells[:6])) == (False, True)


def test_the_optimism_of_the_choice_is_stated():
    result = conclude(Plan(), [cell("m", "ppr", 0.8), cell("m", "raw", 0.7)])
    result = result.updated(recommended=[result.recommended[0].updated(optimism=0.012)])
    assert "may be optimistic by 1.2 points" in formatted(result, "markdown")


def test_a_file_of_features_is_neither_a_language_model_nor_cheap():
    file = cell("tape.npy", "ppr", 0.8, cost=0, features=[{"model": "tape.npy", "kind": "file"}])
    text = said(file, cell("tfidf", "ppr", 0.7))
    assert (text.startswith("Use tape.npy"), "cheap" in text, "language model" in text) == (True, False, False)


def test_a_cost_names_its_clock_and_an_earlier_run():
    cost = Cost(parameters=1000, width=8, tokens=500, seconds=30, clock="cpu", earlier_share=1, peak_bytes=2 * 10**9)
    cells = [cell("lm", "ppr", 0.8, cost=30).updated(cost=cost), cell("tfidf", "ppr", 0.7)]
    assert "30 s of CPU time, in an earlier run" in said(*cells)
    table = re.sub(r"[ |]+", " ", formatted(conclude(Plan(), cells), "markdown"))
    assert "g lm 1,000 8 500 0% 30.0 CPU 100% 2,000" in table


@pytest.mark.parametrize(("graphs", "splits", "length"), [(1, 1, 1), (1, 1, 40), (1, 3, 1), (6, 3, 1), (6, 3, 40)])
def test_the_terminal_has_at_most_50_lines_for_any_grid(graphs, splits, length):
    methods = ["gca", "gca+ifl", "gca+nap", "grace", "grace+ifl", "dgi", "gca:epochs=0", "grace:epochs=0", "raw", "ppr"]
    caveats = {"nodes": 100, "noise": 0.5, "truncated_share": 0.9, "warnings": ["Look out. " * length] * 2}
    cells = [
        cell(name * length, method, 0.7, data=data * length, **caveats).updated(split=split)
        for data in "ghijkl"[:graphs]
        for split in ["10/10/80", "shots:1", "given"][:splits]
        for name in ["a", "b", "c", "tfidf"]
        for method in methods
    ]
    cells[0] = cells[0].updated(error="It broke. " * 20 * length, runs=[])
    plan = Plan(data=[data * length for data in "ghijkl"[:graphs]], models="a")
    parts = render(conclude(plan, cells))
    for width in (80, 200):
        console = Console(file=io.StringIO(), width=width)
        for part in parts:
            console.print(part)
        lines = console.file.getvalue().splitlines()
        assert sum(max(1, -(-len(line) // 80)) for line in lines) <= 50
        assert all(words in " ".join(lines) for words in ("tagpipe train", "failed", "backbone", "Preset: default"))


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
