"""What the ensemble reads of a graph, as a folder of arrays. A refit from it imports neither torch nor scikit-learn."""

import json
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from tagpipe.heads.base import Embeddings
from tagpipe.labelling.ensemble.evidence import Evidence, readout_of
from tagpipe.runtime.scratch import write_npy

INDEX = "index.json"


def save_embeddings(embeddings: Embeddings, folder: Path) -> None:
    """Write the evidence that a fit has left in the embeddings into a folder that exists."""
    files: dict[int, tuple[str, np.ndarray]] = {}  # by identity, so that an array that is shared is written once

    def packed(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return {"array": files.setdefault(id(value), (f"{len(files)}.npy", value))[0]}
        if sp.issparse(value):
            return {"sparse": [*map(packed, (value.data, value.indices, value.indptr)), value.shape]}
        if isinstance(value, Evidence):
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


def load_embeddings(folder: Path) -> Embeddings:
    """Map the arrays. The readout itself is not kept, so the features stand in for it."""

    def unpacked(stored: dict[str, Any]) -> Any:
        ((kind, value),) = stored.items()
        if kind == "array":
            return np.asarray(np.load(folder / Path(value).name, mmap_mode="c"))
        if kind == "sparse":
            return sp.csr_array(tuple(map(unpacked, value[:3])), tuple(value[3]))
        if kind == "evidence":
            return Evidence(**unpacked(value))
        return {key: unpacked(each) for key, each in value.items()} if kind == "dict" else value

    parts = unpacked(json.loads((folder / INDEX).read_text(encoding="utf-8")))
    return Embeddings(lambda _: parts["features"], **parts)
