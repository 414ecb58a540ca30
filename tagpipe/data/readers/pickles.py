"""The `.pt` files that researchers exchange, read without running what is in them."""

import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tagpipe.runtime.errors import TagpipeError, first_line


def _allowed() -> list[Any]:
    """Containers and arrays: building one of these runs none of the file's code."""
    from torch_geometric.data import Data
    from torch_geometric.data.data import DataEdgeAttr, DataTensorAttr
    from torch_geometric.data.storage import GlobalStorage

    builders = {"_reconstruct": np.zeros(1).__reduce__()[0], "scalar": np.float32().__reduce__()[0]}
    # NumPy 1 and 2 pickle the same functions under different module names.
    arrays = [
        (builder, f"numpy.{core}.multiarray.{name}") for name, builder in builders.items() for core in ("core", "_core")
    ]
    dtypes = [type(np.dtype(code)) for code in "?bBhHiIlLqQefdOSU"]
    return [Data, DataEdgeAttr, DataTensorAttr, GlobalStorage, np.ndarray, np.dtype, *arrays, *dtypes]


def load_pt(path: Path, trust_pickle: bool = False) -> Any:
    try:
        with torch.serialization.safe_globals(_allowed()):
            return torch.load(path, map_location="cpu", weights_only=not trust_pickle)
    except Exception as error:  # a damaged pickle can raise anything
        if trust_pickle or not isinstance(error, pickle.UnpicklingError):
            raise TagpipeError(f"{path} is not a sound .pt file ({first_line(error)}). Copy it again.") from error
        named = re.search(r"GLOBAL (\S+)", str(error))
        raise TagpipeError(
            f"{path} holds {named[1] if named else 'something that is not plain data'}, and loading that could run "
            "any code. If you trust whoever made the file, add --trust-pickle."
        ) from error


def fields_of(stored: Any, name: str) -> dict[str, Any]:
    """The fields of a dict, a PyG `Data` of any version, or the `(Data, slices)` pair of an `InMemoryDataset`."""
    if isinstance(stored, tuple | list) and stored:
        slices = stored[1] if isinstance(stored, tuple) and len(stored) > 1 else None
        several = isinstance(slices, Mapping) and len(slices.get("edge_index", ())) > 2
        if several or (isinstance(stored, list) and len(stored) > 1):
            raise TagpipeError(f"{name} holds several graphs. Save the one you want by itself.")
        stored = stored[0]
    fields = stored_fields(stored)
    if fields.get("edge_index") is None:
        raise TagpipeError(f"{name} has no edge_index. It should hold a PyG Data, or a dict with the same fields.")
    return fields


def stored_fields(stored: Any) -> dict[str, Any]:
    """Return the fields of a dict, or of a PyG `Data` of any version."""
    fields = stored if isinstance(stored, Mapping) else getattr(stored, "__dict__", {})
    if "_store" in fields:
        fields = vars(fields["_store"])["_mapping"]
    return {key: value for key, value in fields.items() if value is not None}
