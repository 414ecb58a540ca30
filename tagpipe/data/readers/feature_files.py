"""Features that were made elsewhere. They are joined by id, since equal row counts prove nothing."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from tagpipe.config.reading import Reading
from tagpipe.data.build import index_ids
from tagpipe.data.graph import TextGraph
from tagpipe.data.readers.formats import open_table
from tagpipe.data.readers.rows import as_name
from tagpipe.data.readers.tables import ID_NAMES, LABEL_NAMES
from tagpipe.runtime.arrays import Embeddings, Matrix, dense
from tagpipe.runtime.errors import TagpipeError, first_line, log
from tagpipe.runtime.files import new_file, read_document, write_atomically
from tagpipe.runtime.scratch import write_npy

SPARSE_BELOW = 0.1  # the share of entries that are not zero


def compact(x: Any, what: str) -> Matrix:
    """Finite float32 features, sparse if most are zero, as a bag of words is."""
    try:
        x = sp.csr_array(x, dtype=np.float32) if sp.issparse(x) else np.asarray(x, np.float32)
    except (ValueError, TypeError) as error:
        raise TagpipeError(f"{what} must be numbers, the same count for each node: {first_line(error)}.") from error
    if x.ndim != 2 or 0 in x.shape or not np.isfinite(x.data if sp.issparse(x) else x).all():
        raise TagpipeError(f"{what} must be a matrix of finite numbers with one row a node. Its shape is {x.shape}.")
    filled = x.count_nonzero() if sp.issparse(x) else np.count_nonzero(x)
    return sp.csr_array(x) if filled < SPARSE_BELOW * x.shape[0] * x.shape[1] else dense(x)


def ids_beside(path: Path) -> Path:
    return path.with_suffix(".ids.json")


def write_features(path: Path, ids: Sequence[str], x: Embeddings) -> None:
    with new_file(path) as file:
        write_npy(file, x)
    write_atomically(ids_beside(path), json.dumps({"format": 1, "ids": list(ids)}))


def with_features(graph: TextGraph, path: Path, reading: Reading) -> TextGraph:
    if not path.is_file():
        raise TagpipeError(f"There is no feature file {path}. Check --features.")
    arrays = path.suffix.lower() in (".npy", ".npz", ".pt", ".emb")
    stored_ids, values = _read_arrays(path, reading) if arrays else _read_table(path, reading)
    ids, x = [as_name(node) for node in stored_ids], compact(values, str(path))
    if len(ids) != x.shape[0]:
        raise TagpipeError(f"{path} has {x.shape[0]} rows for {len(ids)} ids. Save both again.")
    position = index_ids(ids, lambda index: f"{path}, row {index + 1}")
    if absent := [node for node in graph.ids if node not in position]:
        raise TagpipeError(
            f"{path} has no row for {len(absent):,} node(s), such as {absent[0]!r}. Was it made from another copy "
            "of the graph? Its ids must be those of the node table."
        )
    if all(node == str(index) for index, node in enumerate(graph.ids)):
        log.warning(
            "The ids are row numbers, which differ between copies of a graph. Be sure %s is from this one.", path
        )
    return replace(graph, x=x[[position[node] for node in graph.ids]])


def _read_arrays(path: Path, reading: Reading) -> tuple[Sequence[Any], Any]:
    if path.suffix.lower() in (".pt", ".emb"):
        from tagpipe.data.readers.pickles import load_pt

        stored = load_pt(path, reading.trust_pickle)
    else:
        try:
            stored = np.load(path, allow_pickle=reading.trust_pickle)
            stored = stored if isinstance(stored, np.ndarray) else dict(stored)
        except Exception as error:  # a damaged archive can raise anything
            raise TagpipeError(
                f"Cannot read {path} ({first_line(error)}). Save ids as str, and x as numbers."
            ) from error
    fields = stored if isinstance(stored, dict) else {"x": stored}
    if "ids" not in fields and ids_beside(path).is_file():
        fields |= read_document(ids_beside(path))
    if not {"ids", "x"} <= fields.keys():
        raise TagpipeError(
            f"{path} does not say which node each row belongs to, and an equal number of rows proves nothing. Save "
            f'it with numpy.savez(file, ids=ids, x=x), or write {{"ids": [...]}} to {ids_beside(path)}.'
        )
    ids, x = fields["ids"], fields["x"]
    return ids.tolist() if hasattr(ids, "tolist") else ids, x.detach().float() if hasattr(x, "detach") else x


def _read_table(path: Path, reading: Reading) -> tuple[Sequence[Any], Any]:
    """An id column, then a column for each number or one column of lists."""
    table = open_table(path, [*ID_NAMES, reading.id_column or "id"], reading.encoding)
    id_at = table.column(None, [reading.id_column or "id", *ID_NAMES])
    if id_at is None:
        raise TagpipeError(f"{path} has no id column, so its rows cannot be matched to nodes. Add one called id.")
    label_at = table.column(None, [reading.label_column or "label", *LABEL_NAMES[:2]])
    numeric = [index for index, name in enumerate(table.header) if name and index not in (id_at, label_at)]
    ids, vectors = [], []
    for number, row in table.rows:
        try:
            cells = [json.loads(cell) if str(cell)[:1] == "[" and isinstance(cell, str) else cell for cell in row]
            vectors.append(np.hstack([np.asarray(cells[index], np.float32) for index in numeric]))
        except (ValueError, TypeError) as error:
            raise TagpipeError(
                f"{table.place(number)}: every column but the id must hold numbers ({error})."
            ) from error
        ids.append(row[id_at])
    return ids, vectors
