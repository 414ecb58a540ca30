"""The views of the nodes that the ensemble weighs, and how far it trusts the links. No label is read here."""

from dataclasses import dataclass, replace
from typing import Self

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
# The views of the clusters depend on the trust. Each has a twin that is computed without the links.
TWINS = {name: f"{name}-unlinked" for name, (group, *_) in PRIORS.items() if group == "clusters"}
PRIORS |= {twin: PRIORS[name] for name, twin in TWINS.items()}


@dataclass(frozen=True, eq=False)
class Evidence:
    views: dict[str, Matrix]  # each [N, width], with rows of length 1 or 0
    link_trust: float  # from 0 to 1
    links: sp.csr_array  # A
    adjacency: sp.csr_array  # Â
    similar: sp.csr_array  # [N, pool]: the mean over each node's most similar nodes there
    pool: np.ndarray  # the nodes that every statistic is taken from, so that new nodes do not sway one another
    look_alikes: np.ndarray  # [3, links]: a node, a neighbour, and an unlinked node whose text is as like the first's
    link_share: float = 1.0  # of the trust that the texts suggest, as much as the labels have left

    @property
    def compact(self) -> np.ndarray:
        """The trusted views in one space, of at most `WIDTH` columns."""
        return dense(self.views["compact" if self.link_share >= 0.5 else TWINS["compact"]])

    @property
    def prior_weights(self) -> dict[str, float]:
        shares = dict.fromkeys(TWINS, self.link_share) | dict.fromkeys(TWINS.values(), 1 - self.link_share)
        weights = {name: float(np.interp(self.link_trust, [0, 1], PRIORS[name][1:])) for name in self.views}
        return {name: weight * shares.get(name, 1) for name, weight in weights.items() if shares.get(name, 1)}

    def blended(self, unlinked: Self, link_share: float) -> Self:
        """Return the evidence that keeps this share of the trust, and takes the rest from the graph without links."""
        views = self.views | {twin: unlinked.views[name] for name, twin in TWINS.items()}
        return replace(self, views=views, link_trust=link_share * self.link_trust, link_share=link_share)


def restart_for_names(link_trust: float) -> float:
    """The more the links are trusted, the further the evidence for class names is smoothed over them."""
    return 1 - 0.8 * link_trust**0.5


def readout_of(embeddings: Embeddings) -> str:
    """The ensemble has its own smoothed views, so where there is a choice it reads the learned embedding."""
    return "learned" if len(embeddings.readouts) > 1 else embeddings.readouts[0]


def evidence_of(embeddings: Embeddings, readout: str, link_trust: float | None = None) -> Evidence:
    """Return the evidence that the embeddings keep, which is computed the first time."""
    if (key := f"evidence of {readout}") not in embeddings.derived:
        from tagpipe.labelling.ensemble.views import build_evidence  # which imports torch

        embeddings.derived[key] = build_evidence(embeddings, readout, link_trust)
    return embeddings.derived[key]


def evidence_without_links(embeddings: Embeddings, evidence: Evidence) -> Evidence:
    """Return the evidence as it would be if the graph had no edges."""
    if (key := "evidence without links") not in embeddings.derived:
        from tagpipe.labelling.ensemble.views import build_evidence

        unlinked = replace(embeddings, features=evidence.views["text"], edges=embeddings.edges[:, :0])
        embeddings.derived[key] = build_evidence(unlinked, embeddings.readouts[0])
    return embeddings.derived[key]


def evidence_for_names(embeddings: Embeddings, evidence: Evidence) -> Evidence:
    """Return the evidence that the class names are scored on, which is a sentence encoder's if there is one."""
    if embeddings.sentences is None:
        return evidence
    if (key := f"evidence of sentences, with {evidence.links.nnz} links") not in embeddings.derived:
        from tagpipe.labelling.ensemble.views import through_sentences

        embeddings.derived[key] = through_sentences(evidence, embeddings.sentences)
    return embeddings.derived[key]
