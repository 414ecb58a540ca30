"""Proposed classes."""

from dataclasses import replace

import pandas as pd
import pytest

import tagpipe
from tests.helpers import TOPICS, topic_graph, write_tables
from tests.labelling.user import TRUTH, rows, write

GRAPH = topic_graph(300, on_topic=0.6).unlabelled()


@pytest.mark.parametrize("how", ["edited", "as it is"])
def test_groups_are_drafts_of_classes_and_never_labels(cli, tmp_path, how):
    out = tmp_path / "project"
    command = "label", write_tables(GRAPH, tmp_path / "topics"), "--model", "tfidf", "--out", out
    assert "--groups 12 proposes some" in cli(*command).err and not out.exists()
    summary = cli(*command, "--groups", 3, "--json").json
    assert (summary["labelled"], summary["classes"], summary["next_step"]) == (0, 0, "classes")
    groups, drafts = pd.read_csv(out / "groups.csv"), rows(out / "classes.csv")
    assert pd.crosstab(groups.group, groups.id.map(TRUTH)).max(axis=1).sum() > 290
    assert {each["name"]: each["size"] for each in summary["groups"]} == groups.group.value_counts().to_dict()
    assert [row["label"] for row in drafts] == [each["name"] for each in summary["groups"]]
    for each in summary["groups"]:
        assert each["words"][0] in TOPICS[TRUTH[each["typical"][0]["id"]]].split()
    assert "To start from the groups, edit" in cli(*command).err
    if how == "edited":
        drafts = [drafts[0] | {"label": "mine"}, drafts[1]]
        write(out / "classes.csv", [drafts[0], *(row.values() for row in drafts)])
    summary = cli(*command, "--groups", 3, *["--classes", out / "classes.csv"] * (how != "edited"), "--json").json
    assert summary["labelled"] == 0 and not rows(out / "labels.csv") and len(summary["groups"]) == 3
    assert {row["label"] for row in rows(out / "classes.csv")} == {row["label"] for row in drafts}
    assert set(tagpipe.predict(out, GRAPH).labels) == {row["label"] for row in drafts}


def test_a_model_without_tfidf_still_describes_its_groups():
    def encode(texts):
        return [[sum(word in words.split() for word in text.split()) for words in TOPICS.values()] for text in texts]

    labelling = tagpipe.label(replace(GRAPH, edges=GRAPH.edges[:, :0]), encode, groups=3)
    assert len(labelling.groups) == 300 and all(each.words for each in labelling.summary.groups)
    with pytest.raises(tagpipe.TagpipeError, match="no classes yet"):
        _ = labelling.predictions
