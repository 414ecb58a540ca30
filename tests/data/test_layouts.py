"""Other tools' exports give the right graph as DATA, and the right labels as a table of labels."""

import json

import datasets
import networkx as nx
import pandas as pd
import pytest

from tagpipe.config.reading import Reading
from tagpipe.data.label_tables import own_labels, read_labels
from tagpipe.data.sources import load_graph
from tagpipe.runtime.errors import TagpipeError

IDS = ["3", "1", "4", "2"]  # a tool's row numbers are also ids, but of other nodes
TEXTS = ["Owls hunt at night", "Trout swim upstream", "Wrens sing at dawn", "Eels cross the sea"]
LABELS = [("bird",), ("fish",), ("bird",), ()]
SEVERAL = [("bird", "night"), ("fish",), ("night",), ()]
NODES = pd.DataFrame({"id": IDS, "text": TEXTS})


def numbered(labels):
    return zip(range(1, 5), IDS, TEXTS, map(list, labels), strict=True)


def annotation(labels, question="topic", **more):
    result = [{"from_name": question, "to_name": "text", "type": "choices", "value": {"choices": labels or ["wrong"]}}]
    return {"id": 9, "result": result, "was_cancelled": not labels} | more


def studio(labels, with_ids=True):
    return [
        {
            "id": number,
            "annotations": [annotation(own)],
            "predictions": [annotation(["wrong"])],
            "data": {"text": text, "label": "old"} | ({"id": node} if with_ids else {}),
        }
        for number, node, text, own in numbered(labels)
    ]


def studio_flat(labels, encode=lambda answer: answer):
    return [
        {"text": text, "label": "", "id": number, "annotator": 1, "annotation_id": number, "lead_time": number / 7}
        | {"topic": encode({"choices": own}) if own[1:] else "".join(own)}
        for number, _, text, own in numbered(labels)
    ]


def prodigy_binary(labels):
    return [
        {"text": text, "meta": {"id": node}, "_input_hash": -number, "label": label, "answer": answer}
        for number, node, text, own in numbered(labels)
        for label, answer in [("wrong", "reject"), ("odd", "ignore"), *((each, "accept") for each in own)]
    ]


def prodigy_choice(labels):
    names = ["bird", "fish", "night"]
    return [
        {"text": text, "_input_hash": -number, "options": [{"id": at, "text": name} for at, name in enumerate(names)]}
        | {"accept": list(map(names.index, own)) or [1], "answer": "accept" if own else "ignore"}
        for number, _, text, own in numbered(labels)
    ]


def doccano(labels, join=list):
    return [
        {"id": number, "text": text, "label": join(own), "Comments": ""} for number, _, text, own in numbered(labels)
    ]


EXPORTS = {
    "studio.json": studio,
    "studio-without-ids.json": lambda labels: studio(labels, with_ids=False),
    "studio-min.json": studio_flat,
    "studio.csv": lambda labels: studio_flat(labels, json.dumps),
    "prodigy-binary.jsonl": prodigy_binary,
    "prodigy-choice.jsonl": prodigy_choice,
    "doccano.jsonl": doccano,
    "doccano-old.jsonl": lambda labels: [
        {"id": at, "data": text, "label": own} for at, _, text, own in numbered(labels)
    ],
    "neo4j.csv": lambda labels: [
        {"docId:ID(Doc)": node, "text:string": text, ":LABEL": ";".join(["Doc", *own])}
        for _, node, text, own in numbered(labels)
    ],
    "apoc.csv": lambda labels: [
        {"_id": node, "_labels": ":".join(["", "Doc", *own]), "text": text} for _, node, text, own in numbered(labels)
    ],
}


@pytest.fixture
def save(tmp_path):
    def write(name, content):
        if not isinstance(content, str):
            content = {
                "csv": lambda: pd.DataFrame(content).to_csv(index=False),
                "json": lambda: json.dumps(content),
                "jsonl": lambda: "\n".join(map(json.dumps, content)),
            }[name.rpartition(".")[2]]()
        (tmp_path / name).write_text(content, encoding="utf-8")
        return tmp_path / name

    return write


def labels_from(path, graph=None, **options):
    graph = graph or load_graph(NODES, Reading(**options))
    found = {row.node: row.labels for row in read_labels(path, graph).rows}
    return [found.get(node, ()) for node in range(len(graph))]


