"""The views of the nodes that the ensemble weighs, and how far it trusts the links. No label is read here."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from tagpipe.heads.base import Embeddings
from tagpipe.labelling.ensemble.tuned import VIEW_PRIORS
from tagpipe.runtime.arrays import DenseRows, Matrix, dense

# The views of the clusters depend on the trust. Each has a twin that is computed without the links.
TWINS = {name: f"{name}-unlinked" for name, (group, *_) in VIEW_PRIORS.items() if group == "clusters"}
PRIORS = VIEW_PRIORS | {twin: VIEW_PRIORS[name] for name, twin in TWINS.items()}


@dataclass(frozen=True, eq=False, repr=False)
class EnsembleEmbeddings(Embeddings):
    """A graph's embeddings, with all else that the ensemble reads of the graph."""

    words: sp.csr_array | None = None  # the full TF-IDF rows, if the model has that part
    auxiliary: DenseRows | None = None  # the second method's embedding, if the graph has edges
    class_names: np.ndarray | None = None  # [classes, width], as features; zeros where a name says nothing
    sentences: np.ndarray | None = None  # a sentence encoder's rows, if `class_names` scores those and not the features
    # [2, width], if a part of the features is a sentence encoder's: [0] + [1] * features is about its own rows.
    unscaling: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))
    training_nodes: np.ndarray | None = None  # the training graph's rows, if this graph has new nodes too
    derived: dict[str, Any] = field(default_factory=dict)  # the views and name scores that view_cache.py keeps


@dataclass(frozen=True, eq=False)
class FeatureViews:
    """Several representations of the nodes. Each gives one linear kernel to the ridge regression."""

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
        """Return the views that keep this share of the trust, and take the rest from the graph without links."""
        views = self.views | {twin: unlinked.views[name] for name, twin in TWINS.items()}
        return replace(self, views=views, link_trust=link_share * self.link_trust, link_share=link_share)


def restart_for_names(link_trust: float) -> float:
    """The more the links are trusted, the further the class names' scores are smoothed over them."""
    return 1 - 0.8 * link_trust**0.5


def readout_of(embeddings: Embeddings) -> str:
    """The ensemble has its own smoothed views, so where there is a choice it reads the learned embedding."""
    return "learned" if len(embeddings.readouts) > 1 else embeddings.readouts[0]
