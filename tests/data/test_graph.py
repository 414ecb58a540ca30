"""What a `TextGraph` carries besides nodes and edges: label sets, links to known nodes and the columns read."""

import numpy as np
import pandas as pd
import pytest

from tagpipe.config.reading import Reading
from tagpipe.data.build import MissingColumnError, UnknownNodeError
from tagpipe.data.graph import summarise
from tagpipe.data.sources import load_graph
from tagpipe.data.splits import make_split
from tagpipe.runtime.errors import TagpipeError

NODES = pd.DataFrame({"Node ID": ["a", "b", "c"], "title": ["x", "y", "z"], "class": ["k", "l", ""]})


def links(*pairs):
    return pd.DataFrame(pairs, columns=["from", "to"])


def test_a_table_without_links_is_a_graph_without_edges():
    graph = load_graph(NODES)
    assert (len(graph), graph.edges.shape) == (3, (2, 0))
    assert "has no edges" in graph.warnings[0]


def test_links_to_known_nodes_are_kept_apart():
    edges = links(("a", "b"), ("old1", "c"), ("c", "old1"), ("a", "old0"), ("old0", "old1"))
    graph = load_graph(NODES, edges=edges, known_ids=["old0", "old1", "b"])
    assert (graph.edges.T.tolist(), graph.outside_links.T.tolist()) == ([[0, 1]], [[0, 0], [2, 1]])
    assert graph.dropped == {"self_loops": 0, "duplicates": 1, "unknown_ids": 0, "between_known_nodes": 1}
    assert graph.fingerprint == load_graph(NODES, edges=edges[:1]).fingerprint
    assert graph.only(np.array([1, 2])).outside_links.T.tolist() == [[1, 1]]
    listed = load_graph(NODES.assign(neighbours=["b;old0", "", "old1"]), known_ids=["old0", "old1"])
    assert (listed.edges.T.tolist(), listed.outside_links.T.tolist()) == ([[0, 1]], [[0, 0], [2, 1]])


def test_unknown_ids_and_absent_columns_have_their_own_errors():
    with pytest.raises(UnknownNodeError, match="'zz'"):
        load_graph(NODES, edges=links(("a", "zz")), known_ids=["old"])
    with pytest.raises(MissingColumnError, match="'body'"):
        load_graph(NODES, Reading(text_column="body"))


def test_the_columns_that_were_read_are_recorded_and_can_be_asked_for():
    graph = load_graph(NODES, edges=links(("a", "b")))
    assert graph.read_from == {
        "id_column": "Node ID",
        "text_column": ("title",),
        "label_column": "class",
        "source_column": "from",
        "target_column": "to",
    }
    assert load_graph(NODES, Reading(**graph.read_from), links(("a", "b"))).fingerprint == graph.fingerprint


def test_a_data_object_keeps_every_column():
    names = ["domain", "x", "y", "label", "pos", "num_nodes", "face_mask", "_private", "two words"]
    nodes = NODES.assign(split=["train", "test", ""], **{name: ["1", "2", name] for name in names})
    graph = load_graph(nodes, Reading(label_column="class"), links(("a", "b")))
    data = graph.to_data()
    assert data.split == ["train", "test", ""]
    assert load_graph(data).fingerprint == graph.fingerprint


@pytest.mark.parametrize(
    "cells", [["k;l", "l", ""], ["l | k|k", "l", "[]"], [["k", "l"], ["l"], []], ["['k' 'l']", '["l"]', None]]
)
def test_several_labels_a_node(cells):
    nodes = NODES.assign(**{"class": cells})
    graph = load_graph(nodes, Reading(multi_label=True))
    assert (graph.classes, graph.y.tolist()) == (["k", "l"], [-1, -1, -1])
    assert graph.label_sets.toarray().tolist() == [[True, True], [False, True], [False, False]]
    assert load_graph(graph.to_data(), Reading(multi_label=True)).fingerprint == graph.fingerprint
    facts = summarise(load_graph(nodes, Reading(multi_label=True), [("a", "b"), ("b", "c")]))
    assert (facts["unlabelled"], facts["class_sizes"], facts["homophily"]) == (1, {"k": 1, "l": 2}, 1.0)
    with pytest.raises(TagpipeError, match="one label a node"):
        make_split(graph, "50/25/25", 0)
    if cells[0] in ("k;l", "l | k|k"):  # this could be one class's name
        assert "tagpipe label --multi-label" in load_graph(nodes).warnings[-1]
    else:
        with pytest.raises(TagpipeError, match="tagpipe label --multi-label"):
            load_graph(nodes)
        assert load_graph(nodes, known_ids=["old"]).classes == ["k", "l"]


def test_a_list_of_one_label_is_that_label_and_an_empty_list_is_none():
    graph = load_graph(NODES.assign(**{"class": [["k"], "[deleted]", []]}))
    assert (graph.classes, graph.y.tolist()) == (["[deleted]", "k"], [1, 0, -1])
