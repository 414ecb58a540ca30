"""A map of the answers: classes on a circle, and each node at the mean of their places under its probabilities."""

import numpy as np
from scipy.cluster.hierarchy import leaves_list, linkage

from tagpipe.runtime.arrays import unit_rows

MAX_ANCHORS = 20


def class_map(
    probabilities: np.ndarray, embeddings: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The classes that are shown, their places [classes, 2], and the nodes' places [nodes, 2], in the unit disc.

    Those are the classes with the largest `sizes`, and classes that share nodes are next to each other. Within a class,
    nodes spread along the two leading principal components of their embeddings, over an area that grows with the class.
    """
    shown = np.argsort(-sizes, kind="stable")[:MAX_ANCHORS]
    profiles = probabilities[:, shown].T + 1e-6
    shown = shown[leaves_list(linkage(profiles, "average", "cosine", optimal_ordering=True))]
    shares = np.square(probabilities[:, shown]) + 1e-12
    shares /= shares.sum(axis=1, keepdims=True)
    arcs = np.sqrt(shares.mean(axis=0)) + 0.1
    arcs *= 2 * np.pi / arcs.sum()
    angles = np.cumsum(arcs) - arcs / 2
    anchors = np.stack([np.sin(angles), -np.cos(angles)], axis=1)
    radii = np.minimum(0.36 * arcs, 0.4)
    places, nearest = shares @ (anchors * (1 - radii[:, None])), shares.argmax(axis=1)
    for index, radius in enumerate(radii):
        if (members := nearest == index).sum() > 2:
            places[members] += radius * _spread(embeddings[members])
    return shown, anchors, places


def _spread(rows: np.ndarray) -> np.ndarray:
    """The two leading principal components, with the distances from the centre ranked so that they fill a disc."""
    centred = rows - rows.mean(axis=0)
    whitened = unit_rows((centred @ np.linalg.eigh(centred.T @ centred).eigenvectors[:, -2:]).T).T
    angles, distances = np.arctan2(whitened[:, 0], whitened[:, -1]), np.linalg.norm(whitened, axis=1)
    radii = np.sqrt((distances.argsort().argsort() + 0.5) / len(rows))
    return radii[:, None] * np.stack([np.cos(angles), np.sin(angles)], axis=1)
