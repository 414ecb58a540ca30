"""An edge is a row of node ids."""

import io

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tagpipe.runtime.errors import TagpipeError

PAIRS = [[1, 2], [1, 4], [2, 3], [3, 5], [4, 5]]
GRAPH = nx.empty_graph(6)
GRAPH.add_edges_from(PAIRS)


def nodes(ids=range(6)):
    return pd.DataFrame({"id": ids, "text": "words"}).to_csv(index=False)


def saved(array, **options):
    out = io.StringIO()
    np.savetxt(out, array, **options)
    return out.getvalue()


LISTS = {
    "decimals": pd.DataFrame(PAIRS, columns=["source", "target"], dtype=float).to_csv(index=False),
    "exponents": saved(PAIRS),
    "numbered header": pd.DataFrame(PAIRS).to_csv(),
    "numbered header, saved twice": pd.DataFrame(PAIRS).reset_index(names="Unnamed: 0").to_csv(index=False),
    "R": '"","V1","V2"\n' + "".join(f'"{row}",{a},{b}\n' for row, (a, b) in enumerate(PAIRS, 1)),
    "empty first column": "".join(f",{a},{b}\n" for a, b in PAIRS),
    "attributes": "".join(f"{a} {b} " + """{'weight': 1, 'note': "it's", 'on': [1, 2]}\n""" for a, b in PAIRS),
    "no attributes": "\n".join(nx.generate_edgelist(GRAPH)),
    "weights like ids": "% sym positive\n" + "".join(f"{a} {b} {b}\n" for a, b in PAIRS),
    "other names": "citing,cited,year\n" + "".join(f"{a},{b},2020\n" for a, b in PAIRS),
    "one usual name": "source,cited\n" + "".join(f"{a},{b}\n" for a, b in PAIRS),
    "ids in a note": "source,target,note\n" + "".join(f"{a},{b},see 0 and 1 or 2\n" for a, b in PAIRS),
}


@pytest.mark.parametrize("edges", LISTS.values(), ids=LISTS)
def test_edge_lists_as_programs_write_them(read, edges):
    assert read(nodes(), edges).edges.T.tolist() == PAIRS


def test_a_decimal_names_a_whole_number_only_if_no_id_is_spelled_so(read):
    graph = read(
        nodes(["1", "1.0", "7", "07", "8.0"]), "source,target\n1.0,7.0\n07,8\n07.0,1\n1,\n", drop_unknown_edges=True
    )
    assert (graph.edges.T.tolist(), graph.dropped["unknown_ids"]) == ([[1, 2], [3, 4]], 2)


IDS = st.lists(st.sampled_from(["#ml", "%C3", "#1", "from", "to", "source", "the", "7", "07"]), min_size=4, unique=True)


@settings(max_examples=60)
@given(IDS, st.sampled_from(",;\t "), st.sampled_from(["", "# made today\n", "header"]), st.randoms())
def test_every_row_of_two_ids_is_an_edge(read, ids, separator, above, random):
    pairs = [sorted(random.sample(range(len(ids)), 2)) for _ in range(5)]
    rows = [[ids[a], ids[b]] for a, b in pairs]
    if above == "header" or set(rows[0]) <= {"from", "to", "source"}:
        above = f"src{separator}dst\n"
    graph = read(nodes(ids), above + "\n".join(map(separator.join, rows)))
    assert set(map(tuple, graph.edges.T.tolist())) == set(map(tuple, pairs))


def test_a_header_that_could_be_an_edge_is_said(read):
    graph = read(nodes(["from", "to", "a"]), "from,to\nto,a\n")
    assert graph.edges.T.tolist() == [[1, 2]]
    assert "although it names two nodes" in graph.warnings[0]


def test_a_first_row_of_0_and_1_is_an_edge_only_if_those_are_nodes(read):
    assert read(nodes([1, 2, 3]), "0,1\n2,3\n").edges.T.tolist() == [[1, 2]]
    graph = read(nodes(), "0,1\n2,3\n")
    assert graph.edges.T.tolist() == [[0, 1], [2, 3]] and "pandas' header" in graph.warnings[0]


def test_the_ends_of_triples_are_the_columns_of_ids(read):
    assert read(nodes(list("abc")), "a\tcites\tb\nb\tlikes\tc\n").edges.T.tolist() == [[0, 1], [1, 2]]


def test_one_named_end_is_kept(read):
    graph = read(nodes(list("abc")), "p,q,target\na,b,c\n", source_column="q")
    assert graph.edges.T.tolist() == [[1, 2]]
    assert "'p' also holds node ids" in graph.warnings[0]


