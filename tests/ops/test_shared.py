"""The operations that the stages share, each against a dense and obvious version."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from sklearn.decomposition import PCA

from tagpipe.ops.linalg import principal_axes, unit_rows
from tagpipe.ops.ppr import diffuse, diffuse_through_pool
from tagpipe.ops.search import closest_rows, similarity_graph
from tagpipe.runtime import scratch

ROWS = unit_rows(torch.randn(200, 70, generator=torch.Generator().manual_seed(0)))
POOL = np.arange(0, 200, 2)


def test_the_similarity_graph_averages_each_querys_nearest_rows(monkeypatch):
    monkeypatch.setattr(scratch, "CHUNK_BYTES", 10_000)
    expected = torch.zeros(200, 100).scatter_(1, (ROWS @ ROWS[POOL].T).topk(3).indices, 1 / 3)
    np.testing.assert_array_equal(similarity_graph(ROWS, ROWS[POOL]).toarray(), expected)


@pytest.mark.parametrize("kind", [np.asarray, sp.csr_array])
def test_the_closest_rows_come_best_first(monkeypatch, kind):
    monkeypatch.setattr(scratch, "CHUNK_BYTES", 10_000)
    rows = kind(ROWS.numpy() * np.arange(1, 201, dtype=np.float32)[:, None])
    cosines, found = closest_rows(rows[:5], rows, 4)
    expected = (ROWS[:5] @ ROWS.T).topk(4)
    np.testing.assert_array_equal(found, expected.indices)
    np.testing.assert_allclose(cosines, expected.values, atol=1e-6)


@pytest.mark.parametrize("large_bytes", [scratch.LARGE_BYTES, 1000])
def test_diffusion_repeats_its_step(monkeypatch, large_bytes):
    monkeypatch.setattr(scratch, "LARGE_BYTES", large_bytes)
    to_pool, x = similarity_graph(ROWS, ROWS[POOL]), ROWS.numpy()
    step = np.zeros((200, 200), np.float32)
    step[:, POOL] = to_pool.toarray()
    expected = x
    for _ in range(10):
        expected = 0.8 * step @ expected + 0.2 * x
    np.testing.assert_allclose(diffuse(sp.csr_array(step), x), expected, atol=1e-6)
    np.testing.assert_allclose(diffuse_through_pool(to_pool, POOL, x), expected, atol=1e-6)


@pytest.mark.parametrize("approximate", [False, True])
def test_the_principal_axes_are_scikit_learns(approximate):
    rows = ROWS.numpy() * 0.7 ** np.arange(70, dtype=np.float32)
    axes = principal_axes(rows - rows.mean(axis=0), 4, approximate)
    np.testing.assert_allclose(np.abs(PCA(4, svd_solver="full").fit(rows).components_ @ axes), np.eye(4), atol=1e-3)
