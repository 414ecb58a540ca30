"""A table of labels means what the same cells would mean in a table of nodes, and its texts are checked."""

import csv
import io
import re
import subprocess
import sys

import pandas as pd
import pytest

from tagpipe.config.reading import Reading
from tagpipe.data.classes import own_labels
from tagpipe.data.sources import load_graph
from tagpipe.labelling.label_tables import read_labels
from tagpipe.runtime.errors import TagpipeError
from tagpipe.runtime.spreadsheets import csv_text, unprotected

TEXTS = ["Owls hunt at night", "Trout swim upstream", "Wrens sing at dawn", "Eels cross the sea", "Crows use tools"]


def graph_of(texts=TEXTS, **options):
    return load_graph([{"id": at, "text": text} for at, text in enumerate(texts, 1)], Reading(**options), [(1, 2)])


def labels_in(source, graph=None):
    graph = graph or graph_of()
    return {graph.ids[row.node]: ";".join(row.labels) for row in read_labels(source, graph).rows}


@pytest.fixture
def saved(tmp_path):
    def save(*rows):
        (tmp_path / "labels.csv").write_text(csv_text(rows), encoding="utf-8", newline="")
        return tmp_path / "labels.csv"

    return save


@pytest.mark.parametrize(
    ("cells", "multi_label", "expected"),
    [
        (["a", "#N/A", "['b']", "[]", "'=c"], False, ["a", "", "b", "", "=c"]),
        (["Big Cats", "big  cats", "Big Cats", "C#", "#news"], False, [*["Big Cats"] * 3, "C#", "#news"]),
        (["a;b", "['b', 'c']", "A|c", "", "a"], True, ["a;b", "b;c", "a;c", "", "a"]),
        (["C#", "go", "C##go", "#news", "#news#go"], True, ["C#", "go", "C#;go", "#news", "#news;go"]),
        (["[['a']]", "{'name': 'b'}", '{"choices": ["a"]}', "[[]]", "[[c]]"], False, ["a", "b", "a", "", "[[c]]"]),
        (["a, b", "a", "b,c", "c", ""], True, ["a;b", "a", "b;c", "c", ""]),
        (["Food, drink", "Food", "", "", "a"], True, ["Food, drink", "Food", "", "", "a"]),
        (["[1, 0, 1]", "[0. 1. 0.]", "[0, 0, 0]", "[]", "[true, true, false]"], True, ["0;2", "1", "", "", "0;1"]),
        (["[1, 0]", "[0, 1]", "[1, 0]", "", ""], False, ["0", "1", "0", "", ""]),
        (["[0]", "[0, 1]", "[1]", "", ""], True, ["0", "0;1", "1", "", ""]),
    ],
)
def test_a_cell_means_the_same_in_both_tables(cells, multi_label, expected):
    frame = pd.DataFrame({"id": range(1, 6), "text": TEXTS, "label": cells})
    assert list(labels_in(frame, graph_of(multi_label=multi_label)).values()) == expected
    nodes = load_graph(frame, Reading(multi_label=multi_label, label_column="label"))
    assert [";".join(labels) for labels in own_labels(nodes)] == expected


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["['a', 'b']", "c"], "--multi-label"),
        (["a;b", "a", "b"], "--multi-label"),
        (["a#b", "a", "b"], "--multi-label"),
        (["[0.2, 0.8]", "[0.6, 0.4]"], "scores"),
        (["{'a': 1, 'b': 0}"], "objects"),
        ([[[0, 4, "bird"]]], "spans"),
    ],
)
def test_cells_that_are_not_one_class_are_refused(cells, cause):
    with pytest.raises(TagpipeError, match=cause):
        labels_in(dict(enumerate(cells, 1)))


def test_rows_are_merged_and_blank_ones_are_kept(saved, caplog):
    rows = [["1.0", "none", "0.5"], ["2", "", "0.6"], ["99", "", ""], ["1", "", "0.7"], ["3", "skip", ""]]
    table = read_labels(saved(["ID", "Label", "Confidence"], *rows), graph_of())
    assert table.header == ["id", "label", "confidence"] and not caplog.text
    found = [(node, labels, cells["confidence"]) for node, labels, cells in table.rows]
    assert found == [(0, ("none",), "0.5"), (1, (), "0.6"), (2, ("skip",), "")]
    twice = [{"id": 1, "label": "a"}, {"id": 1, "label": "b"}]
    assert labels_in(twice, graph_of(multi_label=True)) == {"1": "a;b"}
    with pytest.raises(TagpipeError, match="'b' here and 'a' above"):
        labels_in(twice)
    with pytest.raises(TagpipeError, match="'99' is not the id"):
        labels_in({"99": "a"})


