"""What the pipeline asks of a head, and what it hands to one."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from tagpipe.config.component import Component
from tagpipe.runtime.arrays import UNLABELLED, DenseRows, Matrix

HeadState = tuple[dict[str, Any], dict[str, np.ndarray]]  # what JSON can hold, and arrays


class ExtraInputs(NamedTuple):
    """What a head asks the pipeline for, besides the method's embeddings."""

    words: bool = False
    class_names: bool = False
    companion: str | None = None  # the name of a second method
    excerpts: bool = False  # whether a saved pipeline keeps the start of each text, for `explain`


@dataclass(frozen=True, eq=False)
class Embeddings:
    """All that a head may know of a graph, besides its labels."""

    embeddings: Mapping[str, DenseRows]  # by readout; the first is the method's own choice
    features: Matrix  # as the method got them
    edges: np.ndarray  # [2, E]: each edge once
    # When predicting: where the training graph's nodes are in this one, in their order. None if they are not in it.
    training_nodes: np.ndarray | None = None
    untrained: Mapping[str, str] = field(default_factory=dict)  # for a readout, the one that it was before training
    # The rest is there only for a head that asks for it in `extra_inputs`.
    words: sp.csr_array | None = None  # the full TF-IDF rows, if the model has that part
    companion: DenseRows | None = None  # the second method's output, if the graph has edges
    class_names: np.ndarray | None = None  # when fitting: [classes, width] as features; zeros where a name says nothing

    def __len__(self) -> int:
        return self.features.shape[0]


@dataclass(frozen=True, eq=False)
class Labels:
    """The labels that a head is handed. `y` is UNLABELLED outside `train` and `val`, so a test label cannot leak."""

    y: np.ndarray
    train: np.ndarray
    val: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    # What choices are made by. Under `nothing`, `val` is only scored.
    selection: Literal["validation", "cross-validation", "nothing"] = "cross-validation"
    sets: sp.csr_array | None = None  # boolean [N, classes], in place of `y`, where a node may have several labels
    suggested: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # labelled nodes that are no random sample

    @classmethod
    def all_of(cls, y: np.ndarray) -> Self:
        return cls(y, np.flatnonzero(y != UNLABELLED))

    @classmethod
    def of_split(cls, y: np.ndarray, train: np.ndarray, val: np.ndarray, selects: bool) -> Self:
        nodes, known = np.concatenate([train, val]), np.full_like(y, UNLABELLED)
        known[nodes] = y[nodes]
        return cls(known, train, val, "validation" if selects else "nothing")

    @property
    def training_only(self) -> np.ndarray:
        return self.of_split(self.y, self.train, self.val[:0], False).y

    @property
    def per_class(self) -> float:
        return len(self.train) / max(1, len(np.unique(self.y[self.train])))


class Head(Component):
    """From embeddings, edges and some labels to each node's probabilities."""

    classes: np.ndarray  # [K]: the class numbers that the columns of `predict_proba` stand for
    readout: str  # the one that it reads, or reads most
    val_accuracy: float | None = None  # by which a checkpoint is chosen
    estimate: float | None = None  # of its accuracy on unlabelled nodes, where it cross-validates
    calibrated = False
    multi_label = False
    accepted_from: float | None = None  # the least confidence that `label --precision` accepted
    learns_from_unlabelled: ClassVar[bool] = False
    reads_own_row: ClassVar[bool] = False  # whether a node's answer depends on nothing but its row of the readout
    takes_any_labels: ClassVar[bool] = False  # also none at all, or several a node

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    @classmethod
    def extra_inputs(cls, settings: Any) -> ExtraInputs:
        return ExtraInputs()

    @classmethod
    def working_floats(cls, nodes: int, in_channels: int, labels: int) -> int:
        """For the memory estimate: about how many numbers fitting holds at once, besides the readouts."""
        return 0

    def fit(self, nodes: Embeddings, labels: Labels) -> Self:
        """Called for each checkpoint of the method."""
        raise NotImplementedError

    def finish(self, nodes: Embeddings, labels: Labels) -> None:
        """Called once, for the checkpoint that is kept: work that choosing a checkpoint does not need."""

    def predict_proba(self, nodes: Embeddings, at: np.ndarray | None = None) -> np.ndarray:
        """[nodes, K], for the nodes `at`, or for all."""
        raise NotImplementedError

    def answers(self, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each node's labels, as a boolean [nodes, K], and the chance that they are right."""
        return np.arange(probabilities.shape[1]) == probabilities.argmax(axis=1)[:, None], probabilities.max(axis=1)

    def state(self) -> HeadState:
        raise NotImplementedError

    @classmethod
    def from_state(cls, settings: Any, description: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Self:
        raise NotImplementedError

    @property
    def readouts(self) -> list[str]:
        """Those that `predict_proba` needs."""
        return [self.readout]

    def run_facts(self) -> dict[str, Any]:
        """The fields of a stored run that this head fills."""
        return {}

    def accuracy(self, nodes: Embeddings, y: np.ndarray, at: np.ndarray) -> float | None:
        return float((self.classes[self.predict_proba(nodes, at).argmax(axis=1)] == y[at]).mean()) if len(at) else None
