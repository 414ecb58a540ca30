"""Graphs on which the ensemble's assumptions fail, made from the real ones."""

from dataclasses import replace

import numpy as np
from protocol import Task, read, task_of

from tagpipe.runtime.arrays import unit_rows

WEB_SIZES = (100, 40, 35, 20, 10)
NONSENSE = "anchor biscuit candle daisy ember fiddle glacier hammock ivory jam kettle lemon meadow nutmeg otter plum"


def _with_edges(graph, ends):
    ends = np.sort(ends, axis=0)
    return replace(graph, edges=np.unique(ends[:, ends[0] != ends[1]], axis=1))


def rewired(name, share):
    """That share of the edges joins other nodes, by one permutation of all nodes."""
    (graph, scored), random = read(name), np.random.default_rng(1)
    moved = random.random(graph.edges.shape[1]) < share
    return Task(_with_edges(graph, np.where(moved, random.permutation(len(graph))[graph.edges], graph.edges)), scored)


def _misleading_ends(x, y):
    """Each node with its two most similar texts of another class."""
    cosines = np.where((y[:, None] == y) | (y < 0), -2, unit_rows(x) @ unit_rows(x).T)
    return np.array([np.repeat(np.arange(len(y)), 2), np.argpartition(-cosines, 2, axis=1)[:, :2].ravel()])


def planted(name, keeps_edges, seed=None):
    """Links between similar texts of different classes. With a seed, the graph is a sample of 205 nodes."""
    (graph, scored), nodes = read(name), slice(None)
    if seed is not None:
        random = np.random.default_rng(seed)
        nodes, graph = _sampled(graph, WEB_SIZES, random.permutation(len(graph.classes)), random)
    ends = _misleading_ends(task_of(name).x[nodes], graph.y)
    return Task(_with_edges(graph, np.hstack([graph.edges, ends]) if keeps_edges else ends), scored[nodes])


def _sampled(graph, sizes, classes, random):
    members = [random.permutation(np.flatnonzero(graph.y == code)) for code in classes]
    nodes = np.sort(np.concatenate([own[:size] for own, size in zip(members, sizes, strict=False)]))
    present, y = np.unique(graph.y[nodes], return_inverse=True)
    names = [graph.classes[code] for code in present]
    return nodes, replace(graph.only(nodes), y=y, classes=names)


def unequal(name):
    """The largest class is kept nearly whole, and the smallest has 16 nodes."""
    graph, scored = read(name)
    order = np.argsort(-np.bincount(graph.y))
    nodes, sample = _sampled(graph, [800, 150, 60, 40, 25, 20, 16], order, np.random.default_rng(1))
    return Task(sample, scored[nodes])


def web(name, seed):
    """205 nodes and 300 edges, as in WebKB: hubs, and links between classes, though mostly between similar texts."""
    (graph, scored), random = read(name), np.random.default_rng(seed)
    nodes, sample = _sampled(graph, WEB_SIZES, random.permutation(len(graph.classes)), random)
    x, hubs, affinity = task_of(name).x[nodes], random.pareto(1.3, len(nodes)) + 0.3, random.gamma(0.7, size=(5, 5))
    affinity = affinity + affinity.T
    np.fill_diagonal(affinity, 0.12 * affinity.mean())
    odds = np.triu(np.outer(hubs, hubs) * affinity[sample.y][:, sample.y] * np.exp(12 * np.minimum(x @ x.T, 0.3)), 1)
    ends = np.unravel_index(random.choice(odds.size, 300, False, odds.ravel() / odds.sum()), odds.shape)
    return Task(_with_edges(sample, np.array(ends)), scored[nodes])