@pytest.mark.parametrize("label", ["a", ""])
@pytest.mark.parametrize(
    "header",
    [
        "id,text,label",
        "id,text,suggested,confidence,label",
        "id,given,suggested,score,text,label",
        "id,label,source,time",
        "id,label,confidence,given,runner_up,accepted",
    ],
)
def test_our_own_files_are_read_whatever_the_nodes_columns_are_called(saved, header, label):
    nodes = [{"id": "other", "doi": "d1", "label": TEXTS[0]}, {"id": "d1", "doi": "d2", "label": TEXTS[1]}]
    column = {"id,label,source,time": "source", "id,text,suggested,confidence,label": "suggested"}.get(header, "topic")
    reading = Reading(id_column="doi", text_column="label", label_column=column)
    graph = load_graph([node | {column: "b"} for node in nodes], reading)
    row = [{"id": "d1", "text": TEXTS[0], "label": label}.get(name, "x") for name in header.split(",")]
    assert labels_in(saved(header.split(","), row), graph) == {"d1": label}


def test_texts_that_were_cut_or_respelled_are_still_the_nodes(saved, caplog):
    texts = ["word " * 500 + "end", "It's one\nline, then\x07 two", "007", "7", "A title\nIts abstract", "=1;-a+b"]
    cells = [texts[0][:2000], "It\u2019s one\r\n line,  then\x07 two", "7", "7", "Its abstract", texts[5]]
    path = saved(["id", "text", "label"], *([at, cell, "a"] for at, cell in enumerate(cells, 1)))
    assert len(labels_in(path, graph_of(texts))) == 6 and not caplog.text


def test_texts_of_other_nodes_are_refused_and_a_changed_text_is_reported(caplog):
    def table(texts):
        return pd.DataFrame({"id": range(1, 6), "text": texts, "label": "a"})

    with pytest.raises(TagpipeError, match=r"row 4: .* node '4', but that of '5'.*sorted"):
        labels_in(table([*TEXTS[:3], TEXTS[4], ""]))
    with pytest.raises(TagpipeError, match="texts of 5 labelled row"):
        labels_in(table(["Quite another text"] * 5))
    long = [f"{text}, as the field guide says of them" for text in TEXTS]
    with pytest.raises(TagpipeError, match="but that of '1'"):
        labels_in(table([*long[:4], long[0][:30]]), graph_of(long))
    assert len(labels_in(table([*TEXTS[:4], "Rooks nest together"]))) == 5
    assert "row 5: the texts of 1 labelled row(s)" in caplog.text


def test_a_column_of_notes_is_not_taken_for_the_text(caplog):
    graph = graph_of()
    assert len(labels_in([{"id": at, "label": "a", "description": "I checked"} for at in range(1, 6)], graph)) == 5
    assert not caplog.text


def test_without_ids_the_text_names_the_node_and_its_copies():
    graph = graph_of([*TEXTS, TEXTS[0]])
    rows = [{"text": TEXTS[3].upper(), "label": "a"}, {"text": TEXTS[0], "label": "b"}, {"text": "New", "label": ""}]
    assert labels_in(rows, graph) == {"4": "a", "1": "b", "6": "b"}
    with pytest.raises(TagpipeError, match="fits 0 nodes"):
        labels_in([{"text": "New", "label": "a"}], graph)


CELLS = ["a;=1+1;", 'a;"=1', "a; @SUM(A1)", "a\n=1", "a\n- b (c)", "a;-7", "-7", "+1", "x,=1", "a\t=1", "'=1", "a-b"]


@pytest.mark.parametrize("first", CELLS)
def test_no_cell_is_a_formula_however_a_row_is_split_and_each_reads_back(first):
    rows = [[first, second] for second in CELLS]
    text = csv_text(rows)
    for separator in ",;":
        cells = [cell for row in csv.reader(io.StringIO(text), delimiter=separator) for cell in row]
        assert [cell for cell in cells if re.match(r"\s*(=|[-+@].*[-+*/(=!|])", cell)] == []
    assert [list(map(unprotected, row)) for row in csv.reader(io.StringIO(text))] == rows


def test_reading_labels_imports_no_heavy_library(tmp_path):
    (tmp_path / "nodes.csv").write_text("id,text,label\na,One,x\n")
    program = (
        "import sys; from tagpipe.data.sources import load_graph;"
        "from tagpipe.labelling.label_tables import read_labels;"
        "read_labels('nodes.csv', load_graph('.')); print({'torch', 'sklearn', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True).strip() == "set()"
