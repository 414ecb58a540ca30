"""Whether linked nodes are about the same things, judged on the texts alone."""

import numpy as np
import scipy.sparse as sp

TOPICS = 8  # leading principal components
PERSISTENT = 0.6  # the trust in links whose correlation is weak, but lasts over two steps


def trust_in_links(components: np.ndarray, links: sp.csr_array) -> float:
    """From 0 to 1, by the correlation of the texts' leading components across links (Moran's I).

    Two standard errors are taken off, since a small graph proves little. Noisy texts weaken the correlation as bad
    links do, but only bad links weaken it again at the second step: between two neighbours of one node.
    """
    degree = links.sum(axis=1)
    linked, forks = degree > 0, degree > 1
    if not linked.any():
        return 0.0
    topics = components[:, :TOPICS] - components[linked, :TOPICS].mean(axis=0)
    sums, variance = links @ topics, np.square(topics[linked]).sum(axis=1).mean() + 1e-12
    first = ((topics * sums).sum(axis=1)[linked] / degree[linked]).mean() / variance
    among_neighbours = (np.square(sums) - links @ np.square(topics)).sum(axis=1)[forks]
    second = (among_neighbours / (degree * (degree - 1))[forks]).sum() / max(1, forks.sum()) / variance
    error = (links.nnz / 2) ** -0.5
    strong = np.interp(first - 2 * error, [0.1, 0.5], [0, 1])
    lasting = np.interp(first / error, [4, 7], [0, 1]) * np.interp(second / max(first, error), [0.5, 0.8], [0, 1])
    return float(max(strong, PERSISTENT * lasting))
