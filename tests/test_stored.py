"""What users stored with a release must open in every later one. Never rewrite a sample in stored/: add another."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import tagpipe
from tagpipe.report.export_formats import SUFFIXES, formatted
from tests.labelling.user import fill_in, rows


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Version 1 of every format. The tiny model that made it, in ./gone/tiny/model, no longer exists."""
    folder = shutil.copytree(Path(__file__).parent / "stored" / "1", tmp_path / "stored")
    monkeypatch.setenv("TAGPIPE_CACHE", str(folder / "cache"))
    monkeypatch.chdir(folder)
    return folder


def test_cached_vectors_and_generated_texts_are_still_hits(stored):
    x = tagpipe.encode("graph", "gone/tiny/model", layer=2, prompt="generating.toml", scaled=False).x.numpy()
    assert np.array_equal(x, np.load("x.npy"))
    assert np.array_equal(tagpipe.load("graph", features="x.npy").x, x)


@pytest.mark.parametrize("run", ["default", "paper", "mvgrl", "gbt"])
def test_a_saved_pipeline_still_predicts_the_same(stored, run):
    prediction = tagpipe.predict(run, "graph")
    np.testing.assert_allclose(prediction.embeddings, np.load(f"{run}/embeddings.npy"), atol=1e-5)
    with (stored / run / "predictions.csv").open(newline="") as file:
        found = list(csv.DictReader(file))
    assert prediction.labels == [row["label"] for row in found]
    np.testing.assert_allclose(prediction.confidences, [float(row["confidence"]) for row in found], atol=1e-3)


@pytest.mark.parametrize(
    "name", ["compared", *(f"released/{n}.json" for n in ("methods", "shift", "hidden", "shots", "paper"))]
)
def test_a_result_of_format_1_opens_whole(stored, name):
    result = tagpipe.Result.load(name)
    before = json.loads((stored / name / "result.json" if name == "compared" else stored / name).read_text())
    for cell, old in zip(result.cells, before["cells"], strict=True):
        assert cell.settings.items() >= old["settings"].items()
        assert [run.test_accuracy for run in cell.runs] == [run["test_accuracy"] for run in old["runs"]]
    assert [each.low for each in result.differences] == [each["low"] for each in before["differences"]]
    assert all(result.cells[0].method in formatted(result, kind) for kind in ("markdown", "csv"))


def test_a_result_of_format_1_is_repeated_with_its_settings_and_says_which_are_gone(stored, caplog):
    result = tagpipe.Result.load("compared")
    assert result.cells[0].data_fingerprint == tagpipe.load("graph").fingerprint
    again = tagpipe.compare(config="compared", out="compared")
    assert [again.cells[0].settings[key] for key in ("probe_weights", "column_rates")] == ["balanced", "adaptive"]
    np.testing.assert_allclose(again.cells[0].runs[0].losses, result.cells[0].runs[0].losses, 1e-4)
    assert "scaling=storage and probe_cautious=false" in caplog.text


def test_a_diagnosis_under_shift_still_opens(stored):
    result = tagpipe.Result.load("diagnosed.json")
    assert formatted(result, "html").count("<img") >= len(result.diagnostics) == 8
    assert "in domain" in formatted(result, "markdown")


@pytest.mark.parametrize("version", "23")
@pytest.mark.parametrize("run", ["trained", "labelled"])
def test_a_pipeline_labels_its_graph_and_new_documents_as_it_did(stored, run, version):
    folder = Path(__file__).parent / "stored" / version
    for data, answers in (("graph", f"{run}.csv"), (folder.with_name("2") / "new.csv", f"{run}-new.csv")):
        prediction = tagpipe.predict(folder / run, data)
        with (folder / answers).open(newline="") as file:
            found = list(csv.DictReader(file))
        assert prediction.labels == [row["label"] for row in found]
        np.testing.assert_allclose(prediction.confidences, [float(row["confidence"]) for row in found], atol=1e-3)


