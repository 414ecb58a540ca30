"""What is hidden from a pipeline, and how its answers are scored."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self
from weakref import WeakKeyDictionary

import numpy as np
import scipy.sparse as sp
import torch
from scipy.spatial.distance import pdist
from sklearn.preprocessing import normalize

from tagpipe.config.plan import Plan
from tagpipe.data.domains import domains_of
from tagpipe.data.graph import Split, TextGraph
from tagpipe.data.shift import Shift
from tagpipe.features.scaling import Scaling
from tagpipe.graph.inputs import Inputs
from tagpipe.heads.base import Labels
from tagpipe.pipeline.estimator import Pipeline
from tagpipe.pipeline.featurizer import Featurizer
from tagpipe.runtime import scratch
from tagpipe.runtime.arrays import DenseRows


@dataclass(frozen=True, eq=False)
class Task:
    """One graph, under one kind of split. Only `test_scores` reads what the test is about."""

    graph: TextGraph
    split_name: str
    splits: dict[int, Split] = field(default_factory=dict)  # of the labelled nodes, by seed, if a head is to be fitted
    domains: np.ndarray | None = None  # under shift, of the source nodes
    shift: Shift | None = None
    visible: TextGraph | None = None  # the source nodes' own graph, if the others are hidden
    warnings: tuple[str, ...] = ()  # about the graph and its splits
    _inputs: WeakKeyDictionary[Featurizer, dict[torch.device, Inputs]] = field(
        default_factory=WeakKeyDictionary, init=False
    )
    SPLIT_NAME: ClassVar[str]

    @classmethod
    def of(cls, graph: TextGraph, plan: Plan, split: str, needs_score: bool = True) -> Self:
        """Unless it `needs_score`, a graph with too few labels for the split goes without one."""
        domains = domains_of(graph, plan.domains) if plan.domains else None
        return cls(graph, cls.SPLIT_NAME, domains=domains, warnings=tuple(graph.warnings))

    @property
    def is_scored(self) -> bool:
        return True

    @property
    def anchors(self) -> np.ndarray:
        """The nodes that a loss sees."""
        return self.shift.source if self.shift else np.arange(len(self.graph))

    def at(self, seed: int) -> Self:
        """Return the task whose `graph` is what that seed's pipelines may see."""
        return self

    def labels(self, seed: int) -> Labels | None:
        """Return the labels that a pipeline may see."""
        return None

    def fingerprint(self, seed: int) -> str | None:
        """Return a hash of what that seed hides. Only runs with the same one are paired."""
        return None

    def seen_by_every_seed(self) -> TextGraph:
        """Return the part of the graph that no seed hides."""
        return self.visible or self.graph

    def with_layers(self, featurizer: Featurizer, seed: int) -> Featurizer:
        """Choose each `auto` layer from what that seed may see."""
        graph = self.graph
        if self.visible and featurizer.chooses_layer:
            graph = replace(graph, edges=graph.edges[:, np.isin(graph.edges, self.anchors).all(axis=0)])
        return featurizer.with_layers(graph, self.splits.get(seed))

    def fit_featurizer(self, featurizer: Featurizer, scaling: Scaling) -> Featurizer:
        """Hidden nodes are encoded apart, so that TF-IDF, the scaling and the prompts see nothing of them."""
        return featurizer.fit(self.visible or self.graph, scaling).with_cached_features(self.graph)

    def inputs(self, featurizer: Featurizer, device: torch.device) -> Inputs:
        """Return what pre-training is given. The methods share it, with what they compute from it."""
        assert featurizer.scaler is not None
        shared = self._inputs.setdefault(featurizer, {})
        standardised = featurizer.scaler.standardised
        if device not in shared:
            visible = None
            anchors = self.shift.source if self.shift else None
            if self.visible:
                x = featurizer.transform(self.visible)
                visible = Inputs.on(device, x, self.visible.edge_index, self.domains, standardised=standardised)
            x = featurizer.transform(self.graph)
            shared[device] = Inputs.on(device, x, self.graph.edge_index, self.domains, anchors, visible, standardised)
        return shared[device]

    def discrepancy(self, embeddings: DenseRows) -> float | None:
        """Return NaP's PDD: the mean distance between the domains' mean unit-length embeddings."""
        assert self.domains is not None
        sizes = np.bincount(self.domains)
        if not 2 <= len(sizes) <= 1000:
            return None
        nodes = self.anchors
        sums = np.zeros((len(sizes), embeddings.shape[1]))
        for part in scratch.chunks(len(nodes), embeddings.shape[1]):
            members = sp.eye_array(len(sizes), dtype=np.float32, format="csr")[self.domains[part]]
            sums += members.T @ normalize(embeddings[nodes[part]])
        return float(pdist(sums / sizes[:, None]).mean())

    def choose_readout(self, pipeline: Pipeline) -> tuple[str, float]:
        """Return the readout of a pipeline that has no head, and the validation score that chooses its checkpoint."""
        return pipeline.embeddings_.readouts[0], 0.0

    def validation_scores(self, pipeline: Pipeline, seed: int) -> dict[str, Any]:
        """Return the fields of a `Run` that need nothing of the test."""
        return {}

    def test_scores(self, pipeline: Pipeline, seed: int) -> dict[str, Any]:
        """Return the fields of a `Run` that come from the test."""
        raise NotImplementedError
