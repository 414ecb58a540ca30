"""A graph whose labels are hidden, and what a user does to a project's files."""

import csv
from dataclasses import replace

import numpy as np

from tests.helpers import topic_graph

GRAPH = topic_graph(300, on_topic=0.35)
TRUTH = {node: GRAPH.classes[code] for node, code in zip(GRAPH.ids, GRAPH.y, strict=True)}
BARE = replace(GRAPH, y=np.full(300, -1), classes=[])
UNLINKED = replace(BARE, edges=BARE.edges[:, :0])  # which needs no pre-training


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write(path, table):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(table)
    return path


def fill_in(path, say=TRUTH.get, to=None):
    """Type into a file's label column. Where `say` gives None, the cell stays as it is. Return the ids that changed."""
    before = rows(path)
    after = [row if (said := say(row["id"])) is None else row | {"label": said} for row in before]
    write(to or path, [list(before[0]), *(row.values() for row in after)])
    return [row["id"] for row, earlier in zip(after, before, strict=True) if row != earlier]
