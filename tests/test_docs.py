"""The manual's examples run, and its references are complete."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest

import tagpipe
from tagpipe.benchmark.results import Cell, Difference, Result, Run
from tagpipe.config.plan import Plan
from tagpipe.features.prompts import Template
from tagpipe.pipeline.resolution import all_settings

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
