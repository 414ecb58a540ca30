"""The manual's examples run, and its references are complete."""

import re
import runpy
import shlex
import subprocess
import sys
import tomllib
from importlib import import_module
from itertools import product
from pathlib import Path

import pytest

import tagpipe
from tagpipe.benchmark.results import Cell, Difference, Result, Run
from tagpipe.config.plan import Plan
from tagpipe.features.prompts import Template
from tagpipe.pipeline.resolution import all_settings
from tagpipe.report.export_formats import formatted
from tests.helpers import resolved

ROOT = Path(__file__).parents[1]


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8")


def examples(name, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page(name), re.DOTALL | re.MULTILINE)


def test_the_python_examples_run():
    scope = {}
    exec("\n".join(examples("python", "python")), scope)
    assert scope["result"].cells[0].summary().mean > 0.7
    assert min(scope["loss"].pairs_used.values()) > 0


def test_the_shell_examples_run(cli, real, tmp_path, monkeypatch):
    real("minilm"), real("smollm2-135m")
    monkeypatch.chdir(tmp_path)
    commands = [
        line
        for name in ("models", "comparing", "predicting", "shift", "diagnostics")
        for line in "".join(examples(name, "sh")).splitlines()
    ]
    assert len(commands) > 8
    for command in commands:
        done = cli(*shlex.split(command)[1:])
        assert done.status == 0, (command, done.err)


def test_the_reproduction_page_is_what_the_stored_results_give():
    code = "import sys, reproduction_page; sys.stdout.buffer.write(reproduction_page.page().encode())"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT / "scripts").decode() == page("reproduction")


def test_nap_is_ranked_among_the_trained_self_supervised_methods(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    result = Result.load(ROOT / "docs" / "results" / "reproduction" / "nap-cbas.json")
    _, evidence = import_module("reproduction_claims").nap_is_best({"nap-cbas": result})
    assert " of 7;" in evidence  # the paper's six baselines and NaP, and none of their untrained controls


def test_every_reproduced_result_has_the_authors_probe():
    results = [Result.load(path) for path in (ROOT / "docs" / "results" / "reproduction").glob("*.json")]
    assert {cell.settings["probe_form"] for result in results for cell in result.cells} == {"one-against-rest"}


def test_the_corrections_page_is_what_the_stored_outcomes_give(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    assert import_module("corrections_page").page() == page("corrections")


def test_the_leaderboard_and_the_stored_pages_are_what_the_stored_results_give(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    leaderboard, stored = import_module("leaderboard"), import_module("stored_results")
    assert leaderboard.page(leaderboard.board()) == page("leaderboard")
    for path in stored.FOLDER.glob(f"*{stored.SUFFIX}"):
        name = path.name.removesuffix(stored.SUFFIX)
        assert formatted(stored.concluded(stored.read(path)), "markdown") == page(f"results/{name}")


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


def test_the_toml_examples_are_valid():
    assert Plan.layered(tomllib.loads(examples("settings", "toml")[0])).seeds == tuple(range(10))
    assert [bool(Template.parse(tomllib.loads(text)).generate) for text in examples("prompts", "toml")] == [False, True]


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("settings", sorted(set(all_settings()))),
        ("python", tagpipe.__all__),
        ("formats", [key for record in (Result, Cell, Run, Difference) for key in record.model_fields]),
    ],
)
def test_every_public_key_is_documented(name, keys):
    assert [key for key in keys if not re.search(rf"[`.]{key}\b", page(name))] == []


def test_every_flag_is_documented(cli):
    commands = [
        "inspect",
        "label",
        "explain",
        "encode-features",
        "train",
        "compare",
        "tune",
        "diagnose",
        "report",
        "predict",
        "cache verify",
        "cache remove",
    ]
    flags = {
        flag for command in commands for flag in re.findall(r"--[a-z-]+[a-z]", cli(*command.split(), "--help").out)
    }
    assert len(flags) > 40
    assert [flag for flag in flags if flag not in page("commands")] == []


def test_links_lead_somewhere():
    for path in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text(encoding="utf-8")):
            linked = path.parent / target if target else path
            assert linked.exists(), (path.name, target)
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE) if anchor else []
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
