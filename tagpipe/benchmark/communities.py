"""A partition of a graph into small communities. Linked nodes err together, so intervals count these, not nodes."""

import warnings

import numpy as np
import scipy.sparse as sp
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import normalize

MAX_COMMUNITIES = 255
MAX_FOR_FITTING = 10_000  # nodes
WIDTH = 48
STEPS = 10


def find_communities(nodes: int, edges: np.ndarray) -> np.ndarray:
    """Return each node's community, of about 2√nodes. `edges` is [2, edges], and no label or feature is read.

    Random vectors are diffused over the edges and then clustered by k-means, so the nodes that smoothing would give
    the same prediction come together. Isolated nodes fall into communities at random.
    """
    links = sp.coo_array((np.ones(edges.shape[1], np.float32), tuple(edges)), shape=(nodes, nodes))
    walk = normalize(sp.csr_array(links + links.T + sp.eye_array(nodes, dtype=np.float32)), "l1")
    random = np.random.default_rng(0)
    rows = random.standard_normal((nodes, WIDTH), np.float32)
    for _ in range(STEPS):
        rows = walk @ rows
    rows = normalize(rows - rows.mean(axis=0))
    count = min(round(2 * nodes**0.5), MAX_COMMUNITIES, nodes)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # a few cliques have fewer distinct rows than that
        means = KMeans(count, n_init=1, max_iter=20, random_state=0)
        return means.fit(rows[random.permutation(nodes)[:MAX_FOR_FITTING]]).predict(rows)
