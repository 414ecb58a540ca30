"""Four texts with their labels, from which the tests write other tools' exports."""

import json

import pandas as pd
import pytest

from tagpipe.config.reading import Reading
from tagpipe.data.classes import own_labels
from tagpipe.data.sources import load_graph
from tagpipe.runtime.errors import TagpipeError

IDS = ["3", "1", "4", "2"]  # a tool's row numbers are also ids, but of other nodes
TEXTS = ["Owls hunt at night", "Trout swim upstream", "Wrens sing at dawn", "Eels cross the sea"]
LABELS = [("bird",), ("fish",), ("bird",), ()]
SEVERAL = [("bird", "night"), ("fish",), ("night",), ()]
NODES = pd.DataFrame({"id": IDS, "text": TEXTS})


def numbered(labels):
    return zip(range(1, 5), IDS, TEXTS, map(list, labels), strict=True)


def write_export(folder, name, content):
    if not isinstance(content, str):
        content = {
            "csv": lambda: pd.DataFrame(content).to_csv(index=False),
            "json": lambda: json.dumps(content),
            "jsonl": lambda: "\n".join(map(json.dumps, content)),
        }[name.rpartition(".")[2]]()
    (folder / name).write_text(content, encoding="utf-8")
    return folder / name


def labels_from(path, graph=None, **options):
    label_tables = pytest.importorskip("tagpipe.labelling.label_tables")
    graph = graph or load_graph(NODES, Reading(**options))
    found = {row.node: row.labels for row in label_tables.read_labels(path, graph).rows}
    return [found.get(node, ()) for node in range(len(graph))]


def check_as_data_and_as_labels(path, labels):
    multi_label = labels is SEVERAL
    graph = load_graph(path, Reading(multi_label=multi_label))
    assert (graph.texts, own_labels(graph)) == (TEXTS, labels)
    assert labels_from(path, multi_label=multi_label) == labels_from(path, graph) == labels
    if multi_label:
        with pytest.raises(TagpipeError, match="--multi-label"):
            labels_from(path)


def ris(tag, values):
    lines = ("".join(f"{tag}  - {value}\n" for value in own) for own in values)
    records = enumerate(zip(TEXTS, lines, strict=True), 1)
    return "".join(f"{at}.\nTY  - JOUR\nTI  - {text}\n{own}ID  - {at}\nER  - \n\n" for at, (text, own) in records)
