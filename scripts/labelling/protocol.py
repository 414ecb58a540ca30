"""The graphs, the label sets and the scoring of the labelling measurements."""

import os
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np
from tagpipe.pipeline.encoded import EncodedGraph
from tagpipe.pipeline.extras import extras_for
from tagpipe.pipeline.fitting import forward, snapshots_of

import tagpipe
from tagpipe.data.label_tables import with_labels
from tagpipe.heads.base import Embeddings, Labels
from tagpipe.heads.ensemble import Ensemble
from tagpipe.heads.ensemble.evidence import Evidence
from tagpipe.heads.probe import Probe

GRAPHS = ("cora", "citeseer", "debian", "buildroot", "wikispeedia", "vispub")
# Ideas are tried on one half of each graph's labelled nodes. The other half is scored once they are frozen.
DEVELOPING = os.environ.get("HALF") == "development"


def folder_of(name):
    return Path(os.environ["TAGPIPE_DATA"]) / "tables" / name


@cache
def read(name):
    """The graph, and which of its nodes are scored."""
    graph = with_labels(tagpipe.load(folder_of(name)))[0]
    shuffled = np.random.default_rng(2024).permutation(np.flatnonzero(graph.y >= 0))
    return graph, np.isin(np.arange(len(graph)), np.split(shuffled, [len(shuffled) // 2])[DEVELOPING])


class Task:
    """One graph with one pre-training, which all of its label sets share."""

    def __init__(self, graph, scored):
        self.graph, self.y, self.scored = graph, graph.y, scored
        self.encoded, _, self.settings, _ = tagpipe.Pipeline(head="ensemble")._prepare(graph)
        self.inputs, (_, self.x) = self.encoded.inputs(self.settings), self.encoded.scaled(self.settings.scaling)

    @cached_property
    def nodes(self):
        (snapshot,) = snapshots_of(self.encoded, self.settings, None, 0)
        nodes = forward(snapshot.method, self.inputs, self.x, self.graph.edges, ["learned"])
        return extras_for(self.encoded, self.settings, 0).added_to(nodes, self.inputs)

    @cached_property
    def evidence(self):
        return Evidence.of(self.nodes, "learned")

    def renamed(self, names):
        """The nodes, with other names for the classes."""
        graph = replace(self.graph, classes=names, class_table=None)
        encoded = EncodedGraph(graph, self.encoded.features, self.encoded.device)
        extras = extras_for(encoded, self.settings.updated(ensemble_companion=None), 0)
        return replace(self.nodes, class_names=extras.class_names)

    def draw(self, budget, seed):
        """`budget` is a number a class, such as `5`; a share, such as `10%`; or a count, such as `n=200`."""
        order = np.random.default_rng(seed).permutation(np.flatnonzero(self.y >= 0))
        if budget.endswith("%"):
            return np.sort(order[: round(len(order) * float(budget[:-1]) / 100)])
        if budget.startswith("n="):
            return np.sort(order[: int(budget[2:])])
        members = [order[self.y[order] == code] for code in range(len(self.graph.classes))]
        return np.sort(np.concatenate([own[: min(int(budget), len(own) // 2)] for own in members]))

    def validation(self, train):
        """Further labels for the baselines to choose on: a tenth of the labelled nodes, none of which is scored."""
        free = np.setdiff1d(np.flatnonzero((self.y >= 0) & ~self.scored), train)
        return np.random.default_rng(0).permutation(free)[: np.count_nonzero(self.y >= 0) // 10]

    def test(self, train):
        return np.setdiff1d(np.flatnonzero(self.scored), train)

    def accuracy(self, predicted, train):
        return float((predicted == self.y)[self.test(train)].mean())

    def ensemble(self, train, nodes=None, evidence=None, y=None, sets=None, suggested=(), **settings):
        labels = Labels.of_split(self.y if y is None else y, train, train[:0], False)
        labels = replace(labels, sets=sets, suggested=np.array(suggested, int))
        head = Ensemble(self.settings.updated(**settings) if settings else self.settings)
        return head.fit(nodes or self.nodes, labels, evidence or self.evidence)

    def ensemble_accuracy(self, train, nodes=None, **options):
        head = self.ensemble(train, nodes, **options)
        return self.accuracy(head.classes[head.predict_proba(nodes or self.nodes).argmax(1)], train)

    def probe(self, control, budget, train):
        """The probabilities of `raw` or `ppr` as `compare` fits them: only random labels come with validation."""
        rows = self.x if control == "raw" else self.inputs.smoothed.numpy()
        nodes = Embeddings({"learned": rows}, self.x, self.graph.edges)
        labels = Labels.of_split(self.y, train, self.validation(train), not budget.isdigit())
        head = Probe(Probe.Settings()).fit(nodes, labels)
        head.finish(nodes, labels)
        probabilities = np.zeros((len(self.y), len(self.graph.classes)), np.float32)
        probabilities[:, head.classes] = head.predict_proba(nodes)
        return probabilities

    def controls(self, budget, train):
        return {name: self.accuracy(self.probe(name, budget, train).argmax(1), train) for name in ("raw", "ppr")}


@cache
def task_of(name):
    return Task(*read(name))
