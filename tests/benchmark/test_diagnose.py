import pandas as pd
import pytest

import tagpipe
from tagpipe.benchmark.diagnose import NEEDS


def test_every_diagnostic_is_drawn_kept_and_in_the_report(cli, folder, tmp_path, monkeypatch):
    out = tmp_path / "out"
    command = ["diagnose", folder, "--model", "tfidf", "--domains", "site", "--set", "epochs=12", "--out", out]
    assert cli(*command, "--set", "ifl_budget=4").status == 0
    tables = {name: pd.read_csv(out / f"{name}.csv") for name in NEEDS}
    assert all((out / f"{name}.svg").read_bytes().startswith(b"<?xml") for name in NEEDS)
    assert (out / "report.html").read_text().split('id="diagnostics"')[1].split("</section>")[0].count("<img") == 8

    mined = tables["mined-pairs"]
    assert (mined["mined_at"].tolist(), set(mined["pairs"])) == ([0, 10], {1200})
    assert mined["chance"][0] == pytest.approx(1 / 3, abs=1e-4)
    assert (mined["same_class_ratio"] > 0.8).all()
    assert (mined["supervised_similarity"] > 0.8).all()
    assert (tables["sampling-bias"]["other_1"] >= tables["sampling-bias"]["other_20"]).all()
    everything, chosen, unchosen = tables["pair-table"]["embedding_cosine"]
    assert chosen > everything == pytest.approx(0.05 * chosen + 0.95 * unchosen, abs=1e-3)
    assert tables["removal"]["discrepancy"].nunique() == 5
    assert tables["threshold"]["pairs"].is_monotonic_decreasing
    assert set(tables["map"]["domain"]) == {"site0", "site1"}
    assert set(tables["discrepancy"]["method"]) == {"gca", "gca+ifl", "gca+nap"}

    first = tagpipe.Result.load(out)
    monkeypatch.setattr(tagpipe.Pipeline, "fit", None)  # nothing is trained again
    assert cli(*command, "--set", "ifl_budget=4").status == 0
    assert tagpipe.Result.load(out).diagnostics == first.diagnostics


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--only", "maps"], "Did you mean 'map'"),
        (["--only", "removal"], "needs --domains"),
        (["--method", "dgi"], "gca"),
    ],
)
def test_a_diagnostic_that_cannot_be_drawn_is_refused(cli, folder, tmp_path, flags, message):
    done = cli("diagnose", folder, "--model", "tfidf", "--out", tmp_path / "out", *flags)
    assert (done.status, message in done.err, (tmp_path / "out").exists()) == (2, True, False)


def test_only_what_is_asked_for_is_trained(cli, folder, tmp_path, monkeypatch):
    trained, fit = [], tagpipe.Pipeline.fit
    monkeypatch.setattr(
        tagpipe.Pipeline,
        "fit",
        lambda self, *given, **more: trained.append(str(self.method.settings.name)) or fit(self, *given, **more),
    )
    (tmp_path / "plan.toml").write_text(
        'domains = "site"\nmodel = "tfidf"\nonly = "discrepancy"\n[settings]\nepochs = 2'
    )
    assert cli("diagnose", folder, "--config", tmp_path / "plan.toml", "--out", tmp_path / "out").status == 0
    assert trained == ["gca", "gca+ifl", "gca+nap"]