@pytest.mark.parametrize("labels", [LABELS, SEVERAL], ids=["single", "several"])
@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_as_data_and_as_labels(save, name, labels):
    path, multi_label = save(name, EXPORTS[name](labels)), labels is SEVERAL
    graph = load_graph(path, Reading(multi_label=multi_label))
    assert (graph.texts, own_labels(graph)) == (TEXTS, labels)
    assert labels_from(path, multi_label=multi_label) == labels_from(path, graph) == labels
    if multi_label:
        with pytest.raises(TagpipeError, match="--multi-label"):
            labels_from(path)


def test_doccano_joins_labels_with_a_hash(save):
    labels = [("bird", "night"), ("bird",), ("night",), ()]
    assert labels_from(save("all.csv", doccano(labels, "#".join)), multi_label=True) == labels


def test_a_tools_row_number_is_never_taken_for_an_id(save):
    rows = [{key: cell for key, cell in row.items() if key != "text"} for row in studio_flat(LABELS)]
    with pytest.raises(TagpipeError, match="tool's own number"):
        labels_from(save("export.csv", rows))


def test_a_column_of_comments_does_not_hide_a_sorted_column(save):
    rows = pd.DataFrame({"id": IDS[::-1], "text": TEXTS, "label": "a", "Comments": ""})
    with pytest.raises(TagpipeError, match="sorted"):
        labels_from(rows)


def test_label_studio_with_several_annotators_and_questions(save, caplog):
    tasks = studio(LABELS)
    tasks[0]["annotations"].append(annotation(["fish"]))
    tasks[1]["annotations"] = [annotation(["bird"]), annotation(["fish"], ground_truth=True)]
    tasks[2]["annotations"].append(annotation(["bird"]))
    assert labels_from(save("a.json", tasks)) == [(), *LABELS[1:]]
    assert "annotators of 1 text(s) disagree" in caplog.text
    tasks[3]["annotations"].append(annotation(["calm"], "mood"))
    with pytest.raises(TagpipeError, match=r"mood, topic.*--label-column"):
        load_graph(save("a.json", tasks))
    assert load_graph(save("a.json", tasks), Reading(label_column="mood")).classes == ["calm"]
    dotted = Reading(id_column="data.id", text_column="data.text", label_column="annotations.result.value.choices")
    graph = load_graph(save("b.json", studio(LABELS)), dotted)
    assert (graph.ids, own_labels(graph)) == (IDS, LABELS)


def test_a_flat_export_with_two_columns_of_classes_asks_which(save):
    path = save("a.csv", [row | {"label": "old" * (row["id"] == 1)} for row in studio_flat(LABELS)])
    with pytest.raises(TagpipeError, match="label, topic"):
        labels_from(path)
    assert own_labels(load_graph(path, Reading(label_column="topic"))) == LABELS


def test_prodigy_counts_what_it_leaves_out_and_other_answers_are_not_its(save, caplog):
    assert labels_from(save("a.jsonl", prodigy_binary(LABELS))) == LABELS
    assert "8 row(s) whose `answer` is not `accept`" in caplog.text
    assert load_graph(NODES.assign(answer=["accept", "42", "", "no"], label=list("abab"))).y.tolist() == [0, 1, 0, 1]


def test_zotero(save):
    columns = {
        "Key": IDS,
        "Item Type": "book",
        "Title": "A title",
        "Abstract Note": TEXTS,
        "Manual Tags": "bird; night",
    }
    graph = load_graph(path := save("library.csv", columns), Reading(multi_label=True))
    assert (graph.ids, graph.texts[0], graph.classes) == (IDS, f"A title\n{TEXTS[0]}", [])
    assert labels_from(path, graph) == [("bird", "night")] * 4


def test_neo4j_edges_join_the_nodes_with_those_ids(save, tmp_path):
    nodes = {":ID(Doc)": IDS, "id:int": range(4), "text": TEXTS, "label:string": list("abab"), ":LABEL": "Doc"}
    save("nodes.csv", nodes)
    save("relationships.csv", ":TYPE,year:int,from:START_ID(Doc),:END_ID(Doc)\nCITES,1,3,4\n")
    graph = load_graph(tmp_path)
    assert (graph.ids, graph.classes, graph.edges.T.tolist()) == (IDS, ["a", "b"], [[0, 2]])
    save("relationships.csv", ":START_ID(Author),:END_ID(Doc)\n3,4\n")
    with pytest.raises(TagpipeError, match="id spaces Author and Doc"):
        load_graph(tmp_path)


