"""networkx's graphs and files, lists of pairs and SciPy matrices."""

import json

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from tagpipe.config.reading import Reading
from tagpipe.data.sources import load_graph
from tagpipe.runtime.errors import TagpipeError

NODES = pd.DataFrame({"id": ["#a", "b", "07", "d"], "text": ["Café", "<b>", "Three", "Four"], "class": list("klkl")})
PAIRS = [("#a", "b"), ("07", "b")]
EXPECTED = load_graph(NODES, edges=pd.DataFrame(PAIRS, columns=["source", "target"]))


def network(kind=nx.Graph, nodes=NODES):
    graph = kind()
    graph.add_nodes_from(nodes.set_index("id").to_dict("index").items())
    graph.add_edges_from(PAIRS)
    return graph


WRITERS = {
    "g.graphml": nx.write_graphml,
    "g.graphml.gz": nx.write_graphml,
    "g.gexf": nx.write_gexf,
    "g.gml": nx.write_gml,
    "g.json": lambda graph, path: path.write_text(json.dumps(nx.node_link_data(graph, edges="edges"))),
    "d3.json": lambda graph, path: path.write_text(json.dumps(nx.node_link_data(graph, edges="links"), indent=1)),
}
EDGE_WRITERS = WRITERS | {
    "g.adjlist": nx.write_adjlist,
    "g.edgelist": nx.write_edgelist,
    "pairs.json": lambda graph, path: path.write_text(json.dumps(list(graph.edges))),
    "pairs.jsonl": lambda graph, path: path.write_text("\n".join(map(json.dumps, graph.edges))),
    "lists.json": lambda graph, path: path.write_text(json.dumps(nx.to_dict_of_lists(graph))),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_graph_file_is_the_graph_of_its_two_tables(tmp_path, name):
    WRITERS[name](network(), tmp_path / name)
    graph = load_graph(tmp_path / name)
    assert (graph.ids, graph.texts, graph.classes, graph.warnings) == (EXPECTED.ids, EXPECTED.texts, ["k", "l"], ())
    assert (graph.y.tolist(), graph.edges.tolist()) == (EXPECTED.y.tolist(), EXPECTED.edges.tolist())


@pytest.mark.parametrize("name", EDGE_WRITERS)
def test_a_graph_file_gives_a_node_table_its_edges(tmp_path, name):
    EDGE_WRITERS[name](network(), tmp_path / name)
    assert load_graph(NODES, edges=tmp_path / name).fingerprint == EXPECTED.fingerprint


@pytest.mark.parametrize("name", ["g.adjlist", "g.edgelist"])
def test_a_list_by_itself_is_a_graph_without_texts(tmp_path, name):
    EDGE_WRITERS[name](nx.path_graph(12), tmp_path / name)
    graph = load_graph(tmp_path / name)
    assert (graph.ids, graph.edges.shape[1], graph.texts) == ([str(node) for node in range(12)], 11, None)
    assert "has no texts" in graph.warnings[0]


@pytest.mark.parametrize("name", ["g.graphml", "g.gexf", "g.gml", "g.json"])
def test_a_graph_file_that_is_cut_short_is_refused(tmp_path, name):
    WRITERS[name](network(), tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-40])
    with pytest.raises(TagpipeError, match=name):
        load_graph(tmp_path / name)


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph, nx.MultiDiGraph])
def test_a_networkx_graph_keeps_its_label_attribute(kind):
    graph = network(kind, NODES.rename(columns={"class": "label"}))
    assert load_graph(graph).fingerprint == EXPECTED.fingerprint


MATRIX = sp.csr_array(([1, 1, 0], ([0, 2, 3], [1, 1, 0])), shape=(4, 4))
IN_MEMORY = {
    "pairs": PAIRS,
    "triples": [(*pair, {"weight": 1}) for pair in PAIRS],
    "array": np.array([*PAIRS, PAIRS[0]]),
    "edge_index": np.array([*PAIRS, PAIRS[0]]).T,
    "graph": network(),
    "view": network().edges,
    "matrix": MATRIX,
    "frame": pd.DataFrame(PAIRS, index=[5, 3]),
}


@pytest.mark.parametrize("edges", IN_MEMORY.values(), ids=IN_MEMORY)
def test_edges_in_memory(edges):
    graph = load_graph(NODES, edges=edges)
    assert (graph.fingerprint, graph.warnings) == (EXPECTED.fingerprint, ())


def test_pairs_and_matrices_as_the_graph(tmp_path):
    assert load_graph([(10, 2), (2, 0)]).ids == ["0", "2", "10"]
    np.save(tmp_path / "x.npy", np.eye(4))
    graph = load_graph(MATRIX * 2, Reading(features=str(tmp_path / "x.npy"), features_in_order=True))
    assert (graph.edges.T.tolist(), graph.x.shape) == ([[0, 1], [1, 2]], (4, 4))
    assert "'weight' is not used" in graph.warnings[0]


@pytest.mark.parametrize(
    ("edges", "message"),
    [(sp.eye(3), "a row and a column for each node"), (np.eye(4), "shape"), (["ab"], "not a pair"), (3.5, "float")],
)
def test_other_objects_are_refused(edges, message):
    with pytest.raises(TagpipeError, match=message):
        load_graph(NODES, edges=edges)
