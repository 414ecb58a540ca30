"""What the pipeline asks of a head, and what it hands to one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self

import numpy as np
import scipy.sparse as sp

from tagpipe.config.component import Component
from tagpipe.config.settings import ComponentSettings
from tagpipe.runtime.arrays import UNLABELLED, DenseRows, Matrix

HeadState = tuple[dict[str, Any], dict[str, np.ndarray]]  # what JSON can hold, and arrays


@dataclass(frozen=True, eq=False, repr=False)
class Embeddings:
    """All that a head may read of a graph. None of it depends on a label. `embeddings[readout]` is [N, width]."""

    read: Callable[[str], DenseRows]
    readouts: Sequence[str]  # those that a head may choose from; the first is the method's own choice
    features: Matrix  # as the method got them
    edges: np.ndarray  # [2, E]: each edge once
    untrained: Mapping[str, str] = field(default_factory=dict)  # for a readout, the one that it was before training
    # These four are there only for a head whose settings ask for them.
    words: sp.csr_array | None = None  # the full TF-IDF rows, if the model has that part
    auxiliary: DenseRows | None = None  # the auxiliary embedder's output, if the graph has edges
    class_names: np.ndarray | None = None  # [classes, width], as features; zeros where a name says nothing
    sentences: np.ndarray | None = None  # a sentence encoder's rows, if `class_names` scores those and not the features
    # [2, width], if a part of the features is a sentence encoder's: [0] + [1] * features is about its own rows.
    unscaling: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))
    # When predicting, new nodes may have been put beside the training graph's.
    training_nodes: np.ndarray | None = None  # where the training graph's nodes are, in their order
    queries: np.ndarray | None = None  # where the nodes that were asked about are; None is all
    derived: dict[str, Any] = field(default_factory=dict)  # what a head has computed from these, for its next fit

    @classmethod
    def of(cls, rows: Any, edges: np.ndarray, readout: str = "given") -> Self:
        """Wrap rows that were computed elsewhere."""
        return cls({readout: rows}.__getitem__, [readout], rows, edges)

    def __getitem__(self, readout: str) -> DenseRows:
        return self.read(readout)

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
    # The random sample that confidences may be calibrated on; None is `train`. Its nodes without a label are gaps.
    sample: np.ndarray | None = None
    copies: np.ndarray | None = None  # [N]: the same number for nodes that have the same text
    none: int | None = None  # the class of the nodes that fit no other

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
    learns_from_unlabelled: ClassVar[bool] = False
    reads_own_row: ClassVar[bool] = False  # whether a node's answer depends on nothing but its row of the readout
    takes_any_labels: ClassVar[bool] = False  # also none at all, or several a node
    keeps_texts: ClassVar[bool] = False  # whether it reads TF-IDF's full rows, and `explain` shows its texts

    class Settings(ComponentSettings):
        @property
        def reads_class_names(self) -> bool:
            return False

        @property
        def auxiliary_method(self) -> str | None:
            """The name of a second method whose embeddings the head reads too."""
            return None

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @classmethod
    def working_floats(cls, nodes: int, in_channels: int, labels: int, classes: int) -> int:
        """For the memory estimate: about how many numbers fitting holds at once, besides the readouts."""
        return 0

    def fit(self, embeddings: Embeddings, labels: Labels) -> Self:
        """Called for each checkpoint of the method."""
        raise NotImplementedError

    def finish(self, embeddings: Embeddings, labels: Labels) -> None:
        """Called once, for the checkpoint that is kept: work that choosing a checkpoint does not need."""

    def predict_proba(self, embeddings: Embeddings, at: np.ndarray | None = None) -> np.ndarray:
        """[nodes, K], for the nodes `at`, or for all."""
        raise NotImplementedError

    def answers(self, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each node's labels, as a boolean [nodes, K], and the chance that they are right."""
        return np.arange(probabilities.shape[1]) == probabilities.argmax(axis=1)[:, None], probabilities.max(axis=1)

    def accepts(
        self, embeddings: Embeddings, at: np.ndarray, chosen: np.ndarray, confidences: np.ndarray
    ) -> np.ndarray:
        """Whether each of these answers, for the nodes `at`, is as precise as `label` was asked for."""
        return np.zeros(len(at), bool)

    def state(self) -> HeadState:
        raise NotImplementedError

    def restore(self, description: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Self:
        """Take on what `state` returned."""
        raise NotImplementedError

    def run_facts(self) -> dict[str, Any]:
        """The fields of a stored run that this head fills."""
        return {}

    def accuracy(self, embeddings: Embeddings, y: np.ndarray, at: np.ndarray) -> float | None:
        return (
            float((self.classes[self.predict_proba(embeddings, at).argmax(axis=1)] == y[at]).mean())
            if len(at)
            else None
        )
