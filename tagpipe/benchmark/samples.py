"""What a report shows of a trained method: some mined pairs, and points for a map."""

import numpy as np
from sklearn.preprocessing import normalize

from tagpipe.benchmark.cells import MinedExample, Samples
from tagpipe.data.graph import TextGraph
from tagpipe.ops.linalg import principal_axes
from tagpipe.runtime.arrays import UNLABELLED, DenseRows

PAIRS = 6
CHARACTERS = 240
POINTS = 800
COMPONENTS = 16


def take_samples(graph: TextGraph, embeddings: DenseRows, mined: np.ndarray) -> Samples:
    """Both are drawn at random, so that they show what is typical and not what is best."""
    random = np.random.default_rng(0)

    def label(node: int) -> str:
        return "" if graph.y[node] == UNLABELLED else graph.classes[graph.y[node]]

    def opening(node: int) -> str:
        text = " ".join(graph.texts[node][: 2 * CHARACTERS].split()) if graph.texts else ""
        return text if len(text) <= CHARACTERS else text[:CHARACTERS] + "…"

    pairs = mined[:, random.choice(mined.shape[1], min(PAIRS, mined.shape[1]), replace=False)].T
    nodes = random.choice(len(graph), min(POINTS, len(graph)), replace=False)
    rows = normalize(embeddings[nodes])
    rows -= rows.mean(axis=0)
    points = rows @ principal_axes(rows, COMPONENTS, approximate=True)
    return Samples(
        mined=[
            MinedExample(ids=(graph.ids[a], graph.ids[b]), texts=(opening(a), opening(b)), labels=(label(a), label(b)))
            for a, b in pairs
        ],
        points=points.astype(float).round(3).tolist(),
        point_labels=[label(node) for node in nodes],
    )
