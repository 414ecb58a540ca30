"""A project over time: its log, its files, its classes, and data that changes."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import pandas as pd
import pytest

import tagpipe
from tagpipe import Project, TagpipeError
from tagpipe.heads import base
from tagpipe.labelling import embedded, outputs
from tests.helpers import TOPICS, write_tables
from tests.labelling.user import BARE, TRUTH, UNLINKED, fill_in, rows, write


@pytest.fixture
def out(tmp_path):
    return tmp_path / "project"


@pytest.fixture
def label(out):
    def run(graph=UNLINKED, **options):
        return tagpipe.label(graph, "tfidf", **{"out": out, "classes": TOPICS} | options)

    return run


def labels_of(labelling):
    return dict(zip(labelling.labels.id, labelling.labels.label, strict=True))


def entries(out):
    with closing(sqlite3.connect(out / "labels.sqlite")) as database:
        return database.execute("SELECT count(*) FROM answers").fetchone()[0]


def wrong(node):
    return next(name for name in TOPICS if name != TRUTH[node])


def test_the_same_command_again_picks_up_the_files_and_imports_no_heavy_package(cli, tmp_path, out):
    folder = write_tables(BARE, tmp_path / "topics")
    write(folder / "classes.csv", [("label", "description"), *TOPICS.items()])
    command = ["label", str(folder), "--model", "tfidf", "--out", str(out)]
    assert "Next: label more. Fill in" in cli(*command).out
    suggested = fill_in(out / "to-label.csv")
    assert "Next: answer the audit's 100 random nodes" in cli(*command).out
    audited = fill_in(out / "to-audit.csv")
    check = "assert not run(sys.argv[1:]) and not {'torch', 'sklearn', 'pandas'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", f"import sys; from tagpipe.cli import run; {check}", *command], check=True)
    sources = {row["id"]: row["source"] for row in rows(out / "labels.csv")}
    assert sources == dict.fromkeys(suggested, "suggestion") | dict.fromkeys(audited, "audit")
    assert rows(out / "to-audit.csv") == [] and len(list((out / "answered").iterdir())) == 2
    kept = pd.read_csv(out / "predictions.csv").query("not given")
    assert {row["id"] for row in rows(out / "review.csv")} == set(kept.id[~kept.accepted])
    # The saved pipeline is this round's, and a new project comes to the same answers.
    for other in (
        tagpipe.predict(out, folder).to_frame(details=True),
        tagpipe.label(folder, "tfidf", labels=sorted((out / "answered").iterdir(), key=os.path.getmtime)).predictions,
    ):
        columns = ["label", "confidence", "accepted"]
        pd.testing.assert_frame_equal(other.loc[kept.index, columns], kept[columns], atol=1e-3, check_dtype=False)


def test_a_table_that_is_given_again_does_not_undo_a_later_correction(label, out, tmp_path):
    table = write(tmp_path / "mine.csv", [("id", "label"), ("n0", "fish"), ("n1", "fish"), ("n2", "trees")])
    label(labels=table)
    fill_in(out / "labels.csv", {"n0": "birds", "n2": ""}.get)
    assert labels_of(label(labels=table)) == {"n0": "birds", "n1": "fish"}
    count = entries(out)
    assert labels_of(label(labels=table.rename(tmp_path / "moved.csv"))) == {"n0": "birds", "n1": "fish"}
    assert entries(out) == count
    write(table, [("id", "label"), ("n0", "fish"), ("n1", ""), ("n3", "birds")])
    assert labels_of(label(labels=table)) == {"n0": "birds", "n3": "birds"}


def test_the_log_cannot_be_changed_and_an_answer_can_be_taken_back(label, out):
    label(labels={"n0": "birds"})
    with Project(out) as project:
        project.take_back("n0", project.answer("n0", "Fish ").entry)
        project.answer("n1", "fish")
        project.take_back("n1")
        with pytest.raises(TagpipeError, match="Did you mean 'fish'"):
            project.answer("n2", "fsh")
        with pytest.raises(TagpipeError, match="in use by another"):
            label()
    assert labels_of(label()) == {"n0": "birds"} and entries(out) == 5
    with closing(sqlite3.connect(out / "labels.sqlite")) as database, pytest.raises(sqlite3.Error, match="append-only"):
        database.execute("DELETE FROM answers")


@pytest.mark.parametrize("writes", range(0, 14, 2))
def test_a_kill_at_any_write_loses_no_answer_and_invents_none(label, out, monkeypatch, writes):
    label()
    answered, left = fill_in(out / "to-label.csv"), iter(range(writes))
    write_atomically = outputs.write_atomically

    def dying(path, content):
        if next(left, None) is None:
            raise KeyboardInterrupt
        write_atomically(path, content)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        for module in (outputs, embedded, base):
            patch.setattr(module, "write_atomically", dying)
        label()
    assert tagpipe.predict(out, UNLINKED).labels
    assert set(labels_of(label())) == set(answered)


def test_a_file_that_is_saved_during_a_run_is_left_alone(label, out, caplog):
    label()
    with Project(out) as project:
        project.answer("n0", "birds")
        labelling = project.refit()
        answered = fill_in(out / "to-audit.csv")
        project.export(labelling)
    assert "to-audit.csv was changed meanwhile" in caplog.text
    assert set(labels_of(label())) == {"n0", *answered}


def test_a_refused_file_changes_nothing(label, out):
    label()
    found = rows(out / "to-label.csv")
    ids = sorted(row["id"] for row in found)
    write(out / "to-label.csv", [found[0], *((i, row["text"], "fish") for i, row in zip(ids, found, strict=True))])
    before = (out / "to-label.csv").read_bytes()
    with pytest.raises(TagpipeError, match="text"):
        label(labels={"n0": "birds"})
    assert (out / "to-label.csv").read_bytes() == before and entries(out) == 0


def test_a_spreadsheets_copy_in_the_folder_is_picked_up(label, out):
    label()
    table = pd.read_csv(out / "to-label.csv").head(5)
    table.assign(label=table.id.map(TRUTH)).to_excel(out / "to-label.xlsx", index=False)
    assert label().summary.sources == {"suggestion": 5}


@pytest.mark.parametrize("where", ["in place", "a later round", "a new project"])
def test_returned_predictions_count_only_for_their_changed_rows(label, out, tmp_path, where):
    first = label().predictions.set_index("id").label
    changes = {node: next(name for name in TOPICS if name != first[node]) for node in ("n5", "n6")}
    copy = tmp_path / "checked.csv" if where == "a later round" else None
    fill_in(out / "predictions.csv", changes.get, copy)
    if where == "a later round":
        changes |= (misleading := {node: wrong(node) for node in BARE.ids[100:160]})
        assert (label(labels=misleading).predictions.label.to_numpy() != first)[:100].any()
        with pytest.raises(TagpipeError, match="cannot be told from the model's guesses"):
            label(labels=copy, out=None)
    options = {"out": None, "labels": out / "predictions.csv"} if where == "a new project" else {"labels": copy}
    assert labels_of(label(**options)) == changes


@pytest.mark.parametrize("how", ["two columns", "a copy", "percentages", "one place", "numbers", "renamed"])
def test_predictions_as_a_spreadsheet_saves_them_invent_no_label(label, out, how):
    names = {"birds": "01", "fish": "3.1", "trees": "3.10"} if how == "numbers" else {name: name for name in TOPICS}
    classes = {names[name]: words for name, words in TOPICS.items()}
    label(classes=classes)
    label(classes=classes, labels={node: names[TRUTH[node]] for node in BARE.ids[-30:]})
    table = pd.read_csv(out / "predictions.csv", dtype={"label": str})
    table.loc[0, "label"] = "none"
    if how == "renamed":
        write(out / "classes.csv", [("label", "replaces"), ("Aves", "birds"), ("fish", ""), ("trees", "")])
    table = {
        "percentages": table.assign(confidence=table.confidence.map("{:.0%}".format)),
        "one place": table.round(1),
        "numbers": table.replace({"label": {"01": "1", "3.10": "3.1"}}),
        "renamed": table.replace({"label": {"birds": "Aves"}}),
    }.get(how, table[["id", "label"]])
    table.to_csv(out / ("predictions-final.csv" if how == "a copy" else "predictions.csv"), index=False)
    assert label(classes=classes).summary.sources == {"table": 30, "review": 1}


def test_a_class_that_a_spreadsheet_made_a_date_is_refused(label, out):
    label()
    (out / "predictions.csv").write_text((out / "predictions.csv").read_text().replace("birds", "02-Jan"))
    with pytest.raises(TagpipeError, match=r"If a spreadsheet did that.*move it out of"):
        label()


def test_sheets_that_stayed_open_undo_no_later_correction(label, out, tmp_path):
    label()
    sheet = write(tmp_path / "sheet.csv", [("id", "label"), ("n0", "fish"), ("n1", "")]).read_text()
    (out / "to-label.csv").write_text(sheet)
    label()
    old_labels = (out / "labels.csv").read_text()
    fill_in(out / "labels.csv", {"n0": "trees"}.get)
    label()
    (out / "to-label.csv").write_text(sheet.replace("n1,", "n1,fish"))
    (out / "labels-march.csv").write_text(old_labels)
    assert labels_of(label()) == {"n0": "trees", "n1": "fish"}
    for said in ("trees", ""):  # a copy has other rows in each round, so a blank takes nothing back
        write(out / "review-mine.csv", [("id", "label"), ("n2", said)])
        assert labels_of(label())["n2"] == "trees"


def test_a_table_that_moved_with_its_folder_adds_only_its_new_rows(label, out, tmp_path):
    (tmp_path / "here").mkdir()
    label(labels=write(tmp_path / "here" / "mine.csv", [("id", "label"), ("n0", "fish")]))
    fill_in(out / "labels.csv", {"n0": "birds"}.get)
    label()
    table = write(
        (tmp_path / "here").rename(tmp_path / "there") / "mine.csv", [("id", "label"), ("n0", "fish"), ("n1", "fish")]
    )
    assert labels_of(label(labels=table)) == {"n0": "birds", "n1": "fish"}


def test_an_answer_that_is_later_than_a_file_wins(label, out):
    label()
    fill_in(out / "review.csv", {"n0": "fish"}.get)
    os.utime(out / "review.csv", (0, 0))
    with Project(out) as project:
        project.answer("n0", "none")
    assert labels_of(label()) == {"n0": "none"}


def test_a_class_that_was_added_can_be_deleted_again(label, out):
    label()
    before = (out / "classes.csv").read_bytes()
    for content, count in ((before + b"rocks,word,\n", 4), (before, 3)):
        (out / "classes.csv").write_bytes(content)
        assert label().summary.classes == count


def test_a_confirmed_suspect_is_no_longer_one(label, out):
    labels = {node: TRUTH[node] for node in BARE.ids[:150]} | {node: wrong(node) for node in BARE.ids[:6]}
    first, second = label(labels=labels).suspects.id[:2]
    fill_in(out / "suspects.csv", {first: labels[first], second: "skip"}.get)
    labelling = label(labels=labels)
    assert not {first, second} & set(labelling.suspects.id) and labelling.summary.skipped == 1
    assert second not in labelling.to_label.id.tolist()


def test_labels_follow_ids_and_a_changed_text_is_reported(label, out):
    label()
    kept, changed, gone, *_ = answered = fill_in(out / "to-label.csv")
    nodes = pd.DataFrame({"id": BARE.ids, "text": BARE.texts})[::-1].query("id != @gone")
    nodes.loc[nodes.id == changed, "text"] = "something else entirely"
    labelling = label(nodes)
    assert labels_of(labelling) == {node: TRUTH[node] for node in answered if node != gone}
    assert labelling.suspects.id[0] == changed
    assert [node for node in (kept, changed, gone) if repr(node) in " ".join(labelling.summary.warnings)] == [
        changed,
        gone,
    ]
    assert gone in labels_of(label())


def test_data_whose_ids_have_moved_is_refused(label):
    label(labels={node: TRUTH[node] for node in BARE.ids[:20]})
    with pytest.raises(TagpipeError, match="have moved"):
        label(replace(UNLINKED, texts=["a new first row", *BARE.texts[:-1]]))
    with pytest.raises(TagpipeError, match="None of this project's 20 labelled ids"):
        label(replace(UNLINKED, ids=[f"other{node}" for node in BARE.ids]))


def test_classes_are_added_renamed_and_merged_without_labelling_again(label, out, tmp_path):
    labels = {"n0": "birds", "n1": "fish", "n2": "trees"}
    label(labels=labels)
    header = ("label", "description", "replaces")
    write(out / "classes.csv", [header, ("animals", "wing fin", "birds; fish"), ("Trees", "", ""), ("new", "word", "")])
    for labelling in (label(labels=labels), label(labels=[labels, {"n4": "fish"}])):
        assert labelling.labels.label.tolist()[:3] == ["animals", "animals", "Trees"]
        assert [each.label for each in labelling.summary.per_class] == ["Trees", "animals", "new"]
    assert labels_of(labelling)["n4"] == "animals" and not labelling.summary.warnings
    write(out / "classes.csv", [header, ("animals", "", "Trees"), ("Trees", "", "")])
    with pytest.raises(TagpipeError, match="none to a class that another replaces"):
        label()


def test_a_class_list_that_has_none_or_skip_keeps_it(label):
    labels = {"n0": "birds", "n1": "Skip", "n2": "NONE"}
    assert labels_of(label(labels=labels, out=None)) == {"n0": "birds", "n2": "none"}
    assert labels_of(label(labels=labels, classes=["birds", "skip", "None"]))["n1"] == "skip"


def test_a_changed_file_of_features_is_embedded_again(label, out, tmp_path, caplog):
    caplog.set_level("INFO", "tagpipe")
    features, labels = tmp_path / "x.csv", {node: TRUTH[node] for node in BARE.ids[:9]}
    for shift, is_embedded_again in ((0, False), (None, False), (1, True)):
        if shift is not None:
            table = pd.get_dummies([(index + shift * (index >= 9)) % 3 for index in range(300)], dtype=float)
            table.add_prefix("x").set_axis(pd.Index(BARE.ids, name="id")).to_csv(features)
        found = tagpipe.label(UNLINKED, features, labels=labels, out=out).predictions.label[9:]
        assert ("embedded again" in caplog.text) == is_embedded_again
        assert (found == list(TRUTH.values())[9:]).mean() == (not is_embedded_again)


def test_a_folder_that_is_no_project_is_left_alone(label, out):
    out.mkdir()
    (out / "notes.txt").write_text("mine")
    with pytest.raises(TagpipeError, match="already exists"):
        label()
    assert os.listdir(out) == ["notes.txt"]  # noqa: PTH208
