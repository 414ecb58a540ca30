"""Computes the ensemble's views from a graph's embeddings. No label is read here."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp
import torch
from scipy.special import softmax
from sklearn.preprocessing import normalize

from tagpipe.labelling.ensemble.feature_views import EnsembleEmbeddings, FeatureViews, restart_for_names
from tagpipe.labelling.ensemble.link_trust import find_look_alikes, trust_in_links
from tagpipe.labelling.ensemble.tuned import LANDMARK_INVERSE_TEMPERATURE, MAX_LANDMARKS, NODES_PER_LANDMARK, WIDTH
from tagpipe.ops.linalg import principal_axes
from tagpipe.ops.ppr import diffuse, diffuse_through_pool
from tagpipe.ops.search import similarity_graph
from tagpipe.runtime import scratch
from tagpipe.runtime.arrays import DenseRows, Matrix, dense

MAX_POOL_NODES = 10_000


def build_views(nodes: EnsembleEmbeddings, readout: str, link_trust: float | None = None) -> FeatureViews:
    x, size = nodes.features, len(nodes)
    trained_on = np.arange(size) if nodes.training_nodes is None else nodes.training_nodes
    pool = trained_on[np.sort(np.random.default_rng(0).permutation(len(trained_on))[:MAX_POOL_NODES])]
    links = sp.csr_array((np.ones(2 * nodes.edges.shape[1], np.float32), _both_ways(nodes.edges)), (size, size))
    looped = links + sp.eye_array(size, dtype=np.float32)
    scale = sp.diags_array(looped.sum(axis=1) ** -0.5, dtype=np.float32)
    adjacency, mean = sp.csr_array(scale @ looped @ scale), sp.csr_array(normalize(links, "l1"))

    views: dict[str, Matrix] = {"text": _unit(x)}
    if nodes.words is not None:
        views["words"] = nodes.words
    components = principal_components(x, pool)
    trust = trust_in_links(components, links) if link_trust is None else link_trust
    parts = [(1 - trust, centred(components[:, : WIDTH // 2], pool))]
    if links.nnz:
        views["smoothed"] = centred(diffuse(adjacency, dense(x)), pool)
        views["neighbours"] = _neighbours_mean(mean, x)
        views["shared"] = sp.csr_array(normalize(looped @ scale))
        views["learned"] = centred(principal_components(nodes[readout], pool), pool)
        parts.append(((0.6 * trust) ** 0.5, views["learned"]))
    if links.nnz and nodes.auxiliary is not None:
        views["auxiliary"] = centred(principal_components(nodes.auxiliary, pool), pool)
        views["auxiliary-smoothed"] = centred(diffuse(adjacency, views["auxiliary"]), pool)
        parts.append(((0.2 * trust + 0.5 * trust * (1 - trust)) ** 0.5, views["auxiliary"]))
        parts.append(((0.2 * trust) ** 0.5, views["auxiliary-smoothed"]))
    shape = size, sum(rows.shape[1] for _, rows in parts)
    joined = scratch.LazyRows(shape, lambda at: np.hstack([weight * rows[at] for weight, rows in parts]))
    compact = views["compact"] = centred(principal_components(joined, pool), pool)
    similar = similarity_graph(torch.from_numpy(compact), torch.from_numpy(compact[pool]))
    views["clustered"] = centred(diffuse_through_pool(similar, pool, compact), pool)
    views["local"] = _landmark_features(compact, pool)
    return FeatureViews(views, trust, links, adjacency, similar, pool, find_look_alikes(views["text"], links))


def through_sentences(feature_views: FeatureViews, sentences: np.ndarray) -> FeatureViews:
    """Return the views for class names under a sentence encoder, which also judges links and likeness."""
    components = principal_components(sentences, feature_views.pool)
    trust = trust_in_links(components, feature_views.links)
    rows = centred(diffuse(feature_views.adjacency, components, restart=restart_for_names(trust)), feature_views.pool)
    similar = similarity_graph(torch.from_numpy(rows), torch.from_numpy(rows[feature_views.pool]))
    return replace(feature_views, views={"text": sentences}, link_trust=trust, similar=similar)


def centred(rows: np.ndarray, pool: np.ndarray) -> np.ndarray:
    """Change the rows in place to length 1, with their directions taken from the pool's mean."""
    mean = normalize(rows[pool]).mean(axis=0)
    for part in scratch.chunks(*rows.shape):
        rows[part] = normalize(normalize(rows[part]) - mean, copy=False)
    return rows


def principal_components(rows: DenseRows | Matrix, pool: np.ndarray) -> np.ndarray:
    """Of the rows scaled to length 1, in order of variance."""
    sample = normalize(dense(rows[pool]))
    mean = sample.mean(axis=0)
    sample -= mean
    basis = principal_axes(sample, WIDTH)
    nodes, components = np.arange(rows.shape[0]), scratch.matrix(rows.shape[0], basis.shape[1])
    for part in scratch.chunks(*rows.shape):
        components[part] = normalize(rows[nodes[part]]) @ basis - mean @ basis
    return components


def _neighbours_mean(mean: sp.csr_array, x: Matrix) -> Matrix:
    if not isinstance(x, np.ndarray):
        return normalize(mean @ x, copy=False)
    rows = scratch.matrix(*x.shape)
    for part in scratch.chunks(*x.shape):
        rows[part] = normalize(mean[part] @ x, copy=False)
    return rows


def _unit(x: Matrix) -> Matrix:
    """Scaled features have rows of length 1 already, and are not copied."""
    if isinstance(x, np.ndarray) and np.allclose(np.median(np.linalg.norm(x[:1000], axis=1)), 1, atol=0.01):
        return x
    return normalize(x)


def _both_ways(edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.concatenate(edges), np.concatenate(edges[::-1])


def _landmark_features(rows: np.ndarray, pool: np.ndarray) -> np.ndarray:
    """Soft assignments to the centres of spherical k-means. Their kernel is local, where the others are linear."""
    sample, count = rows[pool], min(MAX_LANDMARKS, 1 + len(pool) // NODES_PER_LANDMARK)
    centres = sample[np.random.default_rng(0).permutation(len(pool))[:count]]
    for _ in range(3):
        members = sp.csr_array(
            (np.ones(len(pool), np.float32), ((sample @ centres.T).argmax(axis=1), np.arange(len(pool)))),
            (count, len(pool)),
        )
        centres = normalize(members @ sample + 1e-3 * centres)
    features = scratch.matrix(len(rows), count)
    for part in scratch.chunks(*features.shape):
        features[part] = normalize(softmax(LANDMARK_INVERSE_TEMPERATURE * rows[part] @ centres.T, axis=1))
    return features
