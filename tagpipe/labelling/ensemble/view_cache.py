"""Keeps a graph's views, in memory and in a folder. A refit from the folder imports neither torch nor scikit-learn."""

import json
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from tagpipe.labelling.ensemble.feature_views import EnsembleEmbeddings, FeatureViews, readout_of
from tagpipe.runtime.scratch import write_npy

INDEX = "index.json"


def views_of(embeddings: EnsembleEmbeddings, readout: str, link_trust: float | None = None) -> FeatureViews:
    """Return the graph's views, which are computed on the first call."""
    if (key := f"evidence of {readout}") not in embeddings.derived:
        from tagpipe.labelling.ensemble.build_views import build_views  # which imports torch

        embeddings.derived[key] = build_views(embeddings, readout, link_trust)
    return embeddings.derived[key]


def views_without_links(embeddings: EnsembleEmbeddings, feature_views: FeatureViews) -> FeatureViews:
    """Return the views as they would be if the graph had no edges."""
    if (key := "evidence without links") not in embeddings.derived:
        from tagpipe.labelling.ensemble.build_views import build_views

        unlinked = replace(embeddings, features=feature_views.views["text"], edges=embeddings.edges[:, :0])
        embeddings.derived[key] = build_views(unlinked, embeddings.readouts[0])
    return embeddings.derived[key]


def views_for_names(embeddings: EnsembleEmbeddings, feature_views: FeatureViews) -> FeatureViews:
    """Return the views that the class names are scored on, which are a sentence encoder's if there is one."""
    if embeddings.sentences is None:
        return feature_views
    if (key := f"evidence of sentences, with {feature_views.links.nnz} links") not in embeddings.derived:
        from tagpipe.labelling.ensemble.build_views import through_sentences

        embeddings.derived[key] = through_sentences(feature_views, embeddings.sentences)
    return embeddings.derived[key]


def save_embeddings(embeddings: EnsembleEmbeddings, folder: Path) -> None:
    """Write the views that a fit has left in the embeddings into a folder that exists."""
    files: dict[int, tuple[str, np.ndarray]] = {}  # by identity, so that an array that is shared is written once

    def packed(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return {"array": files.setdefault(id(value), (f"{len(files)}.npy", value))[0]}
        if sp.issparse(value):
            return {"sparse": [*map(packed, (value.data, value.indices, value.indptr)), value.shape]}
        if isinstance(value, FeatureViews):
            return {"evidence": packed({field.name: getattr(value, field.name) for field in fields(value)})}
        if isinstance(value, dict):
            return {"dict": {key: packed(each) for key, each in value.items()}}
        return {"value": value}

    kept = {name: getattr(embeddings, name) for name in ("features", "edges", "words", "sentences", "unscaling")}
    index = packed(kept | {"readouts": [readout_of(embeddings)], "derived": embeddings.derived})
    for name, array in files.values():
        with (folder / name).open("wb") as file:
            if array.ndim == 2 and array.dtype == np.float32:
                write_npy(file, array)
            else:
                np.save(file, array)
    (folder / INDEX).write_text(json.dumps(index), encoding="utf-8")


def load_embeddings(folder: Path) -> EnsembleEmbeddings:
    """Map the arrays. The readout itself is not kept, so the features stand in for it."""

    def unpacked(stored: dict[str, Any]) -> Any:
        ((kind, value),) = stored.items()
        if kind == "array":
            return np.asarray(np.load(folder / Path(value).name, mmap_mode="c"))
        if kind == "sparse":
            return sp.csr_array(tuple(map(unpacked, value[:3])), tuple(value[3]))
        if kind == "evidence":  # the stored name of `FeatureViews`
            return FeatureViews(**unpacked(value))
        return {key: unpacked(each) for key, each in value.items()} if kind == "dict" else value

    parts = unpacked(json.loads((folder / INDEX).read_text(encoding="utf-8")))
    return EnsembleEmbeddings(lambda _: parts["features"], **parts)
