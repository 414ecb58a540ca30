"""The views of the nodes that the ensemble weighs, and how far it trusts the links. No label is read here."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from tagpipe.heads.base import Embeddings
from tagpipe.runtime.arrays import Matrix, dense

WIDTH = 128  # principal components that are kept
MAX_LANDMARKS = 400

# Each view's group in reports, and its prior weight where the links are not trusted at all and where they are in full.
PRIORS = {
    "text": ("text", 0.4, 0.15),
    "words": ("words", 0.3, 0.3),
    "smoothed": ("smoothed", 0.01, 0.2),
    "neighbours": ("neighbours", 0.02, 0.05),
    "shared": ("shared", 0.02, 0.1),
    "learned": ("contrastive", 0.002, 0.05),
    "auxiliary": ("contrastive", 0.002, 0.1),
    "auxiliary-smoothed": ("contrastive", 0.002, 0.1),
    "compact": ("clusters", 0.3, 0.3),
    "clustered": ("clusters", 0.3, 0.3),
    "local": ("clusters", 0.05, 0.05),
}


@dataclass(frozen=True, eq=False)
class Evidence:
    views: dict[str, Matrix]  # each [N, width], with rows of length 1 or 0
    link_trust: float  # from 0 to 1
    links: sp.csr_array  # A
    adjacency: sp.csr_array  # Â
    similar: sp.csr_array  # [N, pool]: the mean over each node's most similar nodes there
    pool: np.ndarray  # the nodes that every statistic is taken from, so that new nodes do not sway one another

    @property
    def compact(self) -> np.ndarray:
        """The trusted views in one space, of at most `WIDTH` columns."""
        return dense(self.views["compact"])

    @property
    def prior_weights(self) -> dict[str, float]:
        return {name: float(np.interp(self.link_trust, [0, 1], PRIORS[name][1:])) for name in self.views}


def restart_for_names(link_trust: float) -> float:
    """The more the links are trusted, the further the evidence for class names is smoothed over them."""
    return 1 - 0.8 * link_trust**0.5


def evidence_of(embeddings: Embeddings, readout: str, link_trust: float | None = None) -> Evidence:
    """Return the evidence that the embeddings keep, which is computed the first time."""
    if (key := f"evidence of {readout}") not in embeddings.derived:
        from tagpipe.heads.ensemble.views import build_evidence  # which imports torch

        embeddings.derived[key] = build_evidence(embeddings, readout, link_trust)
    return embeddings.derived[key]


def evidence_for_names(embeddings: Embeddings, evidence: Evidence) -> Evidence:
    """Return the evidence that the class names are scored on, which is a sentence encoder's if there is one."""
    if embeddings.sentences is None:
        return evidence
    if (key := "evidence of sentences") not in embeddings.derived:
        from tagpipe.heads.ensemble.views import through_sentences

        embeddings.derived[key] = through_sentences(evidence, embeddings.sentences)
    return embeddings.derived[key]
