"""Class names under a plain language model, whose vector of a name says nothing of a text's."""

import json

import numpy as np
import pytest

import tagpipe
from tagpipe.labelling.ensemble import class_names
from tagpipe.runtime.errors import TagpipeError
from tests.helpers import TOPICS, text_graph, topic_graph

GRAPH = topic_graph(150, on_topic=0.7)
UNLABELLED = text_graph(GRAPH.texts)


def test_a_sentence_encoder_scores_the_names_and_is_recorded(real, tiny, tmp_path):
    model = real("minilm")
    labelling = tagpipe.label(UNLABELLED, classes=TOPICS, model=tiny(), out=tmp_path / "run")
    truth = np.array(GRAPH.classes)[GRAPH.y]
    assert (labelling.predictions.label == truth).mean() > 0.85
    assert labelling.summary.names_scored_by == model
    tagpipe.Pipeline.load(tmp_path / "run").save(tmp_path / "again")
    assert json.loads((tmp_path / "again" / "model.json").read_text())["sentence_encoder"]["model"] == model
    assert tagpipe.predict(tmp_path / "again", UNLABELLED).labels == labelling.predictions.label.tolist()
    new = topic_graph(30, on_topic=0.7, seed=1)
    answers = tagpipe.predict(tmp_path / "run", text_graph(new.texts)).labels
    assert (answers == np.array(new.classes)[new.y]).mean() > 0.8


def test_without_the_sentence_encoder_the_names_are_left_out_aloud(tiny, monkeypatch, caplog):
    monkeypatch.setattr(class_names, "SENTENCE_ENCODER", "./no/such/model")
    with pytest.raises(TagpipeError, match="needs two classes that have a label"):
        tagpipe.label(UNLABELLED, classes=TOPICS, model=tiny())
    assert "The class names are not used" in caplog.text
