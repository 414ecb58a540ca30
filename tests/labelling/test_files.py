"""What goes out in a project's files comes back, and a table stays the same table wherever it goes."""

import codecs
import csv
import io
import shutil
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tagpipe
from tagpipe import Project
from tagpipe.labelling.intake import CLASSES, FILLED_IN
from tagpipe.runtime.spreadsheets import csv_text, unprotected
from tests.helpers import TOPICS
from tests.labelling.user import UNLINKED, fill_in, rows, write

PIECES = [*"a7'\" ;,\t\n\r=-+@(\\\0\x1b\x9c\u200f\u202b\u202c\u202e\u2067\u2069\uffffש", "x1b", "u202e", "u005c", "x86"]
CELLS = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)
MINE = {f"n{index}": "fish" for index in range(6)}


def label(out, labels=None, graph=UNLINKED, classes=TOPICS):
    found = tagpipe.label(graph, "tfidf", out=out, labels=labels, classes=classes).labels
    return dict(zip(found.id, found.label, strict=True))


def table(path, labels):
    path.parent.mkdir(exist_ok=True)
    return write(path, [("id", "label"), *labels.items()])


@settings(max_examples=500, derandomize=True)
@given(st.lists(CELLS, min_size=1, max_size=3))
def test_every_cell_reads_back_and_none_can_drive_a_terminal(row):
    text = csv_text([row])
    assert [list(map(unprotected, each)) for each in csv.reader(io.StringIO(text, newline=""))] == [row]
    assert not set(text) & set("\0\x1b\x9c\u202e")


@pytest.mark.parametrize("cell", ["\u202bשלום\u202c", "\u2067a\u2069", r"C:\reports\x86", r"caf\u00e9"])
def test_right_to_left_text_and_paths_are_written_and_read_as_they_are(cell):
    assert csv_text([[cell]]) == f"{cell}\r\n" and unprotected(cell) == cell


@pytest.mark.parametrize("mark", ["\u202b", "\u202e", "\u2067", "\x1b", "\x9c"])
def test_ids_and_classes_with_marks_come_back_from_every_file(tmp_path, mark):
    out, graph = tmp_path / "project", replace(UNLINKED, ids=[f"{mark}{node}" for node in UNLINKED.ids])
    classes = {f"{mark}{name}": words for name, words in TOPICS.items()}
    label(out, None, graph, classes)
    assert all((out / name).read_bytes().startswith(codecs.BOM_UTF8) for name in (*FILLED_IN, CLASSES))
    fish = rows(out / CLASSES)[1]["label"]
    (out / CLASSES).write_bytes((out / CLASSES).read_bytes() + b"rocks,word,\r\n")
    answered = fill_in(out / "to-label.csv", lambda _: fish)
    first = next(row["id"] for row in rows(out / "predictions.csv") if row["id"] not in answered)
    fill_in(out / "predictions.csv", {first: "rocks"}.get)
    expected = dict.fromkeys(map(unprotected, answered), f"{mark}fish") | {unprotected(first): "rocks"}
    assert label(out, None, graph, classes) == expected
    assert len(rows(out / CLASSES)) == 4


@pytest.mark.parametrize("how", ["copied folder", "moved folder", "renamed", "saved under another name", "from Python"])
def test_a_table_that_went_elsewhere_and_was_edited_undoes_no_correction(tmp_path, how):
    here, there = tmp_path / "here", tmp_path / "there"
    tables = [table(here / "mine.csv", MINE), table(here / "fixes.csv", {"n2": "trees"})]
    label(here / "project", tables)
    with Project(here / "project") as project:
        project.answer("n0", "birds")
    fill_in(here / "project" / "labels.csv", {"n1": ""}.get)
    expected = label(here / "project", tables)
    assert expected == {"n0": "birds", "n2": "trees", "n3": "fish", "n4": "fish", "n5": "fish"}
    folder, name = here, "final.csv"
    if "folder" in how:
        folder, name = (shutil.copytree if how == "copied folder" else shutil.move)(here, there), "mine.csv"
    if how == "renamed":
        tables[0].unlink()
    edits = [{"n6": "birds"}, {"n6": "birds", "n3": "trees"}, {"n6": "birds"}, {"n6": "trees"}]
    for edit in edits:
        mine = MINE | edit if how == "from Python" else table(folder / name, MINE | edit)
        assert label(folder / "project", [mine, folder / "fixes.csv"]) == expected | edit
    if "folder" in how or how == "renamed":
        assert "n4" not in label(folder / "project", table(folder / name, MINE | {"n4": ""}))


def test_the_tables_of_several_people_stay_apart_and_the_last_one_wins(tmp_path):
    ann, bo = table(tmp_path / "ann.csv", MINE), table(tmp_path / "bo.csv", MINE | {"n0": "birds", "n1": ""})
    cy = table(tmp_path / "cy" / "ann.csv", MINE | {"n1": ""})
    label(tmp_path / "project", ann)
    assert label(tmp_path / "project", bo) == MINE | {"n0": "birds"}
    assert label(tmp_path / "project", [ann, bo, cy]) == MINE


@pytest.mark.parametrize("classes", [TOPICS, None])
def test_a_misspelled_label_gets_its_warning_however_the_file_is_read(tmp_path, caplog, classes):
    label(tmp_path / "project", {"n0": "birds", "n1": "fish"}, classes=classes)
    fill_in(tmp_path / "project" / "review.csv", {"n2": "fsih"}.get)
    with Project(tmp_path / "project") as project:
        project.read_files()
    assert "Is 'fsih' a misspelling of 'fish'?" in caplog.text


def test_a_blank_in_a_colleagues_table_of_the_same_name_withdraws_nothing(tmp_path):
    for person in ("first", "second"):
        (tmp_path / person).mkdir()
    label(tmp_path / "project", table(tmp_path / "first" / "mine.csv", MINE))
    assert label(tmp_path / "project", table(tmp_path / "second" / "mine.csv", MINE | {"n4": ""}))["n4"] == MINE["n4"]
