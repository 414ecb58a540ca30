"""The numbers that the first release gave, for every method, correction and way of training, on `topic_graph()`."""

import tomllib
from pathlib import Path

import numpy as np
import pytest

import tagpipe
from tests.helpers import topic_graph, write_tables

RELEASED = Path(__file__).parent / "stored" / "1" / "released"
FORMER = ["probe_weights=balanced", "probe_grid=0.3,3,30,300", "probe_cautious=false", "column_rates=adaptive"]
# Two of an anchor's candidates have cosines 1e-7 apart, so rounding decides which one it draws in the second epoch.
NEAR_TIE = "grace+ifl:backbone=sage:batch_size=32"


@pytest.fixture(autouse=True)
def graph(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tables(topic_graph(), tmp_path / "graph")


@pytest.mark.parametrize("name", ["methods", "paper", "shift", "hidden", "shots"])
def test_a_released_result_repeats_its_numbers(cli, name):
    before = tagpipe.Result.load(RELEASED / f"{name}.json")
    assert cli("compare", "--config", RELEASED / f"{name}.json", "--out", "again").status == 0
    again = {cell.method: cell for cell in tagpipe.Result.load("again").cells}
    for cell in before.cells:
        (old,), (new,) = cell.runs, again[cell.method].runs
        assert (cell.kind, cell.settings) == (
            again[cell.method].kind,
            {k: again[cell.method].settings[k] for k in cell.settings},
        )
        if cell.method == NEAR_TIE:
            assert new.losses[0] == pytest.approx(old.losses[0], rel=1e-5)
            np.testing.assert_allclose(new.losses, old.losses, 3e-3)
            assert new.test_accuracy == pytest.approx(old.test_accuracy, abs=0.05)
            assert new.pairs == old.pairs
            continue
        # Rounding, which differs between processors, can move one pair across NaP's cut-off.
        np.testing.assert_allclose(new.losses, old.losses, 3e-3 if "nap" in cell.method else 1e-4, err_msg=cell.method)
        if cell.method in ("bgrl", "gbt"):
            # A bias before a batch norm has rounding for its gradient, which Adam scales up. The loss never sees it.
            assert new.test_accuracy == pytest.approx(old.test_accuracy, abs=0.03)
            continue
        for key in ("val_accuracy", "test_accuracy", "test_macro_f1", "epoch", "readout", "probe_c", "pairs"):
            assert getattr(new, key) == getattr(old, key), (cell.method, key)
        assert new.outcomes.correct == old.outcomes.correct
        assert (new.discrepancy or 0) == pytest.approx(old.discrepancy or 0, rel=1e-3)


def test_tune_draws_the_released_trials(cli):
    write_tables(topic_graph(homophily=0.6, on_topic=0.1), Path("graph"))
    flags = [
        "graph",
        "--model",
        "tfidf",
        "--seeds",
        "1",
        "--split",
        "30/50/20",
        "--set",
        "epochs=6",
        "--domains",
        "site",
        "--trials",
        "5",
        "--out",
        "tuned",
    ]
    assert cli("tune", *flags, "--methods", "gca+ifl+nap,dgi", *(f"--set={each}" for each in FORMER)).status == 0
    before, after = (
        tomllib.loads(path.read_text())["method_settings"]
        for path in (RELEASED / "tuned.toml", Path("tuned/settings.toml"))
    )
    assert {method: {key: after[method][key] for key in before[method]} for method in before} == before
