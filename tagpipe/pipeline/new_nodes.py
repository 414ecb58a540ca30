"""How a fitted pipeline embeds another graph: by itself, or with its new nodes beside the training graph's."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import scipy.sparse as sp
from sklearn.preprocessing import normalize

from tagpipe.data.graph import TextGraph
from tagpipe.graph.few_nodes import FewNodes
from tagpipe.heads.base import Embeddings
from tagpipe.ops.search import closest_rows
from tagpipe.runtime import scratch
from tagpipe.runtime.arrays import Matrix, dense
from tagpipe.runtime.errors import log

if TYPE_CHECKING:
    from tagpipe.pipeline.estimator import Pipeline

SAME_NODE = 0.999  # the cosine of two rows that came from one text
MAX_FEW_NODES = 64  # that are embedded by themselves
NODES_PER_FEW = 500  # training nodes for each of those, so that they cannot move the graph's mean embedding
MAX_QUERIES = 300
MAX_REFERENCES = 20_000
UNLIKE = 0.75  # the chance that an old node is closer to the old nodes than a new one is


def embed_beside(pipeline: "Pipeline", graph: TextGraph, x: Matrix) -> Embeddings:
    """Embed a graph whose scaled rows are `x`. One that has all the training nodes stands alone.

    Any other's nodes are added to the training graph. A node is an old one if it has the same id and features.
    """
    training, embedder, readout = pipeline.graph_, pipeline.embedder_, pipeline.readout_
    tfidf, words = pipeline.featurizer_.tfidf, None
    if pipeline.words_ is not None and tfidf and graph.texts:
        words = tfidf.weights(graph.texts)
    sentences = pipeline.sentences_.encode(graph, pipeline.device) if pipeline.sentences_ else None

    def embedded(
        rows: Matrix, edges: np.ndarray, words: sp.csr_array | None, sentences: np.ndarray | None
    ) -> Embeddings:
        embeddings = embedder.transform(embedder.inputs_for(rows, edges), edges, [readout], words)
        return replace(embeddings, sentences=sentences)

    if training.x is None:
        return embedded(x, graph.edges, words, sentences)
    old = np.array([training.positions.get(node, -1) for node in graph.ids])
    known = np.flatnonzero(old >= 0)
    same = known[_cosines(x, known, training.x, old[known]) > SAME_NODE]
    new = np.setdiff1d(np.arange(len(graph)), same)
    if len(new):
        _warn_if_unlike(training.x, x, new)
    if len(known) == len(training) and 2 * len(same) > len(known):  # ids alone may be two tables' row numbers
        return replace(embedded(x, graph.edges, words, sentences), training_nodes=known[np.argsort(old[known])])

    queries = old.copy()
    queries[new] = len(training) + np.arange(len(new))
    edges = _joined_edges(training, graph, queries)
    is_few = len(graph) <= min(MAX_FEW_NODES, len(training) // NODES_PER_FEW)
    if is_few and (pipeline.head_ is None or pipeline.head_.reads_own_row):
        few = FewNodes.of(queries, [training.x, x[new]], edges)
        if (rows := embedder.transform_few(few, readout, pipeline.learned_mean_)) is not None:
            return Embeddings.of(rows, graph.edges, readout)
    if words is not None:
        words = sp.vstack([pipeline.words_, words[new]], format="csr")
    if pipeline.sentences_ and sentences is not None:
        sentences = np.vstack([pipeline.sentences_.rows, sentences[new]])
    embeddings = embedded(_stacked(training.x, x[new]), edges, words, sentences)
    return replace(embeddings, training_nodes=np.arange(len(training)), queries=queries)


def _joined_edges(training: TextGraph, graph: TextGraph, places: np.ndarray) -> np.ndarray:
    """Return each edge of the two graphs once. `places` are where the nodes of `graph` are in the joined one."""
    links, size = graph.outside_links, len(training) + len(graph)
    ends = np.hstack([training.edges, places[graph.edges], [places[links[0]], links[1]]])
    low, high = ends.min(axis=0), ends.max(axis=0)
    pairs = np.sort((low * size + high)[low != high])
    return np.stack(np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], size))  # far quicker than np.unique


def _warn_if_unlike(training: Matrix, x: Matrix, new: np.ndarray) -> None:
    """Warn by a rank test on each node's cosine to its closest training node."""
    random = np.random.default_rng(0)
    rows = training[random.permutation(training.shape[0])[:MAX_REFERENCES]]
    usual = closest_rows(rows[:MAX_QUERIES], rows, 2)[0][:, -1]  # a row's closest is itself
    closest = closest_rows(x[random.permutation(new)[:MAX_QUERIES]], rows, 1)[0][:, 0]
    share = (usual[:, None] > closest + 1e-6).mean()
    if share > max(UNLIKE, 0.5 + 3 * np.sqrt((len(usual) + len(closest) + 1) / (12 * len(usual) * len(closest)))):
        log.warning(
            "The new nodes are unlike those that the run was trained on: the median cosine to the closest of "
            "those is %.2f, where theirs is %.2f. Expect worse labels than the confidences say, and check that "
            "the text column is the right one.",
            np.median(closest),
            np.median(usual),
        )


def _cosines(left: Matrix, at_left: np.ndarray, right: Matrix, at_right: np.ndarray) -> np.ndarray:
    """Two rows of zeros count as equal."""
    cosines = np.zeros(len(at_left))
    for part in scratch.chunks(len(at_left), left.shape[1]) if len(at_left) else ():
        gaps = normalize(dense(left[at_left[part]])) - normalize(dense(right[at_right[part]]))
        cosines[part] = 1 - np.square(gaps).sum(1) / 2
    return cosines


def _stacked(old: Matrix, new: Matrix) -> Matrix:
    if sp.issparse(old):
        return sp.vstack([old, sp.csr_array(new)], format="csr")
    x = scratch.matrix(old.shape[0] + new.shape[0], old.shape[1])
    for rows in scratch.chunks(*old.shape):
        x[rows] = old[rows]
    x[old.shape[0] :] = dense(new)
    return x
