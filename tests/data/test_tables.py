import csv
import gzip
import io
import json

import datasets
import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import tagpipe
from tagpipe.data.graph import summarise
from tagpipe.data.readers import limits
from tagpipe.runtime.errors import TagpipeError
from tests.data.samples import EDGES, EXPECTED, NODES, content


def frame(text):
    return pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)


def written(text, method, **options):
    out = io.BytesIO()
    getattr(frame(text), method)(out, **options)
    return out.getvalue()


def below_header(text, extra):
    return text.replace("\n", f"\n{extra}\n", 1)


AS_SAVED = {
    "clean": lambda text: text,
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "semicolons": lambda text: written(text, "to_csv", sep=";", index=False),
    "tabs": lambda text: written(text, "to_csv", sep="\t", index=False),
    "pandas index": lambda text: written(text, "to_csv"),
    "spaced header": lambda text: text.split("\n")[0].title().replace(",", ", ") + text[text.index("\n") :],
    "title": lambda text: "My text data, as of May\n\n" + text,
    "sep line": lambda text: "sep=,\n" + text,
    "blank rows": lambda text: below_header(text, "\n,,") + "\n\n",
    "trailing separators": lambda text: text.replace("\n", ",,\n"),
    "joined files": lambda text: below_header(text, "\ufeff" + text.split("\n")[0]),
    "fenced": lambda text: f"```csv\n{text}```\n",
    "no-break spaces": lambda text: text.replace("Beta ", "Beta\xa0"),
}


@pytest.mark.parametrize("save", AS_SAVED.values(), ids=AS_SAVED)
def test_a_file_as_people_save_it_gives_the_same_graph(read, save):
    assert content(read(save(NODES), save(EDGES))) == EXPECTED


FORMATS = {
    "csv": lambda text: text.encode(),
    "tsv": lambda text: written(text, "to_csv", sep="\t", index=False),
    "jsonl": lambda text: written(text, "to_json", orient="records", lines=True),
    "json": lambda text: written(text, "to_json", orient="records", indent=1),
    **{
        f"{orient}.json": lambda text, orient=orient: written(text, "to_json", orient=orient)
        for orient in ("columns", "index", "split", "table")
    },
    "lists.json": lambda text: json.dumps(frame(text).to_dict("list")).encode(),
    "parquet": lambda text: written(text, "to_parquet"),
    "xlsx": lambda text: written(text, "to_excel", index=False, startrow=2, startcol=1),
}


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("suffix", FORMATS)
def test_every_format_gives_the_same_graph(read, suffix, packed):
    files = [gzip.compress(FORMATS[suffix](text)) if packed else FORMATS[suffix](text) for text in (NODES, EDGES)]
    assert content(read(*files, suffix=suffix.split(".")[-1] + ".gz" * packed)) == EXPECTED


