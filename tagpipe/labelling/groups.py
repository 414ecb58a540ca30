"""Proposed classes, which are clusters of the embeddings, and the words that are typical of a group or a class."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from tagpipe.data.graph import TextGraph
from tagpipe.data.labels import spelling_key
from tagpipe.labelling.ensemble.feature_views import FeatureViews
from tagpipe.labelling.schema import Group, GroupText
from tagpipe.runtime.arrays import dense, unit_rows
from tagpipe.runtime.errors import TagpipeError
from tagpipe.runtime.text import excerpt

WORDS = 8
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


def cluster(feature_views: FeatureViews, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each node's cluster, the largest being 0, and its distance from that cluster's centre."""
    from sklearn.cluster import KMeans  # a round without groups does not wait for it

    parts = [dense(feature_views.views["clustered"])]
    if "learned" in feature_views.views:
        parts.append(LEARNED_WEIGHT * feature_views.link_trust**0.5 * dense(feature_views.views["learned"]))
    sample = np.hstack([part[feature_views.pool] for part in parts])
    axes = np.linalg.eigh(sample.T @ sample).eigenvectors[:, -max(MIN_WIDTH, 2 * count) :]
    rows = unit_rows(np.hstack(parts) @ axes)
    distances = KMeans(count, n_init=STARTS, random_state=seed).fit(rows[feature_views.pool]).transform(rows)
    nearest = distances.argmin(axis=1)
    return np.argsort(np.argsort(-np.bincount(nearest, minlength=count), kind="stable"))[nearest], distances.min(axis=1)


def find_groups(
    graph: TextGraph,
    feature_views: FeatureViews,
    words: sp.csr_array | None,
    vocabulary: list[str],
    count: int,
    seed: int,
) -> Groups:
    """`words` are the model's TF-IDF rows. A model without that part gets them here, to describe the groups."""
    members, distances = cluster(feature_views, count, seed)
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


def word_lifts(words: sp.csr_array, chosen: np.ndarray) -> np.ndarray:
    """[classes, words]: a word's mean TF-IDF weight inside a class, less its mean weight outside."""
    inside, sizes = (words.T @ chosen.astype(np.float32)).T, chosen.sum(axis=0)[:, None]
    return inside / np.maximum(sizes, 1) - (words.sum(axis=0) - inside) / np.maximum(len(chosen) - sizes, 1)


def top_words(lifts: np.ndarray, vocabulary: Sequence[str]) -> list[str]:
    return [vocabulary[word] for word in np.argsort(-lifts)[:WORDS] if lifts[word] > 0]
