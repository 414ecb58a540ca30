"""What is hidden from a pipeline, and how its answers are scored."""

from dataclasses import dataclass, field
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
import torch

from tagpipe.benchmark import metrics
from tagpipe.config.plan import Training
from tagpipe.data.domains import domains_of
from tagpipe.data.graph import Split, TextGraph
from tagpipe.data.shift import Shift
from tagpipe.data.splits import TooFewLabelsError, make_split, warn_of_rare_classes
from tagpipe.features.scaling import Scaling
from tagpipe.graph.inputs import Inputs
from tagpipe.heads.base import Embeddings, Head, Labels
from tagpipe.pipeline.featurizer import Featurizer
from tagpipe.runtime.errors import log, recorded_warnings


@dataclass(frozen=True, eq=False)
class Task:
    """Node classification on one graph, under one kind of split. Only `test_scores` reads a test label."""

    graph: TextGraph
    split_name: str
    splits: dict[int, Split]  # by seed; empty where there is nothing to score
    domains: np.ndarray | None  # under shift, of the source nodes
    shift: Shift | None = None
    visible: TextGraph | None = None  # the source nodes' own graph, if the others are hidden
    warnings: tuple[str, ...] = ()  # about the graph and its splits
    _inputs: WeakKeyDictionary[Featurizer, dict[torch.device, Inputs]] = field(default_factory=WeakKeyDictionary)

    @classmethod
    def of(
        cls, graph: TextGraph, options: Training, split: str, seeds: tuple[int, ...], needs_score: bool = True
    ) -> Self:
        """Unless it `needs_score`, a graph with too few labels for the split goes without one."""
        shift = Shift.of(graph, options) if options.is_shifted else None
        domains = shift.domains if shift else domains_of(graph, options.domains) if options.domains else None
        visible = graph.only(shift.source) if shift and options.hide_other_domains else None
        splits = {}
        with recorded_warnings() as warnings:
            if graph.classes and seeds:
                warn_of_rare_classes(graph)
                try:
                    splits = {seed: (shift.split if shift else make_split)(graph, split, seed) for seed in seeds}
                except TooFewLabelsError as error:
                    if needs_score:
                        raise
                    log.warning("There is no test score, and the saved pipeline uses all labels. %s", error)
        return cls(graph, split if splits else "none", splits, domains, shift, visible, (*graph.warnings, *warnings))

    @property
    def anchors(self) -> np.ndarray:
        """The nodes that a loss sees."""
        return self.shift.source if self.shift else np.arange(len(self.graph))

    def labels(self, seed: int) -> Labels | None:
        """Return the labels that a pipeline may see."""
        if (split := self.splits.get(seed)) is None:
            return None
        return Labels.of_split(self.graph.y, split.train, split.val, split.selects)

    def fit_featurizer(self, featurizer: Featurizer, scaling: Scaling) -> Featurizer:
        """Hidden nodes are encoded apart, so that TF-IDF, the scaling and the prompts see nothing of them."""
        return featurizer.fit(self.visible or self.graph, scaling).keeping(self.graph)

    def inputs(self, featurizer: Featurizer, device: torch.device) -> Inputs:
        """Return what pre-training is given. The methods share it, with what they compute from it."""
        assert featurizer.scaler is not None
        shared, standardised = self._inputs.setdefault(featurizer, {}), featurizer.scaler.standardised
        if device not in shared:
            visible, anchors = None, self.shift.source if self.shift else None
            if self.visible:
                x = featurizer.transform(self.visible)
                visible = Inputs.on(device, x, self.visible.edge_index, self.domains, standardised=standardised)
            x = featurizer.transform(self.graph)
            shared[device] = Inputs.on(device, x, self.graph.edge_index, self.domains, anchors, visible, standardised)
        return shared[device]

    def validation_scores(self, head: Head, embeddings: Embeddings, seed: int) -> dict[str, Any]:
        """Return the fields of a `Run` that need no test label."""
        split = self.splits[seed]
        sizes = {"train": len(split.train), "val": len(split.val), "test": len(split.test)}
        scores = metrics.score_on_validation(head, embeddings, self.graph.y, split)
        return {"split_sizes": sizes, "split_fingerprint": split.fingerprint, **scores, **head.run_facts()}

    def test_scores(self, head: Head, embeddings: Embeddings, seed: int) -> dict[str, Any]:
        """Return the fields of a `Run` that come from the test nodes."""
        return metrics.score_on_test(head, embeddings, self.graph.y, self.splits[seed])
