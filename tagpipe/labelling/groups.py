"""Proposed classes: clusters of the embeddings, each with its distinctive words and typical texts."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from tagpipe.data.graph import TextGraph
from tagpipe.data.labels import spelling_key
from tagpipe.labelling.ensemble.evidence import Evidence
from tagpipe.labelling.schema import Group, GroupText
from tagpipe.labelling.words import top_words, word_lifts
from tagpipe.runtime.arrays import dense, unit_rows
from tagpipe.runtime.errors import TagpipeError
from tagpipe.runtime.text import excerpt

LEARNED_WEIGHT = 0.7  # of the contrastive embedding, where the links are trusted in full
MIN_WIDTH = 16
STARTS = 10
TYPICAL = 3
NAME_WORDS = 2


class Groups(NamedTuple):
    summaries: list[Group]  # the largest first
    members: list[int]  # each node's group


def check_group_count(count: int, graph: TextGraph) -> None:
    most = len(np.unique(graph.copies))
    if not (isinstance(count, int | np.integer) and 2 <= count <= most):
        raise TagpipeError(f"The number of groups must be from 2 to {most:,}, the distinct texts, and not {count!r}.")


def cluster(evidence: Evidence, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each node's cluster, the largest being 0, and its distance from that cluster's centre."""
    from sklearn.cluster import KMeans  # a round without groups does not wait for it

    parts = [dense(evidence.views["clustered"])]
    if "learned" in evidence.views:
        parts.append(LEARNED_WEIGHT * evidence.link_trust**0.5 * dense(evidence.views["learned"]))
    sample = np.hstack([part[evidence.pool] for part in parts])
    axes = np.linalg.eigh(sample.T @ sample).eigenvectors[:, -max(MIN_WIDTH, 2 * count) :]
    rows = unit_rows(np.hstack(parts) @ axes)
    distances = KMeans(count, n_init=STARTS, random_state=seed).fit(rows[evidence.pool]).transform(rows)
    nearest = distances.argmin(axis=1)
    return np.argsort(np.argsort(-np.bincount(nearest, minlength=count), kind="stable"))[nearest], distances.min(axis=1)


def find_groups(
    graph: TextGraph, evidence: Evidence, words: sp.csr_array | None, vocabulary: list[str], count: int, seed: int
) -> Groups:
    """`words` are the model's TF-IDF rows. A model without that part gets them here, to describe the groups."""
    members, distances = cluster(evidence, count, seed)
    if words is None and graph.texts:
        from tagpipe.features.tfidf_cache import fit_cached

        tfidf = fit_cached(graph.texts).tfidf
        words, vocabulary = tfidf.weights(graph.texts), tfidf.words
    chosen = members[:, None] == np.arange(members.max() + 1)
    lifts = None if words is None else word_lifts(words, chosen)
    summaries, taken = [], set[str]()
    for number, inside in enumerate(chosen.T):
        own = [] if lifts is None else top_words(lifts[number], vocabulary)
        names = [" ".join(own[:length]) for length in range(NAME_WORDS, len(own) + 1)] + [f"group {number + 1}"]
        name = next(name for name in names if spelling_key(name) not in taken)
        taken.add(spelling_key(name))
        nodes = np.flatnonzero(inside)[np.argsort(distances[inside], kind="stable")]
        nodes = nodes[np.sort(np.unique(graph.copies[nodes], return_index=True)[1])][:TYPICAL]
        typical = [
            GroupText(id=graph.ids[node], text=excerpt(graph.texts[node]) if graph.texts else "") for node in nodes
        ]
        summaries.append(Group(name=name, size=int(inside.sum()), words=own, typical=typical))
    return Groups(summaries, members.tolist())