@pytest.mark.parametrize("suffix", ["parquet", "xlsx", "csv.gz"])
def test_a_file_that_is_cut_short_is_refused(read, suffix):
    data = gzip.compress(NODES.encode()) if suffix == "csv.gz" else FORMATS[suffix](NODES)
    with pytest.raises(TagpipeError, match="again"):
        read(data[: len(data) // 2], b"", suffix=suffix)


def test_frames_datasets_and_hub_tables(tmp_path):
    nodes, edges = frame(NODES), frame(EDGES)
    assert content(tagpipe.load(nodes, edges)) == EXPECTED
    assert content(tagpipe.load(nodes.set_index("id").rename_axis(None), edges)) == EXPECTED
    coded = datasets.Dataset.from_pandas(nodes.assign(label=[0, 1, 0, -1, 1]))
    coded = coded.cast_column("label", datasets.ClassLabel(names=["ml", "db"]))
    assert content(tagpipe.load(coded, datasets.Dataset.from_pandas(edges))) == EXPECTED
    nodes[:3].to_parquet(tmp_path / "train.parquet")
    nodes[3:].to_parquet(tmp_path / "test.parquet")
    graph = tagpipe.load(f"hf:{tmp_path}", edges)
    assert (content(graph), graph.columns["split"]) == (EXPECTED, ["train"] * 3 + ["test"] * 2)


def test_numbers_that_pandas_made_floats_are_still_the_same_ids_and_labels(read):
    nodes = pd.DataFrame({"id": [1, 2], "text": ["a", None], "label": [3, None]})
    edges = pd.DataFrame({"source": [1.0], "target": [2.0]})
    expected = ([("1", "a", "3"), ("2", "", None)], [[0, 1]])
    assert content(tagpipe.load(nodes, edges)) == expected
    assert (
        content(read(*(table.to_json(orient="records", lines=True) for table in (nodes, edges)), "jsonl")) == expected
    )


def test_a_quoted_text_of_200_kb_is_one_node(read):
    long = "line, with; marks\n" * 12_000 + "end"
    assert read(f'id,text\na,"{long}"\nb,short\n', "a,b\n").texts == [long, "short"]


def test_tsv_without_quoting_keeps_its_quotation_marks(read):
    assert read('id\ttext\na\t"Deep" nets\nb\t5" disks\n', "a\tb\n", "tsv").texts == ['"Deep" nets', '5" disks']


@pytest.mark.parametrize(
    "edges",
    [
        "# links from a crawl\n# Nodes: 5, Edges: 3\n7 07\n07  NA\n# more\nNA 1e3\n",
        "7,07\n07,NA\nNA,1e3",
        "7\t07\t0.5\n07\tNA\t1\nNA\t1e3\t2\n",
        "# source target\n7 07\n07 NA\nNA 1e3\n",
        "citing,cited\n7,07\n07,NA\nNA,1e3\n",
        "weight,to,from\n1,7,07\n1,07,NA\n1,NA,1e3\n",
    ],
)
def test_an_edge_list_keeps_its_first_edge(read, edges):
    assert content(read(edges=edges)) == EXPECTED


def test_what_is_dropped_and_what_is_missing_is_counted(read):
    facts = summarise(read(edges="source,target\n7,07\n7,07\n07,7\n7,7\n7,NA\n7,zz\n", drop_unknown_edges=True))
    assert facts["dropped_edges"] == {"duplicates": 2, "self_loops": 1, "unknown_ids": 1}
    counts = [facts[key] for key in ("nodes", "edges", "classes", "isolated", "unlabelled", "empty_texts", "homophily")]
    assert counts == [5, 2, 2, 2, 1, 1, 0.5]


@pytest.mark.parametrize("edges", ["source,target\n", "source,target\n7,7\n"])
def test_a_graph_without_edges_carries_a_warning(read, edges):
    assert "has no edges" in read(edges=edges).warnings[0]


@pytest.mark.parametrize(
    ("nodes", "warning"),
    [
        ("id,text,label\n7,a,ML\n07,b,ml.\n", "spelled almost alike"),
        ("id,text,label\n7,a,NA\n07,b,x\n", "stands for a missing value"),
        ("id,text,label\n7,a,x\n07,b\n", "end early, the first at line 3"),
        ("id,text\n7,\n07,\n", "Every text"),
        ("id,text\n7,é\n07,b\n".encode("cp1252"), "Windows-1252"),
    ],
)
def test_what_may_be_a_slip_is_said(read, nodes, warning):
    assert warning in read(nodes, "7,07\n").warnings[0]


def test_several_text_columns_and_named_columns(read):
    graph = read("id,title,abstract,year\na,T,A,2020\nb,U,,2021\n", "a,b\n")
    assert (graph.texts, graph.columns["year"], graph.classes) == (["T\nA", "U"], ["2020", "2021"], [])
    options = {"id_column": "key", "text_column": "b,a", "label_column": "Kind", "split_column": "fold"}
    graph = read(
        "key,a,b,kind,fold\nx,1,2,k,train\ny,3,4,l,test\n",
        "w,p,q\n9,x,y\n",
        source_column="p",
        target_column="q",
        **options,
    )
    assert content(graph) == ([("x", "2\n1", "k"), ("y", "4\n3", "l")], [[0, 1]])
    assert graph.columns["split"] == ["train", "test"]
    assert "kind" not in graph.columns


@pytest.mark.parametrize(
    "cell", ["[07, NA]", "['07', 'NA']", '["07","NA"]', "07;NA", "07 NA", "[07 NA]", "['07' 'NA']"]
)
def test_neighbours_as_a_list_in_a_cell(read, cell):
    nodes = frame(NODES).assign(neighbor_ids=[cell, "[]", "", "NA", ""]).to_csv(index=False)
    assert read(nodes, None).edges.T.tolist() == [[0, 1], [0, 2], [2, 3]]


def test_neighbours_as_a_real_list():
    nodes = pd.DataFrame({"raw_text": list("abc"), "neighbours": [[1, 2], np.array([0]), None]})
    assert tagpipe.load(nodes).edges.T.tolist() == [[0, 1], [0, 2]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"edges": EDGES + "7,zz\nyy,7\n"}, r"edges.csv, line 5: 'zz'.* 2 edge.*--drop-unknown-edges"),
        ({"edges": "7,zz\n7,07\n"}, "line 1: 'zz'"),
        ({"nodes": 'id,text\n7,"a\nb"\n07,c\n7,d\n'}, "'7' appears twice.*line 2.*line 5"),
        ({"nodes": "id,text\n7,a\n,b\n"}, "line 3 has no id"),
        ({"nodes": "id,text,label\n7,a, b,ml\n"}, "line 2 has 4 cells"),
        ({"nodes": 'id,text\n7,"never closed\n07,b\n'}, "line 2: a quotation mark"),
        ({"nodes": "id,words\n7,a\n"}, "--text-column"),
        ({"nodes": "id,text,text\n7,a,b\n"}, "2 columns called 'text'"),
        ({"nodes": "id,7,07\ntext,a,b\nlabel,k,l\n"}, "on its side"),
        ({"nodes": "id,text\n"}, "no nodes"),
        ({"nodes": ""}, "is empty"),
        ({"nodes": b"id,text\n7,\x81\x8d\n"}, "line 2 has the byte 0x81"),
        ({"edges": "a,b,c\n7,07,NA\n"}, "--source-column"),
        ({"label_column": "lable"}, "Did you mean 'label'"),
        ({"text_column": "text,label"}, "labels never enter"),
        ({"encoding": "klingon"}, "Unknown encoding"),
        ({"nodes": '{"id": 1}\n{"id": ', "suffix": "jsonl"}, "line 2 is not valid JSON"),
        ({"nodes": '{"id": 1, "text": ' + "[" * 20 + "]" * 20 + "}", "suffix": "jsonl"}, "line 1: A cell is nested"),
        ({"nodes": '{"text": ' + "[" * 100_000, "suffix": "jsonl"}, "nested"),
    ],
)
def test_bad_input_names_its_cause(read, arguments, message):
    with pytest.raises(TagpipeError, match=message):
        read(**arguments)


