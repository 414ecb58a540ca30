"""The views of the nodes that the ensemble weighs, and how far it trusts the links. No label is read here."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp
from scipy.special import softmax
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from tagpipe.heads.base import NodeData
from tagpipe.heads.ensemble.link_trust import trust_in_links
from tagpipe.runtime import scratch
from tagpipe.runtime.arrays import Embeddings, Matrix, dense

WIDTH = 128  # principal components that are kept
MOST_IN_POOL = 10_000
MOST_SIMILAR, NODES_PER_SIMILAR = 30, 40
MOST_LANDMARKS, NODES_PER_LANDMARK, LANDMARK_SHARPNESS = 400, 8, 8.0

# Each view's group in reports, and its prior weight where the links are not trusted at all and where they are in full.
PRIORS = {
    "text": ("text", 0.4, 0.15),
    "words": ("words", 0.3, 0.3),
    "smoothed": ("smoothed", 0.01, 0.2),
    "neighbours": ("neighbours", 0.02, 0.05),
    "shared": ("shared", 0.02, 0.1),
    "learned": ("contrastive", 0.002, 0.05),
    "companion": ("contrastive", 0.002, 0.1),
    "companion-smoothed": ("contrastive", 0.002, 0.1),
    "compact": ("clusters", 0.3, 0.3),
    "clustered": ("clusters", 0.3, 0.3),
    "local": ("clusters", 0.05, 0.05),
}


@dataclass(frozen=True, eq=False)
class Evidence:
    views: dict[str, Matrix]  # each [N, width], with rows of length 1 or 0
    link_trust: float  # from 0 to 1
    adjacency: sp.csr_array  # Â
    similar: sp.csr_array  # the mean over each node's most similar nodes in the pool
    pool: np.ndarray  # the nodes that every statistic is taken from, so that new nodes do not sway one another

    @classmethod
    def of(cls, nodes: NodeData, readout: str, link_trust: float | None = None) -> Self:
        x, size = nodes.features, len(nodes)
        trained_on = np.arange(size) if nodes.training_nodes is None else nodes.training_nodes
        pool = trained_on[np.sort(np.random.default_rng(0).permutation(len(trained_on))[:MOST_IN_POOL])]
        links = sp.csr_array((np.ones(2 * nodes.edges.shape[1], np.float32), _both_ways(nodes.edges)), (size, size))
        looped = links + sp.eye_array(size, dtype=np.float32)
        scale = sp.diags_array(looped.sum(axis=1) ** -0.5, dtype=np.float32)
        adjacency, mean = sp.csr_array(scale @ looped @ scale), sp.csr_array(normalize(links, "l1"))

        views: dict[str, Matrix] = {"text": _unit(x)}
        if nodes.words is not None:
            views["words"] = nodes.words
        components = principal_components(x, pool)
        trust = trust_in_links(components, links) if link_trust is None else link_trust
        parts = [(1 - trust) * centred(components[:, : WIDTH // 2], pool)]
        if links.nnz:
            views["smoothed"] = centred(diffuse(adjacency, dense(x)), pool, copy=False)
            views["neighbours"] = normalize(mean @ x, copy=False)
            views["shared"] = sp.csr_array(normalize(looped @ scale))
            views["learned"] = centred(principal_components(nodes.embeddings[readout], pool), pool)
            parts.append((0.6 * trust) ** 0.5 * views["learned"])
        if links.nnz and nodes.companion is not None:
            views["companion"] = centred(principal_components(nodes.companion, pool), pool)
            views["companion-smoothed"] = centred(diffuse(adjacency, views["companion"]), pool)
            parts.append((0.2 * trust + 0.5 * trust * (1 - trust)) ** 0.5 * views["companion"])
            parts.append((0.2 * trust) ** 0.5 * views["companion-smoothed"])
        compact = views["compact"] = centred(principal_components(np.hstack(parts), pool), pool)
        similar = _similarity_graph(compact, pool)
        views["clustered"] = centred(diffuse(similar, compact), pool)
        views["local"] = _landmark_features(compact, pool)
        return cls(views, trust, adjacency, similar, pool)

    @property
    def compact(self) -> np.ndarray:
        """The trusted views in one space, of at most `WIDTH` columns."""
        return dense(self.views["compact"])

    @property
    def prior_weights(self) -> dict[str, float]:
        return {name: float(np.interp(self.link_trust, [0, 1], PRIORS[name][1:])) for name in self.views}


def diffuse(step: sp.csr_array, rows: np.ndarray, restart: float = 0.2) -> np.ndarray:
    """Ten steps of h = (1 − restart) · step · h + restart · rows, a few columns at a time."""
    out, step = scratch.matrix(*rows.shape), step * np.float32(1 - restart)
    for start in range(0, rows.shape[1], 64):
        h = np.ascontiguousarray(rows[:, start : start + 64], np.float32)
        home = np.float32(restart) * h
        for _ in range(10):
            h = step @ h
            h += home
        out[:, start : start + 64] = h
    return out


def centred(rows: np.ndarray, pool: np.ndarray, copy: bool = True) -> np.ndarray:
    """Rows of length 1, whose directions are taken from the pool's mean."""
    rows = normalize(rows, copy=copy)
    rows -= rows[pool].mean(axis=0)
    return normalize(rows, copy=False)


