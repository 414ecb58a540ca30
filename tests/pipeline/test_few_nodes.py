"""A few new nodes are embedded by themselves, and get what the whole graph would give them."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch

import tagpipe
from tagpipe.graph.inputs import FewNodes, Inputs
from tagpipe.pipeline import new_nodes
from tagpipe.pipeline.embedder import Embedder
from tests.helpers import topic_graph

GRAPH = topic_graph(1500)
NEW = pd.DataFrame({"id": ["a", "b", GRAPH.ids[7]], "text": [GRAPH.texts[0], GRAPH.texts[-1], GRAPH.texts[7]]})
LINKS = pd.DataFrame({"source": ["a", "a", "a", "b"], "target": [GRAPH.ids[0], GRAPH.ids[7], "b", GRAPH.ids[-1]]})


@pytest.mark.parametrize("stored_as", [np.asarray, sp.csr_array])
def test_the_rows_are_those_of_the_whole_graph(stored_as):
    x, nodes = np.random.default_rng(0).random((len(GRAPH), 5), np.float32), np.array([1499, 3, 800])
    inputs = Inputs.on(torch.device("cpu"), x, GRAPH.edge_index)
    few = FewNodes.of(nodes, [stored_as(x[:1000]), stored_as(x[1000:])], GRAPH.edges)
    pairs = zip([few.dense_x, few.smoothed, *few.hops], [inputs.dense_x, inputs.smoothed, *inputs.hops], strict=True)
    for own, whole in pairs:
        torch.testing.assert_close(own, whole[nodes])


@pytest.mark.parametrize(
    ("method", "alone"),
    [
        *((f"gca:epochs=2:readout={name}", True) for name in ("joined", "learned", "hops", "smoothed-features")),
        ("ppr", True),
        ("gca:epochs=2:readout=clustered", False),
        ("gca:epochs=2:backbone=gcn", False),
    ],
)
def test_a_saved_pipeline_answers_as_with_the_whole_graph(tmp_path, monkeypatch, method, alone):
    y = np.where(np.arange(len(GRAPH)) % 50 == 0, GRAPH.y, -1)
    tagpipe.Pipeline("tfidf", method).fit(GRAPH, y).save(tmp_path / "run")
    passes, forward = [], Embedder.transform
    monkeypatch.setattr(Embedder, "transform", lambda *given: passes.append(1) or forward(*given))
    quick = tagpipe.predict(tmp_path / "run", NEW, edges=LINKS)
    assert len(passes) == (not alone)
    monkeypatch.setattr(new_nodes, "MAX_FEW_NODES", 0)
    whole = tagpipe.predict(tmp_path / "run", NEW, edges=LINKS)
    assert quick.labels == whole.labels
    np.testing.assert_allclose(quick.embeddings, whole.embeddings, atol=1e-3 if "joined" in method else 1e-5)