@pytest.mark.parametrize("out", ["round1", "round2"])
def test_a_folder_that_label_wrote_once_opens_as_a_project(stored, out):
    folder = shutil.copytree(Path(__file__).parent / "stored" / "2" / "round1", stored / "round1")
    fill_in(folder / "to-label.csv", {"n18": "birds"}.get)
    fill_in(folder / "predictions.csv", {"n0": "trees", "n9": "fish"}.get)
    graph = tagpipe.load("graph")
    expected = {"n0": "trees", "n9": "fish", "n18": "birds"}
    tables = [folder / "to-label.csv", folder / "predictions.csv"]
    if out == "round1":
        tables, expected = [], {f"n{node}": graph.classes[graph.y[node]] for node in range(9)} | expected
    labels = tagpipe.label(graph.unlabelled(), "tfidf", labels=tables, out=out).labels
    assert dict(zip(labels.id, labels.label, strict=True)) == expected
    assert tagpipe.predict(out, graph).labels[18] == "birds"


def test_a_project_opens_with_its_labels_classes_and_audit(stored):
    folder = shutil.copytree(Path(__file__).parent / "stored" / "4" / "project", stored / "project")
    graph, before = tagpipe.load("graph").unlabelled(), rows(folder / "labels.csv")
    guessed = {row["id"]: row["label"] for row in rows(folder / "predictions.csv") if row["given"] == "false"}
    prediction = tagpipe.predict(folder, graph)
    assert guessed.items() <= dict(zip(prediction.ids, prediction.labels, strict=True)).items()
    summary = tagpipe.label(graph, "tfidf", labels={"n9": "trees"}, audit=4, out=folder).summary
    assert [row for row in rows(folder / "labels.csv") if row["id"] != "n9"] == before
    assert (summary.sources["audit"], summary.audit.open, summary.skipped) == (4, 1, 1)
    assert [each.label for each in summary.per_class] == ["birds", "fish", "none", "plants"]


def test_a_result_of_links_opens_whole():
    path = Path(__file__).parent / "stored" / "3" / "links.json"
    result, before = tagpipe.Result.load(path), json.loads(path.read_text())
    assert [run.test_mrr for run in result.cells[0].runs] == [run["test_mrr"] for run in before["cells"][0]["runs"]]
    assert "MRR" in formatted(result, "markdown")


@pytest.mark.parametrize("version", "23")
def test_a_result_opens_and_its_runs_are_not_repeated(stored, cli, version):
    shutil.copytree(Path(__file__).parent / "stored" / version / "compared", "second")
    result = tagpipe.Result.load("second")
    assert all("gca+ifl" in formatted(result, name) for name in SUFFIXES)
    assert cli("compare", "--config", "second", "--out", "second").status == 0
    assert [cell.runs for cell in tagpipe.Result.load("second").cells] == [cell.runs for cell in result.cells]
    assert [cell.settings for cell in tagpipe.Result.load("second").cells] == [cell.settings for cell in result.cells]


def test_the_stored_seeds_give_the_stored_scores(stored):
    path = Path(__file__).parent / "stored" / "2" / "compared"
    before, after = tagpipe.Result.load(path).to_frame(), tagpipe.compare(config=path).to_frame()
    assert before.drop(columns="train_seconds").equals(after.drop(columns="train_seconds"))


def test_a_cache_without_costs_has_wall_seconds_and_no_other_figure(stored):
    cost = tagpipe.train("graph", "gone/tiny/model", "raw", layer=2, prompt="generating.toml", seeds=1).cells[0].cost
    assert (cost.clock, cost.earlier_share) == ("wall", 1)
    assert (cost.parameters, cost.tokens, cost.peak_bytes) == (None, None, None)


def test_a_cache_with_costs_and_cuts_gives_both_without_the_model(stored):
    shutil.copytree(Path(__file__).parent / "stored" / "3" / "cache", "cache", dirs_exist_ok=True)
    cells = tagpipe.compare("graph", ["gone/tiny/model", "tfidf"], "raw", max_length=5, seeds=1).cells
    cost = cells[0].cost
    assert (cost.clock, cost.earlier_share, cost.parameters, cost.tokens) == ("cpu", 1, 8048, 120)
    assert cost.peak_bytes == 17342464
    assert cells[-1].reads_like == cells[0].model


def test_exported_features_are_still_models(stored):
    exported = Path(__file__).parent / "stored" / "3" / "exported"
    assert np.array_equal(tagpipe.encode("graph", "x.npy", scaled=False).x, np.load("x.npy"))
    for data, model in (("graph", exported / "x.pt"), ("graph", exported / "x.npy"), (exported / "x.pt", "given")):
        assert np.array_equal(tagpipe.encode(data, model).x, np.load(exported / "x.npy"))