def principal_components(rows: Embeddings | Matrix, pool: np.ndarray) -> np.ndarray:
    """Of the rows scaled to length 1, in order of variance."""
    sample = normalize(dense(rows[pool]))
    mean = sample.mean(axis=0)
    sample -= mean
    if sample.shape[1] <= 1024:
        basis = np.linalg.eigh(sample.T @ sample)[1][:, ::-1][:, :WIDTH].copy()
    else:
        basis = randomized_svd(sample, min(WIDTH, *sample.shape), n_iter=3, random_state=0)[2].T
    nodes = np.arange(rows.shape[0])
    parts = [normalize(rows[nodes[part]]) @ basis - mean @ basis for part in scratch.chunks(*rows.shape)]
    return np.concatenate(parts, dtype=np.float32)


def _unit(x: Matrix) -> Matrix:
    """Scaled features have rows of length 1 already, and are not copied."""
    if isinstance(x, np.ndarray) and np.allclose(np.median(np.linalg.norm(x[:1000], axis=1)), 1, atol=0.01):
        return x
    return normalize(x)


def _both_ways(edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.concatenate(edges), np.concatenate(edges[::-1])


def _similarity_graph(rows: np.ndarray, pool: np.ndarray) -> sp.csr_array:
    size, count, candidates = len(rows), 1 + min(MOST_SIMILAR, len(pool) // NODES_PER_SIMILAR), rows[pool].T
    nearest = [
        np.argpartition(rows[start : start + 256] @ candidates, -count, axis=1)[:, -count:].copy()
        for start in range(0, size, 256)
    ]
    weights = np.full(size * count, 1 / count, np.float32)
    return sp.csr_array((weights, pool[np.concatenate(nearest)].ravel(), count * np.arange(size + 1)), (size, size))


def _landmark_features(rows: np.ndarray, pool: np.ndarray) -> np.ndarray:
    """Soft assignments to the centres of spherical k-means. Their kernel is local, where the others are linear."""
    sample, count = rows[pool], min(MOST_LANDMARKS, 1 + len(pool) // NODES_PER_LANDMARK)
    centres = sample[np.random.default_rng(0).permutation(len(pool))[:count]]
    for _ in range(3):
        members = sp.csr_array(
            (np.ones(len(pool), np.float32), ((sample @ centres.T).argmax(axis=1), np.arange(len(pool)))),
            (count, len(pool)),
        )
        centres = normalize(members @ sample + 1e-3 * centres)
    features = scratch.matrix(len(rows), count)
    for part in scratch.chunks(*features.shape):
        features[part] = normalize(softmax(LANDMARK_SHARPNESS * rows[part] @ centres.T, axis=1))
    return features
