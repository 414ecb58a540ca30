"""Methods, corrections and backbones from outside the package."""

import json
import re
import sys
from contextlib import chdir, redirect_stdout
from pathlib import Path

import numpy as np
import pytest
import torch
from torch_geometric.nn import GCN, GraphSAGE

import tagpipe
from tagpipe import TagpipeError
from tagpipe.config.registry import BACKBONES, CORRECTIONS, METHODS
from tagpipe.graph.losses.correction import Correction
from tagpipe.testing import check_method
from tests.forking import fork, status
from tests.helpers import topic_graph, write_tables

GRAPH = topic_graph()
ROOT = Path(__file__).parents[2]
QUICK = {"seeds": 1, "settings": {"epochs": 3, "hidden": 8}}


@pytest.fixture(autouse=True)
def own_registries(monkeypatch):
    for registry in (METHODS, BACKBONES, CORRECTIONS):
        monkeypatch.setattr(registry, "_registered", {})


class Pull(tagpipe.TrainedMethod):
    class Settings(tagpipe.TrainedMethod.Settings):
        strength: float = 1.0
        epochs: int = 2

    def loss(self, step):
        u, v = (self.encode(view) for view in self.views.draw())
        return self.settings.strength * (u - v).square().mean()


def run_script(script, folder):
    """Run a script in a folder that is also on its path. What it prints goes to the file `out`."""
    sys.path.insert(0, str(folder))
    with chdir(folder), Path("out").open("w") as out, redirect_stdout(out):
        exec(script, {"__name__": "__main__"})


def test_the_manuals_example_runs_outside_the_checkout_and_its_entry_point_reaches_the_command_line(tmp_path):
    page = (ROOT / "docs" / "extending.md").read_text(encoding="utf-8")
    module, *uses = re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    (tmp_path / "my_methods.py").write_text(module)
    metadata = tmp_path / "my_methods-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: my-methods\nVersion: 1\n")
    points = re.search(r'\[project\.entry-points\.(".*?)```', page, re.DOTALL)[1]
    (metadata / "entry_points.txt").write_text("[" + points.replace("[project.entry-points.", "[").replace('"', ""))
    write_tables(GRAPH, tmp_path / "graph")
    command = "compare graph --models tfidf --methods agreement:epochs=2,gca:backbone=my-sage:epochs=2 --seeds 1 --json"
    script = "\n".join(["from tagpipe.cli import run", f"assert run({command.split()}) == 0", *uses])
    with (tmp_path / "log").open("w") as log:
        assert status(fork(run_script, script, tmp_path, stderr=log)) == 0, (tmp_path / "log").read_text()
    assert all(cell["runs"] for cell in json.loads((tmp_path / "out").read_text().splitlines()[0])["cells"])


def test_an_own_method_has_its_settings_the_controls_and_a_saved_run_that_needs_it_registered(tmp_path):
    result = tagpipe.compare(
        GRAPH, "tfidf", [Pull, "pull:strength=2"], seeds=1, preset="paper", settings={"checkpoints": 1}
    )
    assert [cell.method for cell in result.cells[:6]] == ["pull", "pull:strength=2", "raw", "sgc", "ppr", "untrained"]
    assert "pull:epochs=0" in [cell.method for cell in result.cells]
    one, two = (cell.runs[0].losses for cell in result.cells[:2])
    assert (len(one), two[0]) == (2, pytest.approx(2 * one[0], abs=2e-5))
    tagpipe.Pipeline("tfidf", Pull).fit(GRAPH).save(tmp_path / "run")
    METHODS._registered.clear()
    with pytest.raises(TagpipeError, match="Unknown method 'pull'"):
        tagpipe.predict(tmp_path / "run", GRAPH)
    tagpipe.register(Pull)
    assert len(tagpipe.predict(tmp_path / "run", GRAPH).labels) == 150


def test_a_stored_run_is_not_reused_once_its_code_was_edited(tmp_path, caplog):
    class Edited(Pull):
        name = "pull"

        def loss(self, step):
            return 3 * super().loss(step)

    before, after = (
        tagpipe.compare(GRAPH, "tfidf", each, controls=False, seeds=1, out=tmp_path / "out") for each in (Pull, Edited)
    )
    assert after.cells[0].runs[0].losses[0] > 2 * before.cells[0].runs[0].losses[0]
    assert "the code of pull has changed" in caplog.text


