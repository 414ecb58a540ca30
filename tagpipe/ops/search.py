"""Each query's most similar rows: exactly, or through an inverted-file index whose recall is measured."""

import sys
from math import inf, isqrt
from types import ModuleType
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from sklearn.preprocessing import normalize
from torch import Tensor

from tagpipe.ops.tiles import strips
from tagpipe.runtime import scratch
from tagpipe.runtime.arrays import DenseRows, Matrix, dense
from tagpipe.runtime.errors import TagpipeError, log, require_extra

EXACT_UP_TO = 50_000  # rows
WANTED_RECALL = 0.9
MAX_SCANNED = 40_000  # rows for one query, so that time stays linear in the queries
SAMPLED_QUERIES = 256
ROWS_PER_CENTROID = 40  # that k-means is shown
MAX_NEIGHBOURS = 30
ROWS_PER_NEIGHBOUR = 40


def load_faiss() -> ModuleType:
    """Import faiss, or raise an error that says why there can be no index here."""
    if sys.platform == "darwin":  # each brings an OpenMP runtime, and loading both can abort the process
        raise TagpipeError("The approximate index needs faiss, which clashes with torch on macOS. Use exact search.")
    return require_extra("faiss", "faiss", "The approximate index")


def chooses_index(rows: int) -> bool:
    """Whether a search among so many rows is approximate by default. Where it cannot be, a warning says so."""
    if rows <= EXACT_UP_TO:
        return False
    try:
        load_faiss()
    except TagpipeError as error:
        log.warning("Similar nodes are searched for exactly, in time that is quadratic in the nodes. %s", error)
        return False
    return True


def top_k(strip: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`strip.topk(count)` in no order. Maxima are far cheaper, so groups of columns compete first."""
    size = isqrt(strip.shape[1] // count)
    if size < 4:
        return strip.topk(count, sorted=False)
    groups = strip.shape[1] // size
    best = strip[:, : size * groups].unflatten(1, (size, groups)).amax(1).topk(count, sorted=False).indices
    places = torch.arange(strip.shape[1], device=strip.device)
    members = (best[:, None] + places[: size * groups : groups, None]).flatten(1)
    columns = torch.cat([members, places[size * groups :].expand(len(strip), -1)], dim=1)
    values, chosen = strip.gather(1, columns).topk(count, sorted=False)
    return values, columns.gather(1, chosen)


class Search:
    def __init__(self, rows: Tensor, count: int, approximate: bool = False) -> None:
        """`rows` have length 1. An index probes more and more of its lists, until a sample's recall is as wanted."""
        self._rows = rows
        self._count = count
        self._index: Any = None
        self.recall: float | None = None
        if not approximate:
            return
        faiss = load_faiss()
        random = np.random.default_rng(0)
        points = rows.cpu().numpy()
        queries = rows[random.permutation(len(rows))[:SAMPLED_QUERIES]]
        least = self.nearest(queries)[0].amin(1, keepdim=True) - 1e-6  # a tie is as good as the row it ties with
        lists = max(1, min(2 * isqrt(len(rows)), len(rows) // ROWS_PER_CENTROID))
        width = rows.shape[1]
        most_probes = min(lists, MAX_SCANNED * lists // len(rows))
        # A scan waits on memory, so the index keeps one byte a column. What it finds is measured again exactly.
        index = self._index = faiss.IndexIVFScalarQuantizer(
            faiss.IndexFlatIP(width), width, lists, faiss.ScalarQuantizer.QT_8bit, faiss.METRIC_INNER_PRODUCT, False
        )
        index.cp.min_points_per_centroid = 1  # or it warns, past our logger
        index.train(points[random.permutation(len(rows))[: ROWS_PER_CENTROID * lists]])
        index.add(points)
        while self.recall is None or (self.recall < WANTED_RECALL and index.nprobe < most_probes):
            index.nprobe = max(1, min(2 * index.nprobe, most_probes))
            self.recall = float((self.nearest(queries)[0] >= least).float().mean())

    def nearest(self, queries: Tensor) -> tuple[Tensor, Tensor]:
        """Cosines and row numbers, each [queries, count]. Where an index finds too few, the cosine is −inf."""
        if self._index is None:
            found = [top_k(strip, self._count) for _, strip in strips(queries, self._rows)]
        else:
            found = [self._look_up(part) for part in queries.split(1024)]
        return torch.cat([cosines for cosines, _ in found]), torch.cat([rows for _, rows in found])

    def _look_up(self, queries: Tensor) -> tuple[Tensor, Tensor]:
        rows = torch.from_numpy(self._index.search(queries.cpu().numpy(), self._count)[1]).to(queries.device)
        cosines = torch.einsum("qkh,qh->qk", self._rows[rows], queries)
        return cosines.masked_fill_(rows < 0, -inf), rows.clamp_(min=0)


def similarity_graph(queries: Tensor, rows: Tensor) -> sp.csr_array:
    """Return the [queries, rows] matrix that takes the mean over each query's most similar rows."""
    count = 1 + min(MAX_NEIGHBOURS, len(rows) // ROWS_PER_NEIGHBOUR)
    search = Search(rows, count, chooses_index(len(rows)))
    columns = np.empty((len(queries), count), np.int32)
    weights = np.empty(columns.shape, np.float32)
    for part in scratch.chunks(*queries.shape):
        cosines, nearest = search.nearest(queries[part])
        columns[part] = nearest.cpu().numpy()
        weights[part] = cosines.isfinite().cpu().numpy() / count
    pointers = count * np.arange(len(queries) + 1, dtype=np.int32)
    return sp.csr_array((weights.ravel(), columns.ravel(), pointers), (len(queries), len(rows)))


def closest_rows(queries: Matrix, rows: DenseRows | Matrix, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a few queries' cosines and row numbers, best first. The rows may be sparse or lazy, and of any length."""
    queries = normalize(queries)
    nodes = np.arange(rows.shape[0])
    strip = np.hstack([dense(queries @ normalize(rows[nodes[part]]).T) for part in scratch.chunks(*rows.shape)])
    cosines, found = (each.numpy() for each in top_k(torch.from_numpy(strip), min(count, len(nodes))))
    order = np.lexsort((found, -cosines))
    return np.take_along_axis(cosines, order, 1), np.take_along_axis(found, order, 1)
