import numpy as np
import pytest

import tagpipe
from tests.helpers import topic_graph

GRAPH = topic_graph()


def scores(run):
    return run.val_accuracy, run.test_accuracy, pytest.approx(run.test_calibration_error, abs=1e-4)


def trained(model, method):
    return scores(tagpipe.train(GRAPH, model, method, seeds=1).cells[0].runs[0])


@pytest.mark.parametrize("name", ["{}", "tfidf", "{}+tfidf"])
def test_the_stages_by_themselves_give_what_train_gives(tiny, name):
    model = name.format(tiny("bert"))
    data = tagpipe.encode(GRAPH, model)
    assert np.array_equal(data.x, tagpipe.Pipeline(model, "raw").fit(GRAPH).featurizer_.transform(GRAPH))
    assert scores(tagpipe.probe(GRAPH, data.x)) == trained(model, "raw")
    method = "gca:epochs=3"
    assert np.array_equal(tagpipe.pretrain(data, "given", method), tagpipe.pretrain(GRAPH, model, method))
    smoothed = tagpipe.pretrain(GRAPH, model, "ppr")
    for scaled in (True, False):
        assert scores(tagpipe.probe(GRAPH, smoothed, scaled=scaled)) == trained(model, "ppr")


def test_probe_scales_raw_rows_unless_it_is_told_not_to(tiny):
    raw = tagpipe.encode(GRAPH, tiny("bert"), scaled=False).x
    assert scores(tagpipe.probe(GRAPH, raw)) == trained(tiny("bert"), "raw")
    noise = 1000 * np.random.default_rng(0).standard_normal((len(GRAPH), 3))
    drowned = np.hstack([np.eye(3)[GRAPH.y], noise])
    assert tagpipe.probe(GRAPH, drowned).test_accuracy > 0.9 > tagpipe.probe(GRAPH, drowned, scaled=False).test_accuracy
