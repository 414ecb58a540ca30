"""What users stored with a release must open in every later one. Never rewrite a sample in stored/: add another."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest

import tagpipe
from tagpipe.report.export_formats import SUFFIXES, formatted


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Version 1 of every format. The tiny model that made it, in ./gone/tiny/model, no longer exists."""
    folder = shutil.copytree(Path(__file__).parent / "stored" / "1", tmp_path / "stored")
    monkeypatch.setenv("TAGPIPE_CACHE", str(folder / "cache"))
    monkeypatch.chdir(folder)
    return folder


def test_cached_vectors_and_generated_texts_are_still_hits(stored):
    x = tagpipe.encode("graph", "gone/tiny/model", layer=2, prompt="generating.toml").x.numpy()
    assert np.array_equal(x, np.load("x.npy"))
    assert np.array_equal(tagpipe.load("graph", features="x.npy").x, x)


@pytest.mark.parametrize("run", ["default", "paper", "mvgrl", "gbt"])
def test_a_saved_pipeline_still_predicts_the_same(stored, run):
    prediction = tagpipe.predict(run, "graph")
    np.testing.assert_allclose(prediction.embeddings, np.load(f"{run}/embeddings.npy"), atol=1e-5)
    with (stored / run / "predictions.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert prediction.labels == [row["label"] for row in rows]
    np.testing.assert_allclose(prediction.confidences, [float(row["confidence"]) for row in rows], atol=1e-3)


def test_a_result_still_opens_and_its_runs_are_not_repeated(stored, cli):
    result = tagpipe.Result.load("compared")
    assert all("gca+ifl" in formatted(result, name) for name in SUFFIXES)
    assert result.cells[0].data_fingerprint == tagpipe.load("graph").fingerprint
    assert cli("compare", "--config", "compared", "--out", "compared").status == 0
    assert [cell.runs for cell in tagpipe.Result.load("compared").cells] == [cell.runs for cell in result.cells]


def test_runs_from_before_a_correction_are_run_again_with_the_reason(stored, caplog):
    result = tagpipe.Result.load("compared")
    options = {key: result.plan[key] for key in ("split", "seeds", "controls", "settings")}
    again = tagpipe.compare("graph", "tfidf", "gca+ifl,ppr", out="compared", **options)
    assert all(run.probe_weights for cell in again.cells for run in cell.runs)
    assert all(f"{method} on graph is run again, because" in caplog.text for method in ("gca+ifl", "ppr"))
    assert "probe_weights" in caplog.text


def test_a_diagnosis_under_shift_still_opens(stored):
    result = tagpipe.Result.load("diagnosed.json")
    assert formatted(result, "html").count("<img") >= len(result.diagnostics) == 8
    assert "in domain" in formatted(result, "markdown")


@pytest.mark.parametrize("run", ["trained", "labelled"])
def test_a_pipeline_of_format_2_labels_its_graph_and_new_documents_as_it_did(stored, run):
    folder = Path(__file__).parent / "stored" / "2"
    for data, answers in (("graph", f"{run}.csv"), (folder / "new.csv", f"{run}-new.csv")):
        prediction = tagpipe.predict(folder / run, data)
        with (folder / answers).open(newline="") as file:
            rows = list(csv.DictReader(file))
        assert prediction.labels == [row["label"] for row in rows]
        np.testing.assert_allclose(prediction.confidences, [float(row["confidence"]) for row in rows], atol=1e-3)


def test_a_result_of_format_2_opens_and_its_runs_are_not_repeated(stored, cli):
    shutil.copytree(Path(__file__).parent / "stored" / "2" / "compared", "second")
    result = tagpipe.Result.load("second")
    assert (result.format, all("gca+ifl" in formatted(result, name) for name in SUFFIXES)) == (2, True)
    assert cli("compare", "--config", "second", "--out", "second").status == 0
    assert [cell.runs for cell in tagpipe.Result.load("second").cells] == [cell.runs for cell in result.cells]
