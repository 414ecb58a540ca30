"""The ensemble's scores: ridge regression around the class names' scores, a shift of the priors, and self-training."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tagpipe.heads.ensemble.evidence import Evidence
from tagpipe.heads.ensemble.name_scores import target_spread
from tagpipe.heads.ensemble.ridge import Kernel, solve
from tagpipe.heads.ensemble.self_training import self_train, whitened
from tagpipe.runtime import scratch
from tagpipe.runtime.arrays import dense

INTERCEPT = "intercept"
INTERCEPT_WEIGHT = 3.0  # large, so that it is hardly penalised
SPREAD = 0.7  # of the scores, as a share of the targets'


@dataclass(frozen=True)
class Choices:
    weights: dict[str, float]  # by view
    name_weights: list[float] = field(default_factory=list)  # by class
    self_training: float = 0.0


@dataclass(frozen=True, eq=False)
class Problem:
    """A graph's evidence, with some labels."""

    evidence: Evidence
    labelled: np.ndarray
    truth: np.ndarray  # boolean [labels, classes]
    names: np.ndarray  # [N, classes]: the class names' scores, or zeros
    multi_label: bool

    @property
    def targets(self) -> np.ndarray:
        return self.truth.astype(np.float32) - np.float32(0 if self.multi_label else 1 / self.truth.shape[1])

    @property
    def per_class(self) -> float:
        return len(self.truth) / max(1, int(self.truth.any(axis=0).sum()))

    @property
    def can_regress(self) -> bool:
        """Labels of a single class would teach that all nodes are of that class. They only guide self-training."""
        return int(self.truth.any(axis=0).sum()) >= (1 if self.multi_label else 2)

    @cached_property
    def basis(self) -> np.ndarray:
        return whitened(self.evidence.compact, self.evidence.pool)

    def kernel(self, weights: dict[str, float], among: np.ndarray | slice = slice(None)) -> Kernel:
        """A graph that has lost its links lacks some views, which are then left out."""
        nodes, weights = self.labelled[among], {name: weights[name] for name in weights if name in self.evidence.views}
        rows = {name: scratch.gather(self.evidence.views[name], nodes) for name in weights}
        return Kernel(rows | {INTERCEPT: np.ones((len(nodes), 1), np.float32)}, weights | {INTERCEPT: INTERCEPT_WEIGHT})

    def duals(self, kernel: Kernel, folds: np.ndarray | None = None) -> list[np.ndarray]:
        """Each is [labels, 2 · classes], for the targets and for the names' scores, so that any weight can mix them."""
        both = np.hstack([self.targets, self.names[self.labelled]])
        folds = np.full(len(both), -1) if folds is None else folds
        return solve(kernel, both, folds) if self.can_regress else [0 * both]

    def mixed(self, dual: np.ndarray, choices: Choices) -> np.ndarray:
        """The dual coefficients of what the names leave unexplained."""
        of_targets, of_names = np.hsplit(dual, 2)
        return of_targets - np.array(choices.name_weights, np.float32) * of_names

    def first_scores(
        self, kernel: Kernel, duals: list[np.ndarray], choices: Choices, at: np.ndarray
    ) -> list[np.ndarray]:
        """For each dual, the scores of the nodes `at`."""
        mixed, views = np.hstack([self.mixed(dual, choices) for dual in duals]), self.evidence.views
        scores = np.tile(np.array(choices.name_weights, np.float32) * self.names[at], len(duals))
        scores += INTERCEPT_WEIGHT * mixed.sum(axis=0)
        for name in filter(kernel.weights.__contains__, views):
            primal = kernel.weights[name] * (kernel.rows[name].T @ mixed)
            scores += (views[name] @ primal)[at] if 2 * len(at) > len(self.names) else views[name][at] @ primal
            scratch.release()
        return np.hsplit(scores, len(duals))

    def refined(self, first: np.ndarray, at: np.ndarray, kept: np.ndarray, strength: float) -> np.ndarray:
        """The final scores of the sorted nodes `at`, which include the pool and the labelled nodes.

        `kept` marks the labels that `first` was fitted on.
        """
        if self.multi_label:
            return first
        pool = np.searchsorted(at, self.evidence.pool)
        if kept.any() and self.can_regress:
            # The mean score estimates the graph's class shares. Labels that were collected class by class hide them.
            gap = first[pool].mean(axis=0) - self.targets[kept].mean(axis=0)
            first = first + self.per_class / (self.per_class + 2) * gap
        if strength:
            known = np.searchsorted(at, self.labelled[kept])
            first = self_train(first, self.basis[at], pool, known, self.truth[kept], strength)
        first = first - first.mean(axis=1, keepdims=True)
        return first * (SPREAD * target_spread(first.shape[1]) / (float(first[pool].std()) + 1e-12))

    def influence(self, choices: Choices, node: int) -> np.ndarray:
        """[labels]: each label's weight in one node's first scores, which are linear in the labels."""
        kernel = self.kernel(choices.weights)
        own = {name: view[[node]] for name, view in self.evidence.views.items()} | {INTERCEPT: np.ones((1, 1), "f")}
        similarities = sum(weight * dense(kernel.rows[name] @ own[name].T) for name, weight in kernel.weights.items())
        return solve(kernel, np.asarray(similarities), np.full(len(self.labelled), -1))[-1][:, 0]

    def scores(self, choices: Choices, kernel: Kernel, dual: np.ndarray) -> np.ndarray:
        """[N, classes], from all labels."""
        everyone, kept = np.arange(len(self.names)), np.ones(len(self.labelled), bool)
        (first,) = self.first_scores(kernel, [dual], choices, everyone)
        return self.refined(first, everyone, kept, choices.self_training)
