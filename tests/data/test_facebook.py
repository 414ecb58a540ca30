"""Facebook100, on generated schools."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.io import savemat

import tagpipe
from tagpipe.data.datasets.facebook import SOURCES
from tagpipe.runtime.arrays import dense
from tagpipe.runtime.errors import TagpipeError
from tests.helpers import text_graph, write_tables

A = sp.csc_array([[0.0, 1, 0], [1, 0, 0], [0, 0, 0]])
INFO = np.array([[1, 1, 0, 0, 0, 2008, 0], [2, 2, 0, 0, 0, 0, 0], [0, 0, 0, 0, 0, 2008, 0]], np.uint16)


def write(folder, *schools, **changes):
    for school in schools:
        savemat(folder / f"{school}.mat", {"A": A, "local_info": INFO} | changes, do_compression=True)
    return folder


def test_schools_are_domains_with_shared_features(tmp_path):
    write(tmp_path, *SOURCES, "Emory27")
    write(tmp_path, "Johns Hopkins55", local_info=np.where(INFO == 2008, 2005, INFO))
    savemat(tmp_path / "schools.mat", {"schools": np.array(["Emory"], object)})
    (tmp_path / "._Emory27.mat").write_bytes(b"\0\5")
    graph = tagpipe.load(tmp_path)
    roles = dict(zip(graph.columns["domain"], graph.columns["split"], strict=True))
    assert roles == dict.fromkeys(SOURCES, "train") | {"Emory27": "val", "Johns Hopkins55": "test"}
    assert (graph.classes, graph.y.tolist(), graph.warnings) == (["1", "2"], [0, 1, -1] * 11, ())
    assert graph.edges.T.tolist() == [[node, node + 1] for node in range(0, 33, 3)]
    rows = dict(zip(graph.ids, dense(graph.x).tolist(), strict=True))
    # Two genders and two years; status is no feature.
    assert [rows[node] for node in ("Emory27:0", "Emory27:1", "Johns Hopkins55:2")] == [
        [1, 0, 0, 1],
        [0, 1, 0, 0],
        [0, 0, 1, 0],
    ]


@pytest.mark.parametrize(
    ("schools", "has_split", "message"),
    [
        (["Amherst41", "Emory27", "Reed98"], True, "source school(s) Bowdoin47"),
        (["Emory27", "Reed98"], False, "lacks a source school"),
        (["Amherst41", "Reed98"], False, "lacks the validation school Emory27"),
        (["Amherst41", "Emory27"], False, "lacks a school to test on"),
    ],
)
def test_absent_schools_are_named_and_never_replaced(tmp_path, schools, has_split, message):
    graph = tagpipe.load(write(tmp_path, *schools))
    assert ("split" in graph.columns, set(graph.columns["domain"])) == (has_split, set(schools))
    assert message in graph.warnings[0]


def test_a_negative_year_is_missing(tmp_path):
    clean = tagpipe.load(write(tmp_path, "Reed98"))
    info = INFO.astype(int)
    info[1, 5] = -1
    graph = tagpipe.load(write(tmp_path, "Reed98", local_info=info))
    assert graph.fingerprint == clean.fingerprint
    assert "1 negative" in graph.warnings[0]


def test_one_school_is_a_graph(tmp_path):
    graph = tagpipe.load(write(tmp_path, "Reed98", "Emory27") / "Reed98.mat")
    assert (graph.name, len(graph)) == ("Reed98", 3)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:150]), ""),
        (lambda path: savemat(path, {"A": A}), "no local_info"),
        (lambda path: savemat(path, {"A": A, "local_info": INFO[:2]}), r"local_info \[2, 7\]"),
        (lambda path: savemat(path, {"A": A, "local_info": INFO * np.nan}), "whole numbers"),
    ],
)
def test_a_damaged_school_is_named(tmp_path, damage, message):
    damage(write(tmp_path, "Reed98", "Emory27") / "Reed98.mat")
    with pytest.raises(TagpipeError, match=f"Reed98.mat is not a school.*{message}"):
        tagpipe.load(tmp_path)


def test_a_table_of_nodes_wins_over_a_mat_file(tmp_path):
    assert tagpipe.load(write(write_tables(text_graph("abc", [(0, 1)]), tmp_path / "own"), "Reed98")).texts
