"""A saved pipeline's head and classes. They have a file of their own, so that a refit replaces them in one step."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from tagpipe.data.graph import TextGraph
from tagpipe.heads.base import Head
from tagpipe.runtime.files import digest, write_atomically

HEAD = "head.safetensors"


def write_head(head: Head | None, graph: TextGraph, folder: Path) -> None:
    state, arrays = head.state() if head else (None, {})
    arrays = {f"head.{key}": np.asarray(each, order="C") for key, each in arrays.items()}
    descriptions = graph.class_table if isinstance(graph.class_table, dict) else None
    description = {"head": state, "classes": list(graph.classes), "descriptions": descriptions}
    metadata = {"description": json.dumps(description), "checksum": _checksum(description, arrays)}
    write_atomically(folder / HEAD, safetensors.numpy.save(arrays, metadata))


def read_head(folder: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the head's part of the pipeline's description and of its arrays. A damaged file is a `ValueError`."""
    try:
        with safetensors.safe_open(folder / HEAD, "numpy") as file:
            metadata, arrays = file.metadata(), {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    except (OSError, safetensors.SafetensorError) as error:
        raise ValueError(f"{HEAD} is missing or cannot be read") from error
    description = json.loads(metadata["description"])
    if _checksum(description, arrays) != metadata["checksum"]:
        raise ValueError(f"the checksum of {HEAD} is not the recorded one")
    return description, arrays


def _checksum(description: dict[str, Any], arrays: dict[str, np.ndarray]) -> str:
    return digest([description, {key: digest(each.tobytes()) for key, each in arrays.items()}])
