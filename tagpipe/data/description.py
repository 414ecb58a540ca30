"""The statistics of a graph that `inspect` shows."""

from typing import Any

import numpy as np

from tagpipe.data.graph import TextGraph
from tagpipe.runtime.arrays import UNLABELLED


def summarise(graph: TextGraph) -> dict[str, Any]:
    if (sets := graph.label_sets) is None:
        labelled = graph.y != UNLABELLED
        sizes = np.bincount(graph.y[labelled], minlength=len(graph.classes))
    else:
        labelled, sizes = sets.sum(axis=1) > 0, sets.sum(axis=0)
    one, other = graph.edges[:, labelled[graph.edges].all(axis=0)]
    agree = graph.y[one] == graph.y[other] if sets is None else sets[one].multiply(sets[other]).sum(axis=1) > 0
    texts = [text for text in graph.texts or () if text.strip()]
    return {
        "name": graph.name,
        "nodes": len(graph),
        "edges": graph.edges.shape[1],
        "classes": len(graph.classes),
        "isolated": int((graph.degree == 0).sum()),
        "unlabelled": int((~labelled).sum()),
        "empty_texts": len(graph) - len(texts),
        # Among edges between labelled nodes, the share whose ends have a class in common.
        "homophily": float(agree.mean()) if agree.size else None,
        "duplicate_texts": len(texts) - len(set(texts)),
        "median_words": float(np.median([len(text.split()) for text in texts])) if texts else None,
        "given_features": None if graph.x is None else graph.x.shape[1],
        "columns": list(graph.columns),
        "class_sizes": dict(zip(graph.classes, sizes.tolist(), strict=True)),
        "dropped_edges": dict(graph.dropped),
        "fingerprint": graph.fingerprint,
        "warnings": list(graph.warnings),
    }
