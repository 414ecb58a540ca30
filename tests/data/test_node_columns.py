"""A label is a class, a saved index is the id, and nested objects are read by their fields."""

import io
import json

import openpyxl
import pandas as pd
import pytest

from tagpipe.config.reading import Reading
from tagpipe.data.sources import load_graph
from tagpipe.runtime.errors import TagpipeError

CLASSES, NAMES = list("ab" * 6), [f"Item {number}" for number in range(12)]
PLACES = [number * 1.7 - 4 for number in range(12)]


def load(options=None, **columns):
    return load_graph(pd.DataFrame({"id": range(12), "text": "words"} | columns), Reading(**options or {}), [(0, 1)])


@pytest.mark.parametrize(
    ("columns", "classes", "warning"),
    [
        ({"Label": NAMES, "class": CLASSES}, ["a", "b"], "'Label' holds names (12 for 12 nodes)"),
        ({"Label": NAMES}, [], "the graph has no labels"),
        ({"x": PLACES, "y": PLACES}, [], "a coordinate"),
        ({"x": [0, 1, 2] * 4, "y": [0, 1, 2, 3] * 3}, [], "a coordinate"),
        ({"label": ["#N/A", "<NA>", r"\N", "#REF!", *CLASSES[4:]]}, ["a", "b"], "4 label(s)"),
        ({"label": ["1", "1.0"] * 6}, ["1"], "one class"),
        ({"label": ["ML", "ml.", "Data base", "ml", "ML", "database"] * 2}, ["Data base", "ML", "ml."], "one class"),
        ({"label": ["-1.0", "a"] * 6}, ["a"], "stands for a missing value"),
    ],
)
def test_what_is_no_class_is_said(columns, classes, warning):
    graph = load(**columns)
    assert graph.classes == classes
    assert warning in graph.warnings[0]


@pytest.mark.parametrize(
    "columns",
    [{"x": PLACES, "y": [0, 1] * 6}, {"label": [*"abc", *[""] * 9]}, {"label": ["Arts; Crafts", "Law"] * 6}],
)
def test_unusual_classes_are_still_classes(columns):
    graph = load(**columns)
    assert len(graph.classes) > 1 and not graph.warnings


def test_a_named_column_is_read_whatever_it_holds_and_a_display_name_can_be_the_text():
    graph = load({"label_column": "Label"}, Label=NAMES)
    assert len(graph.classes) == 12 and "--label-column" not in graph.warnings[0]
    assert load({"text_column": "Label"}, Label=NAMES, **{"class": CLASSES}).texts == NAMES


SAVED = {
    "csv": lambda frame, path: frame.to_csv(path),
    "tsv": lambda frame, path: pd.read_csv(io.StringIO(frame.to_csv())).to_csv(path, sep="\t"),
    "json": lambda frame, path: frame.to_json(path),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "xlsx": lambda frame, path: frame.to_excel(path),
}


@pytest.mark.parametrize("index", [[2, 0, 1], pd.RangeIndex(2, -1, -1)], ids=["shuffled", "range"])
@pytest.mark.parametrize("suffix", SAVED)
def test_a_saved_index_is_the_id(tmp_path, suffix, index):
    SAVED[suffix](pd.DataFrame({"text": list("abc")}, index), tmp_path / f"n.{suffix}")
    assert load_graph(tmp_path / f"n.{suffix}").ids == [str(node) for node in index]


def test_an_index_with_repeats_is_no_id(read):
    graph = read(",text\n0,a\n1,b\n0,c\n", "0,2\n")
    assert graph.ids == ["0", "1", "2"] and "numbered from 0" in graph.warnings[0]


WORKS = [
    {
        "id": f"https://openalex.org/W{number}",
        "title": f"Title {number}",
        "abstract_inverted_index": {"to": [0, 4], "be": [1, 5], "or": [2], "not": [3]} if number else None,
        "primary_topic": {"display_name": "ab"[number % 2], "score": number / 10, "field": {"display_name": "f"}},
        "topics": [{"display_name": name, "score": 0.5} for name in "abc"[: number + 1]],
        "counts": {"cited": number, "cites": 1},
        "referenced_works": [f"https://openalex.org/W{number + 1}"],
    }
    for number in range(3)
]
EXPORTS = {
    "works.jsonl": lambda path: path.write_text("\n".join(map(json.dumps, WORKS))),
    "page.json": lambda path: path.write_text(json.dumps({"meta": {"count": 3}, "results": WORKS, "group_by": []})),
    "works.parquet": lambda path: pd.DataFrame(WORKS).to_parquet(path),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_an_openalex_export(tmp_path, name):
    EXPORTS[name](tmp_path / name)

    def works(**options):
        return load_graph(tmp_path / name, Reading(**options))

    graph = works(label_column="primary_topic")
    assert graph.texts[:2] == ["Title 0", "Title 1\nto be or not to be"]
    assert (graph.classes, graph.edges.T.tolist(), graph.dropped["unknown_ids"]) == (["a", "b"], [[0, 1], [1, 2]], 1)
    assert works(label_column="primary_topic.field.display_name").classes == ["f"]
    assert works(label_column="topics.display_name", multi_label=True).label_sets.sum(axis=1).tolist() == [1, 2, 3]
    with pytest.raises(TagpipeError, match=r"holds objects.*counts\.cited"):
        works(label_column="counts")
    with pytest.raises(TagpipeError, match=r"Did you mean 'primary_topic\.display_name'"):
        works(label_column="primary_topic.displayname")


def workbook(edit):
    book, out = openpyxl.Workbook(), io.BytesIO()
    for row in [["id", "text", "label"], [1, "a", "k"], [2, "b", "l"], [3, "c", "m"]]:
        book.active.append(row)
    edit(book.active)
    book.save(out)
    return out.getvalue()


def test_error_values_in_a_workbook_are_counted_and_are_no_labels(read):
    graph = read(workbook(lambda sheet: (sheet.cell(2, 3, "#DIV/0!"), sheet.cell(3, 3, "=A1"))), None, "xlsx")
    assert (graph.classes, graph.y.tolist()) == (["m"], [-1, -1, 0])
    assert "2 cell(s) with an error" in graph.warnings[0]


def test_a_far_cell_costs_nothing(read):
    formatted = workbook(lambda sheet: setattr(sheet["XFD1048576"], "number_format", "0.0"))
    assert read(formatted, None, "xlsx").ids == ["1", "2", "3"]
    with pytest.raises(TagpipeError, match="column XFD and row 1048576"):
        read(workbook(lambda sheet: sheet.cell(1048576, 16384, "stray")), None, "xlsx")
