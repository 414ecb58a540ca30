"""The explanation, the movement and the map say what the fit holds."""

import numpy as np
import pandas as pd
import pytest

import tagpipe
from tagpipe import Project
from tagpipe.labelling.circle_map import MAX_ANCHORS
from tagpipe.labelling.summary import samples_of
from tests.helpers import TOPICS
from tests.labelling.user import TRUTH, UNLINKED


def test_the_explanation_of_a_labelled_node_is_of_the_answer_without_its_label():
    labels = {node: TRUTH[node] for node in UNLINKED.ids[:90]} | dict.fromkeys(UNLINKED.ids[:18:3], "fish")
    fit = tagpipe.label(UNLINKED, "tfidf", labels=labels, classes=TOPICS).fit
    for node in (*range(18), 200):
        why, chances = fit.explain(node), fit.assessment.probabilities[node]
        assert (why.label, why.confidence) == (fit.prediction.classes[chances.argmax()], pytest.approx(chances.max()))


@pytest.mark.parametrize("new", [("Aves", "birds"), ("animals", "birds;fish")])
def test_renaming_or_merging_classes_is_not_put_down_to_the_last_labels(tmp_path, new):
    order = np.random.default_rng(0).permutation(UNLINKED.ids)[:150].tolist()
    for count in (120, 150):
        labels = {node: TRUTH[node] for node in order[:count]}
        before = tagpipe.label(UNLINKED, "tfidf", labels=labels, classes=TOPICS, out=tmp_path / "run").summary.moved
    kept = [(name, words, "") for name, words in TOPICS.items() if name not in new[1]]
    words = " ".join(TOPICS[name] for name in new[1].split(";"))
    with Project(tmp_path / "run") as project:
        project.set_classes(
            pd.DataFrame([(new[0], words, new[1]), *kept], columns=["label", "description", "replaces"])
        )
        after = project.refit().summary.moved
    assert after.labels == before.labels == 30
    assert after.share < before.share + 0.03


def test_a_renamed_class_is_followed_in_sets_of_labels_that_have_gained_none(tmp_path):
    notes = pd.DataFrame({"id": UNLINKED.ids, "text": UNLINKED.texts})
    options = {"classes": TOPICS, "multi_label": True, "audit": 0, "out": tmp_path / "run"}
    labels = {node: TRUTH[node] for node in UNLINKED.ids[:60]}
    tagpipe.label(notes, "tfidf", labels=dict(list(labels.items())[:30]), **options)
    before = tagpipe.label(notes, "tfidf", labels=labels | {"n60": "none"}, **options).summary.moved
    renamed = {"label": ["aves", "fish", "trees"], "description": list(TOPICS.values()), "replaces": ["birds", "", ""]}
    with Project(tmp_path / "run") as project:
        project.set_classes(pd.DataFrame(renamed))
        assert project.refit().summary.moved.share == pytest.approx(before.share, abs=0.01)


def test_the_map_shows_the_largest_classes_and_says_that_it_leaves_out_the_others(tmp_path):
    names = [first + second + "ing" for first in "cdfghjkl" for second in "aeiou"]
    texts = [name for index, name in enumerate(names) for _ in range(3 + index % 7)]
    notes = pd.DataFrame({"text": [f"{name} {name}" for name in texts]})
    labelling = tagpipe.label(notes, "tfidf", classes=names, out=tmp_path / "run")
    sizes, shown = (
        labelling.predictions.label.value_counts(),
        [each.label for each in samples_of(labelling.fit).anchors],
    )
    assert sizes[shown].min() >= sizes.drop(shown).max()
    assert f"Only the {MAX_ANCHORS} largest of the 40 classes" in (tmp_path / "run" / "report.html").read_text("utf-8")
