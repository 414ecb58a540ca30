"""The experiments are valid, and the generated pages are what the stored scores give."""

import runpy
import tomllib
from importlib import import_module
from itertools import product
from pathlib import Path

from tagpipe.config.plan import Plan
from tests.helpers import resolved

ROOT = Path(__file__).parents[1]


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8")


def test_the_leaderboard_is_what_the_stored_scores_give(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    leaderboard = import_module("leaderboard")
    assert leaderboard.page(leaderboard.board()) == page("leaderboard")


def test_the_labelling_tables_are_what_the_stored_rows_give():
    drawn = runpy.run_path(str(ROOT / "scripts" / "labelling" / "draw_tables.py"))["page"]()
    assert drawn == page("results/labelling")


def test_the_experiment_files_are_valid_and_cover_every_published_score():
    covered = set()
    for path in (ROOT / "scripts" / "experiments").glob("*/*.toml"):
        plan = Plan.layered(tomllib.loads(path.read_text(encoding="utf-8")))
        for data, model, method in product(plan.data, plan.models or ["given"], plan.methods):
            resolved(method, plan.preset, data, **plan.settings)
            covered.add((path.stem[:3], data, model, method))
    rows = [line.split(",") for line in (ROOT / "scripts" / "experiments" / "published.csv").read_text().split()[1:]]
    assert {(paper.lower(), data.split("/")[0], model, method) for paper, data, model, method, _ in rows} <= covered
