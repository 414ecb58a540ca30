"""Whether linked nodes are about the same things: judged on the texts alone, and on the classes that they suggest."""

import numpy as np
import scipy.sparse as sp

from tagpipe.labelling.ensemble.tuned import PERSISTENT_TRUST, TRUST_COMPONENTS
from tagpipe.runtime import scratch
from tagpipe.runtime.arrays import Matrix, dense, unit_rows

SAMPLED_LINKS = 2000


def trust_in_links(components: np.ndarray, links: sp.csr_array) -> float:
    """From 0 to 1, by the correlation of the texts' leading components across links (Moran's I).

    Two standard errors are taken off, since a small graph proves little. Noisy texts weaken the correlation as bad
    links do, but only bad links weaken it again at the second step: between two neighbours of one node.
    """
    degree = links.sum(axis=1)
    linked, forks = degree > 0, degree > 1
    if not linked.any():
        return 0.0
    topics = components[:, :TRUST_COMPONENTS] - components[linked, :TRUST_COMPONENTS].mean(axis=0)
    sums, variance = links @ topics, np.square(topics[linked]).sum(axis=1).mean() + 1e-12
    first = ((topics * sums).sum(axis=1)[linked] / degree[linked]).mean() / variance
    among_neighbours = (np.square(sums) - links @ np.square(topics)).sum(axis=1)[forks]
    second = (among_neighbours / (degree * (degree - 1))[forks]).sum() / max(1, forks.sum()) / variance
    error = (links.nnz / 2) ** -0.5
    strong = np.interp(first - 2 * error, [0.1, 0.5], [0, 1])
    lasting = np.interp(first / error, [4, 7], [0, 1]) * np.interp(second / max(first, error), [0.5, 0.8], [0, 1])
    return float(max(strong, PERSISTENT_TRUST * lasting))


def find_look_alikes(rows: Matrix, links: sp.csr_array) -> np.ndarray:
    """[3, links]: random nodes, a neighbour of each, and the unlinked node whose cosine is nearest the neighbour's."""
    random, degree = np.random.default_rng(0), np.diff(links.indptr)
    if not links.nnz:
        return np.zeros((3, 0), int)
    nodes = random.choice(np.flatnonzero(degree), SAMPLED_LINKS)
    neighbours = links.indices[links.indptr[nodes] + random.integers(degree[nodes])]
    own, excluded = rows[nodes], sp.csc_array((links + sp.eye_array(len(degree)))[nodes])
    wanted = (own * rows[neighbours]).sum(axis=1)
    found, least = neighbours.copy(), np.full(len(nodes), np.inf)
    for part in scratch.chunks(len(degree), len(nodes)):
        gaps = np.abs(dense(own @ rows[part].T) - wanted[:, None])
        gaps[excluded[:, part].nonzero()] = np.inf
        found = np.where(gaps.min(axis=1) < least, part.start + gaps.argmin(axis=1), found)
        least = np.minimum(least, gaps.min(axis=1))
    return np.stack([nodes, neighbours, found])


def lead_of_neighbours(scores: np.ndarray) -> float:
    """How much more a node's class scores agree with its neighbour's than with the look-alike's, as a cosine.

    `scores` is [3, links, classes], in the order of `find_look_alikes`, from a model that has not seen the links.
    """
    own, neighbour, look_alike = (unit_rows(each - scores[0].mean(axis=0)) for each in scores)
    return float((own * (neighbour - look_alike)).sum(axis=1).mean())


def share_of_trust(lead: float, gain: float, per_class: float) -> float:
    """The share of their trust that the links keep, from 0 to 1.

    `lead` is `lead_of_neighbours`, and `gain` the leave-one-out loss that the links save, over the root of the number
    of labels. Where neither speaks for the links, they keep the less the more labels a class has.
    """
    return float(np.clip(0.2 + 0.7 / max(1, per_class) + 5 * lead + 0.2 * gain, 0, 1))