def test_apoc_has_nodes_and_relationships_in_one_file(save):
    table = save(
        "all.csv", "_id,_labels,id,text,_start,_end,_type\n1,:Doc,0,a,,,\n0,:Doc,1,b,,,\n2,:Doc,2,c,,,\n,,,,1,2,X\n"
    )
    nodes = [
        {"type": "node", "id": at, "labels": ["Doc"], "properties": {"text": text}} for at, text in ["1a", "0b", "2c"]
    ]
    lines = save(
        "all.jsonl", [*nodes, {"type": "relationship", "id": "0", "label": "X", "start": nodes[0], "end": nodes[2]}]
    )
    for graph in map(load_graph, (table, lines)):
        assert (graph.ids, graph.texts, graph.classes, graph.edges.T.tolist()) == (
            list("102"),
            list("abc"),
            [],
            [[0, 2]],
        )


def test_vosviewer(save):
    items = [{"id": 2, "label": "owl", "description": "<td>Owls &amp; night</td>", "y": 1}, {"id": 1, "label": "eel"}]
    network = {"items": items, "links": [{"source_id": 1, "target_id": 2, "strength": 3}]}
    whole = load_graph(save("map.json", {"network": network, "info": {"title": "A map"}}))
    text = "id\tlabel\tdescription\tweight<Links>\n2\towl\t<td>Owls &amp; night</td>\t1\n1\teel\t\t1\n"
    for graph in (whole, load_graph(save("map.txt", text), edges=save("network.txt", "1\t2\t3\n"))):
        assert (graph.ids, graph.texts, graph.classes) == (["2", "1"], ["Owls & night", "eel"], [])
        assert graph.edges.T.tolist() == [[0, 1]]


@pytest.mark.parametrize("labels", [LABELS, SEVERAL], ids=["single", "several"])
def test_class_labels_have_their_names(tmp_path, labels):
    kind, multi_label = datasets.ClassLabel(names=["night", "fish", "bird"]), labels is SEVERAL
    codes = [kind.str2int(list(own)) for own in labels]
    column, cells = ("labels", codes) if multi_label else ("label", [own[0] if own else -1 for own in codes])
    dataset = datasets.Dataset.from_dict({"id": IDS, "text": TEXTS, column: cells})
    dataset = dataset.cast_column(column, datasets.Sequence(kind) if multi_label else kind)
    dataset.to_parquet(tmp_path / "train.parquet")
    for source in (dataset, tmp_path / "train.parquet"):
        assert own_labels(load_graph(source, Reading(multi_label=multi_label))) == labels
        assert labels_from(source, multi_label=multi_label) == labels


RIS = (
    "Provider: A database\r\n\r\nTY  - JOUR\r\nID  - 3\r\nTI  - Owls\r\nAB  - They hunt\r\nat night\r\nKW  - a\r\n"
    "KW  - b\r\nLB  - bird\r\nZZ  - other\r\nER  - \r\n\r\n"
    "TY  - BOOK\r\nID  - 1\r\nT1  - Trout\r\nN2  - They swim\r\nER  -\r\n"
)


@pytest.mark.parametrize("name", ["search.ris", "search.txt"])
def test_ris(save, name):
    graph = load_graph(path := save(name, RIS))
    assert (graph.ids, graph.texts) == (["3", "1"], ["Owls\nThey hunt at night", "Trout\nThey swim"])
    assert own_labels(graph) == labels_from(path, graph) == [("bird",), ()]
    assert load_graph(path, Reading(label_column="KW", multi_label=True)).classes == ["a", "b"]
    with pytest.raises(TagpipeError, match="cut short"):
        load_graph(save(name, RIS[:-10]))


@pytest.mark.parametrize(
    "text", ["PMID- 1\nTI  - Owls\n", "@book{owls,\n title={Owls}}\n", "__label__bird Owls hunt\n"]
)
def test_other_tagged_lines_are_not_taken_for_texts(save, text):
    with pytest.raises(TagpipeError, match="CSV or RIS"):
        load_graph(save("export.txt", text))


def test_posts_may_all_begin_with_a_hashtag(save):
    assert load_graph(save("posts.txt", "#owls hunt\n#eels swim far\n")).texts == ["#owls hunt", "#eels swim far"]