def test_a_programming_error_keeps_its_traceback_and_the_other_cells_go_on(caplog):
    class Broken(tagpipe.TrainedMethod):
        def loss(self, step):
            return torch.ones(2, 3) @ torch.ones(2, 3)

    broken, raw = tagpipe.compare(GRAPH, "tfidf", [Broken, "raw"], controls=False, **QUICK).cells
    assert (bool(raw.runs), broken.error.startswith("RuntimeError")) == (True, True)
    assert all("torch.ones(2, 3) @ torch.ones(2, 3)" in text for text in (broken.traceback, caplog.text))
    with pytest.raises(RuntimeError):
        tagpipe.train(GRAPH, "tfidf", Broken, **QUICK)


@pytest.mark.parametrize("method", ["grace+ifl+nap", "gca+ifl+nap:batch_size=32", "bgrl"])
@pytest.mark.parametrize(
    "network",
    [GraphSAGE(-1, 8, 2, dropout=0.3), lambda columns, hidden: GCN(columns, hidden, 2)],
    ids=["module", "function"],
)
def test_a_pyg_network_keeps_the_contract(method, network):
    check_method(method, backbone=network, settings={"hidden": 8})


def test_a_pyg_network_is_left_as_it_was_and_embeds_as_it_would(tmp_path):
    network = GCN(27, 8, 2)
    before = [each.clone() for each in network.parameters()]
    tagpipe.Pipeline("tfidf", "grace:epochs=2", backbone=network).fit(GRAPH).save(tmp_path / "run")
    assert all(map(torch.equal, before, network.parameters()))
    loaded = tagpipe.Pipeline.load(tmp_path / "run")
    network.load_state_dict(loaded.embedder_.method.backbone.network.state_dict())
    expected = network(torch.tensor(tagpipe.pretrain(GRAPH, "tfidf", "raw")), torch.tensor(GRAPH.edge_index))
    np.testing.assert_allclose(loaded.transform(GRAPH), expected.detach(), atol=1e-5)
    with pytest.raises(TagpipeError, match="failed on 27 feature columns"):
        tagpipe.train(GRAPH, "tfidf", "grace", backbone=GCN(5, 8, 2), **QUICK)


@pytest.mark.parametrize("method", ["grace+nearest", "gca+nap+nearest:batch_size=32", "neighbour+nearest"])
def test_a_correction_that_is_written_once_works_in_every_way_of_training(method):
    @tagpipe.register
    class Nearest(Correction):
        nearest = 2

        def weigh(self, candidates):
            return torch.full_like(candidates.cosines, 0.5)

    check_method(method, settings={"hidden": 8})


def test_the_contract_names_what_a_method_does_wrong():
    class Unseeded(Pull):
        def loss(self, step):
            return super().loss(step) + np.random.default_rng().random() * self.backbone.weights[0].sum()

    class Forgetful(Pull):
        calls = 0

        def loss(self, step):
            self.calls += 1
            return self.calls * super().loss(step)

    for method, fault in ((Unseeded, "one seed gives two results"), (Forgetful, "a resumed run ends elsewhere")):
        with pytest.raises(AssertionError, match=fault):
            check_method(method, settings={"hidden": 8})


def test_a_name_of_ours_cannot_be_taken():
    with pytest.raises(TagpipeError, match="tagpipe has a method called 'gca'"):
        tagpipe.register(type("GCA", (Pull,), {}))


def test_no_code_outside_a_components_file_tests_its_name():
    names = "|".join(name for registry in (METHODS, CORRECTIONS, BACKBONES) for name in registry.built_in)
    tests = re.compile(rf"""(==|!=| in) \(?"({names})"|"({names})" (==|!=|in |not in )""")
    files = [path for path in (ROOT / "tagpipe").rglob("*.py") if path.name != "migrations.py"]  # it knows old files
    assert [path.name for path in files if tests.search(path.read_text("utf-8"))] == []
