"""A project's classes decide whether a word for a missing value is a label."""

import pandas as pd

import tagpipe

NOTES = pd.DataFrame({"id": list("abcd"), "text": ["wing nest", "fin gill", "nest sky", "gill river"]})


def labels_of(labelling):
    return dict(zip(labelling.labels.id, labelling.labels.label, strict=True))


def test_a_list_of_records_is_a_table_of_labels_in_which_na_is_blank():
    records = [{"id": "a", "label": "birds"}, {"id": "b", "label": "fish"}, {"id": "c", "label": "NA"}]
    assert labels_of(tagpipe.label(NOTES, "tfidf", labels=records)) == {"a": "birds", "b": "fish"}


def test_a_class_that_was_listed_once_stays_one(tmp_path):
    nodes, out = NOTES.assign(label=["NA", "EU", "", ""]), tmp_path / "project"
    assert labels_of(tagpipe.label(nodes, "tfidf", classes=["EU", "NA"], out=out)) == {"a": "NA", "b": "EU"}
    assert labels_of(tagpipe.label(nodes, "tfidf", labels={"c": "NA"}, out=out)) == {"a": "NA", "b": "EU", "c": "NA"}