def test_limits_are_enforced(read, monkeypatch):
    monkeypatch.setattr(limits, "TEXT_BYTES", 1000)
    with pytest.raises(TagpipeError, match="a cell is over"):
        read("id,text\n7," + "é" * 600)
    monkeypatch.setattr(limits, "SMALL_BYTES", 1 << 20)
    with pytest.raises(TagpipeError, match="unpacks to more than"):
        read(gzip.compress(b"a,b\n" * 2_000_000))
    monkeypatch.setattr(limits, "LINE_BYTES", 1 << 20)
    with pytest.raises(TagpipeError, match="line 1 is over"):
        read(b"a" * (3 << 20))


CELLS = st.text(st.sampled_from(list("ab7 ,;|\t\"'\n#é日")), min_size=1, max_size=8).map(str.strip).filter(bool)


@settings(max_examples=150)
@given(
    st.dictionaries(CELLS, st.tuples(CELLS, CELLS), min_size=2, max_size=5), st.sampled_from([",", ";", "\t", "json"])
)
def test_any_table_comes_back_as_it_was_written(tmp_path, rows, style):
    nodes = [("id", "text", "label"), *((node, *cells) for node, cells in rows.items())]
    edges = [("source", "target"), (nodes[1][0], nodes[2][0])]
    # A quoted cell whose every line could be a row is also valid TSV with no quoting, and is read as that.
    lines = [("\t".join(row).split("\n"), len(row)) for row in nodes + edges if "\n" in "".join(row)]
    assume(style != "\t" or not any({line.count("\t") + 1 for line in own} == {width} for own, width in lines))
    paths = [tmp_path / f"{name}.{'jsonl' if style == 'json' else 'csv'}" for name in "ab"]
    for path, table in zip(paths, (nodes, edges), strict=True):
        with path.open("w", newline="", encoding="utf-8") as file:
            if style == "json":
                file.writelines(json.dumps(dict(zip(table[0], row, strict=True))) + "\n" for row in table[1:])
            else:
                csv.writer(file, delimiter=style).writerows(table)
    assert content(tagpipe.load(*paths)) == (nodes[1:], [[0, 1]])


@settings(max_examples=150)
@given(st.binary(max_size=40) | CELLS.map(str.encode), st.sampled_from([b"", b"id,text\n", b"source,"]), st.booleans())
def test_any_bytes_give_a_graph_or_our_own_error(read, junk, start, as_nodes):
    try:
        outcome = len(read(**{"nodes" if as_nodes else "edges": start + junk}))
    except TagpipeError as error:
        outcome = str(error)
    assert outcome
