"""The given labels that are probably wrong."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from tagpipe.heads.base import Embeddings
    from tagpipe.heads.ensemble import Ensemble


class Suspects(NamedTuple):
    """Labelled nodes to look at again, the worst first."""

    nodes: np.ndarray
    suggested: np.ndarray  # boolean [suspects, classes]
    scores: np.ndarray
    likely: int  # how many at the top are more likely wrong than right


def find_suspects(head: "Ensemble", embeddings: "Embeddings") -> Suspects:
    """Return the nodes whose label a fit without it contradicts, worst first, with its answers and their scores.

    A score is the held-out residual: about 0 where the label is expected, and about 1 where nothing points to it. The
    gap to the best other class finds fewer mistakes, since it is also wide wherever two classes overlap.
    """
    truth, (answers, _) = head.truth, head.answers(head.held_out)
    if head.multi_label:
        scores = np.abs(truth - head.held_out_scores).max(axis=1)
    else:
        scores = 1 - 1 / truth.shape[1] - head.held_out_scores[truth]
    sizes = truth.sum(axis=0)
    # Where all classes are small, a class's only label is always contradicted. Among large ones it may be a slip.
    checkable = truth[:, sizes > 1].any(axis=1) | (sizes.sum() >= 10 * np.count_nonzero(sizes))
    found = np.flatnonzero(checkable & (answers != truth).any(axis=1))
    found = found[np.argsort(-scores[found], kind="stable")]
    return Suspects(head.labelled[found], answers[found], scores[found], int((scores[found] > 1).sum()))
