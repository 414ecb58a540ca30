"""A fitted ensemble's answers for its own graph, with the given labels kept."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tagpipe.data.graph import TextGraph
from tagpipe.heads.base import Embeddings
from tagpipe.heads.ensemble import Ensemble
from tagpipe.labelling.assessment import accept, suspicion
from tagpipe.labelling.suggestions import doubt_of, suggest_nodes
from tagpipe.pipeline.predict import joined_labels, runners_up


@dataclass(frozen=True, eq=False)
class Answers:
    graph: TextGraph
    head: Ensemble
    nodes: Embeddings
    classes: list[str]  # the head's: those with a label or a usable name
    given: np.ndarray  # boolean [N]
    probabilities: np.ndarray  # [N, classes]; a given label has 1
    chosen: np.ndarray  # boolean [N, classes]
    labels: list[str]
    confidences: np.ndarray
    runners_up: list[str]
    accepted: np.ndarray

    @classmethod
    def of(cls, graph: TextGraph, head: Ensemble, nodes: Embeddings, precision: float) -> Self:
        classes, given = [graph.classes[code] for code in head.classes], np.isin(np.arange(len(graph)), head.labelled)
        probabilities = head.predict_proba(nodes)
        probabilities[given] = head.held_out  # for the runners-up
        chosen, confidences = head.answers(probabilities)
        chosen[given], confidences[given] = head.truth, 1
        seconds, accepted = runners_up(probabilities, chosen, classes), given.copy()
        probabilities[given] = head.truth
        if head.calibrated:
            accepted[~given] = accept(confidences[~given], precision)
        labels = joined_labels(chosen, classes)
        return cls(graph, head, nodes, classes, given, probabilities, chosen, labels, confidences, seconds, accepted)

    def suspects(self) -> tuple[np.ndarray, list[str], np.ndarray]:
        """The nodes whose label a fit without it contradicts, worst first, with its answers and their scores."""
        head = self.head
        scores, (answers, _) = (
            suspicion(head.truth, head.held_out_scores, head.multi_label),
            head.answers(head.held_out),
        )
        sizes = head.truth.sum(axis=0)
        # Where all classes are small, a class's only label is always contradicted. Among large ones it may be a slip.
        checkable = head.truth[:, sizes > 1].any(axis=1) | (sizes.sum() >= 10 * np.count_nonzero(sizes))
        found = np.flatnonzero(checkable & (answers != head.truth).any(axis=1))
        found = found[np.argsort(-scores[found], kind="stable")]
        return head.labelled[found], joined_labels(answers[found], self.classes), scores[found]

    def suggestions(self, count: int, seed: int = 0) -> np.ndarray:
        """Unlabelled nodes that have a text to read. Without any label, all are equally in doubt."""
        evidence, texts = self.head.solved(self.nodes).problem.evidence, self.graph.texts
        readable = np.flatnonzero(~self.given & (np.array([bool(text.strip()) for text in texts]) if texts else True))
        candidates = np.random.default_rng(seed).permutation(readable)[: max(len(evidence.pool), 2 * count)]
        doubt = doubt_of(self.probabilities[candidates], self.head.multi_label) ** self.given.any()
        return candidates[suggest_nodes(evidence.compact[candidates], doubt, count, seed)]