OTHER_SHAPES = {
    "matrix": (saved(nx.to_numpy_array(GRAPH), fmt="%d", delimiter=","), "adjacency matrix"),
    "weighted matrix": (saved(nx.to_numpy_array(GRAPH) * 2.5), "adjacency matrix"),
    "labelled matrix": (nx.to_pandas_adjacency(GRAPH).to_csv(), "adjacency matrix"),
    "edge_index": (saved(np.array(PAIRS).T, fmt="%d"), "on its side"),
    "edge_index from pandas": (pd.DataFrame(np.array(PAIRS).T).to_csv(), "on its side"),
    "named rows": (pd.DataFrame(np.array(PAIRS).T, ["source", "target"]).to_csv(header=False), "on its side"),
    "adjacency list": ("\n".join(nx.generate_adjlist(GRAPH)), r"\.adjlist"),
    "nearest neighbours": ("".join(f"{n},{(n + 1) % 6},{(n + 2) % 6},{(n + 4) % 6}\n" for n in range(6)), "4 columns"),
    "several targets": ("source,first,second\n1,2,3\n", r"3 column\(s\) of node ids. Name --target-column\."),
}


@pytest.mark.parametrize(("edges", "message"), OTHER_SHAPES.values(), ids=OTHER_SHAPES)
def test_what_is_not_a_list_of_edges_is_refused_by_name(read, edges, message):
    with pytest.raises(TagpipeError, match=message):
        read(nodes(), edges)


@pytest.mark.parametrize(
    "edges",
    [
        "source,target,Weight\n1,2,0\n2,3,-1.5\n3,4,2\n",
        "source;target;value\n1;2;0\n2;3;-1,5\n3;4;2\n",
        "1 2 0\n2 3 -1.5\n3 4 2\n",
        "1 2 {'weight': 0}\n2 3 {'kind': 'a', 'weight': np.float64(-1.5)}\n3 4 {'weight': 2}\n",
    ],
)
def test_a_weight_of_0_is_no_edge_and_other_weights_are_reported(read, edges):
    graph = read(nodes(), edges)
    assert graph.edges.T.tolist() == [[2, 3], [3, 4]]
    assert "1 row(s) have the weight 0" in graph.warnings[0]
    assert "is not used" in graph.warnings[1] and " 1 value(s)" in graph.warnings[1]


@pytest.mark.parametrize(("name", "kind"), [("weight", float), ("Freq", int), ("value", bool), (0, int)])
def test_a_matrix_in_long_form(read, name, kind):
    entries = nx.to_pandas_adjacency(GRAPH).astype(kind).stack().rename_axis(["source", "target"])
    assert read(nodes(), entries.rename(name).to_csv()).edges.T.tolist() == PAIRS
    with pytest.raises(TagpipeError, match=r"every pair of nodes.*'cites'"):
        read(nodes(), entries.rename("cites").to_csv())


def test_a_0_that_is_no_weight_is_an_edge(read):
    assert read(nodes(), "source,target,type\n1,2,0\n2,3,1\n").edges.T.tolist() == [[1, 2], [2, 3]]


@settings(max_examples=40, derandomize=True)
@given(st.lists(st.permutations(range(6)).map(lambda order: sorted(order[:2])), min_size=1), st.sampled_from([0, 1]))
def test_edges_between_rows_without_ids_join_the_right_rows_or_are_refused(read, pairs, first):
    edges = "source,target\n" + "".join(f"{a + first},{b + first}\n" for a, b in pairs)
    if first == 0 and min(pairs)[0] == 0:
        assert set(map(tuple, read("text\n" + "words\n" * 6, edges).edges.T.tolist())) == set(map(tuple, pairs))
    else:
        with pytest.raises(TagpipeError, match=r"from 1.*column `id`"):
            read("text\n" + "words\n" * 6, edges, drop_unknown_edges=True)


@pytest.mark.parametrize(
    ("table", "edges", "message"),
    [
        (nodes(), "1 2\n5 6\n", "subtract 1"),
        (nodes(range(1, 7)), "0 2\n4 5\n", "add 1"),
        ("text,neighbours\na,2;3\nb,1\nc,1\n", None, "subtract 1"),
    ],
)
def test_edges_that_count_otherwise_than_the_ids_are_refused(read, table, edges, message):
    with pytest.raises(TagpipeError, match=message):
        read(table, edges, drop_unknown_edges=True)


@pytest.mark.parametrize(
    "cell",
    [
        "[np.int32(1), np.int32(3)]",
        "(np.float64(1.0), np.float64(3.0))",
        "[np.str_('1'), np.str_('3')]",
        "array([1, 3], dtype=int32)",
        "[tensor(1), tensor(3, device='cuda:0')]",
        "tensor([1, 3])",
    ],
)
def test_neighbours_as_numpy_and_torch_print_them(read, cell):
    table = pd.DataFrame({"id": range(4), "text": "words", "neighbours": [cell, "", "", ""]})
    assert read(table.to_csv(index=False), None).edges.T.tolist() == [[0, 1], [0, 3]]