def test_a_column_for_each_class(save, caplog):
    path = save(
        "flags.csv",
        {"id": IDS, "text": TEXTS, "bird": [1, 0, 0, None], "fish": ["", "x", "", ""], "night": [True, False] * 2},
    )
    graph = load_graph(path, Reading(multi_label=True, label_column="bird,fish,night"))
    assert own_labels(graph) == labels_from(path, graph) == labels_from(path, multi_label=True) == SEVERAL
    assert labels_from(path, multi_label=True, label_column="fish,bird") == [("bird",), ("fish",), (), ()]
    assert not graph.columns
    assert "--label-column bird,fish,night" in load_graph(path).warnings[0]
    with pytest.raises(TagpipeError, match="line 2: 'id' is '3'"):
        load_graph(path, Reading(label_column="bird,id"))


def test_an_empty_label_column_is_passed_over():
    frame = NODES.assign(Label="", **{"class": ["bird", "fish", "bird", ""]})
    assert own_labels(load_graph(frame)) == labels_from(frame) == LABELS


@pytest.mark.parametrize(
    "cell", [{"to": [0, 2], "be": [1]}, '{"to": [0, 2], "be": [1]}', ["to be", "to"], {"first": "to be", "then": "to"}]
)
def test_a_text_in_an_object_keeps_its_words(save, cell):
    assert load_graph(save("a.json", [{"id": 1, "abstract": cell}])).texts == ["to be to"]
    with pytest.raises(TagpipeError, match="holds objects"):
        load_graph(save("a.json", [{"id": 1, "abstract": {"to": 2, "be": 1}}]))


def test_a_text_that_is_a_sample_of_json_stays_as_it_is():
    assert load_graph([{"id": 1, "text": '{"ports": [80, 443, 8080]}'}]).texts == ['{"ports": [80, 443, 8080]}']


def test_sheets_of_one_table_are_joined(tmp_path):
    def book(**sheets):
        with pd.ExcelWriter(tmp_path / "book.xlsx") as writer:
            for title, frame in sheets.items():
                frame.to_excel(writer, sheet_name=title, index=False)
        return load_graph(tmp_path / "book.xlsx")

    labelled, classes = (
        NODES[:2].assign(label=["bird", "fish"]),
        pd.DataFrame({"label": ["bird"], "description": ["b"]}),
    )
    graph = book(Classes=classes, Labelled=labelled, New=NODES[2:].rename(columns=str.title))
    assert (graph.ids, graph.texts, graph.y.tolist()) == (IDS, TEXTS, [0, 1, -1, -1])
    with pytest.raises(TagpipeError, match="sheets Labelled and New, whose columns differ"):
        book(Labelled=labelled, New=NODES[["text"]])


@pytest.mark.parametrize("namespace", ['xmlns="http://www.gexf.net/1.3"', "xmlns='http://gexf.net/1.2'", ""])
def test_gexf_in_any_namespace(save, namespace):
    body = '<graph><nodes><node id="a"/><node id="b"/></nodes><edges><edge source="a" target="b"/></edges></graph>'
    graph = load_graph(save("g.gexf", f'<gexf {namespace} version="1.2">{body}</gexf>'))
    assert (graph.ids, graph.edges.T.tolist()) == (["a", "b"], [[0, 1]])


def test_gml_with_a_repeated_edge(save):
    text = "\n".join(nx.generate_gml(nx.path_graph(3))).removesuffix("]") + "edge [ source 1 target 0 ] ]"
    graph = load_graph(save("g.gml", text))
    assert (graph.edges.T.tolist(), graph.dropped["duplicates"]) == ([[0, 1], [1, 2]], 1)


def test_column_numbers_above_weights_are_a_header(read):
    assert read("id,text\n0,a\n1,b\n2,c\n", "0,1,2\n1,2,0.5\n").edges.T.tolist() == [[1, 2]]


def test_the_users_folder_wins_over_the_catalogue(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "good-cbas").mkdir()
    assert len(load_graph("good-cbas")) == 700
    NODES.to_csv(folder / "papers.csv")
    with pytest.raises(TagpipeError, match=r"no nodes\.csv.*another folder"):
        load_graph("good-cbas")
    NODES.to_csv(folder / "nodes.csv")
    assert load_graph("good-cbas").ids == IDS
