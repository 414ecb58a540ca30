"""The distance between domains, in the embeddings."""

import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import pdist
from sklearn.preprocessing import normalize

from tagpipe.runtime import scratch
from tagpipe.runtime.arrays import DenseRows


def discrepancy(embeddings: DenseRows, nodes: np.ndarray, domains: np.ndarray) -> float | None:
    """NaP's PDD: the mean distance between the domains' mean unit-length embeddings. `domains` are those of `nodes`."""
    sizes = np.bincount(domains)
    if not 2 <= len(sizes) <= 1000:
        return None
    sums = np.zeros((len(sizes), embeddings.shape[1]))
    for part in scratch.chunks(len(nodes), embeddings.shape[1]):
        members = sp.eye_array(len(sizes), dtype=np.float32, format="csr")[domains[part]]
        sums += members.T @ normalize(embeddings[nodes[part]])
    return float(pdist(sums / sizes[:, None]).mean())
