"""The graph that a pipeline was fitted on, and how new documents join it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.preprocessing import normalize

from tagpipe.data.graph import TextGraph
from tagpipe.runtime import scratch
from tagpipe.runtime.arrays import Matrix, dense
from tagpipe.runtime.errors import log

SAME_NODE = 0.999  # the cosine of two rows that came from one text
MAX_QUERIES = 300
MAX_REFERENCES = 20_000
UNLIKE = 0.75  # the chance that an old node is closer to the old nodes than a new one is


class Joined(NamedTuple):
    """The graph that the method embeds, and where the asked-for nodes and the training nodes are in it."""

    blocks: list[Matrix]  # the features: of all nodes, or of the old ones and of the new
    edges: np.ndarray
    asked: np.ndarray | None = None  # None is all
    training_nodes: np.ndarray | None = None

    @property
    def x(self) -> Matrix:
        return self.blocks[0] if len(self.blocks) == 1 else _stacked(*self.blocks)


@dataclass(frozen=True, eq=False)
class TrainingGraph:
    ids: Sequence[str]
    edges: np.ndarray
    read_features: Callable[[], Matrix]  # as the method got them; a saved run reads them when they are needed
    read_from: Mapping[str, Any] = field(default_factory=dict)
    # Kept only for a head that asks for them:
    words: sp.csr_array | None = None
    excerpts: Sequence[str] | None = None

    @cached_property
    def x(self) -> Matrix:
        return self.read_features()

    @cached_property
    def _place(self) -> dict[str, int]:
        return {node: index for index, node in enumerate(self.ids)}

    def join(self, graph: TextGraph, x: Matrix) -> Joined:
        """A graph that has all of our nodes stands alone. Any other's nodes are added to ours.

        A node is one of ours if it has the same id and the same features.
        """
        old = np.array([self._place.get(node, -1) for node in graph.ids])
        known = np.flatnonzero(old >= 0)
        same = known[_cosines(x, known, self.x, old[known]) > SAME_NODE]
        self._warn_if_unlike(x, np.setdiff1d(np.arange(len(graph)), same))
        if len(known) == len(self.ids) and 2 * len(same) > len(known):  # ids alone may be two tables' row numbers
            return Joined([x], graph.edges, None, known[np.argsort(old[known])])
        asked = np.full(len(graph), -1)
        asked[same] = old[same]
        new = np.flatnonzero(asked < 0)
        asked[new] = len(self.ids) + np.arange(len(new))
        links = graph.outside_links
        ends = np.hstack([self.edges, asked[graph.edges], [asked[links[0]], links[1]]])
        low, high = ends.min(axis=0), ends.max(axis=0)
        size = len(self.ids) + len(new)
        pairs = np.sort((low * size + high)[low != high])
        edges = np.stack(np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], size))  # far quicker than np.unique
        return Joined([self.x, x[new]], edges, asked, np.arange(len(self.ids)))

    def joined_words(self, words: sp.csr_array, asked: np.ndarray | None) -> sp.csr_array:
        """The TF-IDF rows of the graph that `join` made, from those of the graph that it was given."""
        return words if asked is None else sp.vstack([self.words, words[asked >= len(self.ids)]], format="csr")

    def _warn_if_unlike(self, x: Matrix, new: np.ndarray) -> None:
        """By a rank test on each node's cosine to its closest training node."""
        if not len(new):
            return
        random = np.random.default_rng(0)
        references = random.permutation(len(self.ids))[:MAX_REFERENCES]
        rows, own = normalize(self.x[references]), np.arange(min(MAX_QUERIES, len(references)))
        among_old = dense(rows[own] @ rows.T)
        among_old[own, own] = -1
        usual = among_old.max(1)
        closest = dense(normalize(x[random.permutation(new)[:MAX_QUERIES]]) @ rows.T).max(1)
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
