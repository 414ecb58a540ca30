"""Pre-train, fit a head at each checkpoint, and keep the best on validation."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from tagpipe.config.settings import WITHOUT_TRAINING
from tagpipe.graph.checkpoint import CheckpointFile
from tagpipe.graph.inputs import Inputs
from tagpipe.graph.method import Method
from tagpipe.graph.ops.search import WANTED_RECALL
from tagpipe.graph.readouts import BEFORE_TRAINING, READOUTS, mean_direction
from tagpipe.graph.trainer import Snapshot, embed, pretrain
from tagpipe.heads.base import Embeddings, Head, Labels
from tagpipe.pipeline.encoded import EncodedGraph
from tagpipe.pipeline.extras import Extras, extras_for
from tagpipe.runtime.arrays import DenseRows, Matrix
from tagpipe.runtime.errors import log


class _Readouts(Mapping[str, DenseRows]):
    """A method's embeddings of a graph. Each readout is computed when it is first asked for."""

    def __init__(self, method: Method, inputs: Inputs, names: Sequence[str]) -> None:
        self._read, self._names, self._done = embed(method, inputs), names, dict[str, DenseRows]()

    def __getitem__(self, name: str) -> DenseRows:
        if name not in self._done:
            self._done[name] = self._read(name)
        return self._done[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def forward(method: Method, inputs: Inputs, x: Matrix, edges: np.ndarray, readouts: Sequence[str]) -> Embeddings:
    """The one path from scaled features to what a head reads, in fitting and in prediction."""
    return Embeddings(_Readouts(method, inputs, readouts), x, edges, untrained=BEFORE_TRAINING)


@dataclass(frozen=True, eq=False)
class Candidate:
    """One checkpoint, with its head if there are labels."""

    snapshot: Snapshot
    nodes: Embeddings
    head: Head | None

    @property
    def readout(self) -> str:
        return self.head.readout if self.head else next(iter(self.nodes.embeddings))

    @property
    def embeddings(self) -> DenseRows:
        return self.nodes.embeddings[self.readout]

    @property
    def learned_mean(self) -> np.ndarray | None:
        if self.readout != "joined":
            return None
        return mean_direction(torch.from_numpy(np.asarray(self.nodes.embeddings["learned"]))).numpy()

    @property
    def val_accuracy(self) -> float | None:
        return self.head.val_accuracy if self.head else None


class History(NamedTuple):
    last: Snapshot
    train_seconds: float  # pre-training and embedding
    head_seconds: float


Watch = Callable[[Candidate], None]


def snapshots_of(
    encoded: EncodedGraph, settings: Any, labels: Labels | None, seed: int, checkpoint: CheckpointFile | None = None
) -> Iterator[Snapshot]:
    """Pre-train. Only a supervised reference is handed labels, and only those for training."""
    (method,) = settings.components_of(Method)
    method.check_labels(labels is not None)
    if hasattr(settings, "checkpoints") and not (labels and labels.selection == "validation"):
        settings = settings.updated(checkpoints=1)  # nothing could choose an earlier one
    known = labels.training_only if labels and method.kind == "supervised" else None
    return pretrain(
        encoded.inputs(settings), settings, seed, labels=known, device=encoded.device, checkpoint=checkpoint
    )


def fit_head(
    encoded: EncodedGraph,
    settings: Any,
    snapshots: Iterable[Snapshot],
    labels: Labels | None,
    watch: Watch | None,
    extras: Extras | None = None,
) -> tuple[Candidate, History]:
    """Of checkpoints that tie on validation, the later is kept."""
    extras = extras or extras_for(encoded, settings, 0)
    started, head_seconds, best = time.perf_counter(), 0.0, None
    inputs, (_, x) = encoded.inputs(settings), encoded.scaled(settings.scaling)
    for snapshot in snapshots:
        readouts = snapshot.method.readouts(inputs, labels.per_class if labels else np.inf)
        nodes = forward(snapshot.method, inputs, x, encoded.graph.edges, readouts)
        candidate = Candidate(snapshot, extras.added_to(nodes, inputs), None)
        fitting = time.perf_counter()
        if labels:
            candidate = replace(candidate, head=settings.components_of(Head)[0](settings).fit(candidate.nodes, labels))
        if best is None or (candidate.val_accuracy or 0) >= (best.val_accuracy or 0):
            best = candidate
        if watch:
            watch(candidate)
        head_seconds += time.perf_counter() - fitting
    assert best is not None
    spent = time.perf_counter() - started - head_seconds
    if best.head and labels:
        best.head.finish(best.nodes, labels)
    _warn(best, snapshot)
    # The updates before a kill count too.
    return best, History(snapshot, max(spent, snapshot.seconds), time.perf_counter() - started - spent)


def _warn(kept: Candidate, last: Snapshot) -> None:
    if kept.readout in WITHOUT_TRAINING and len(kept.nodes.embeddings) > 1 and last.epoch:
        log.warning(
            "The trained embedding does not help here, in at least one seed. There the head falls back to `%s`: %s, "
            "with no training.",
            kept.readout,
            READOUTS[kept.readout],
        )
    if (recall := last.mining.recall) is not None and recall < WANTED_RECALL:
        log.warning(
            "The miner's index finds %.0f%% of the most similar rows, and close ones for the rest. ifl_search=exact "
            "finds all, in quadratic time.",
            100 * recall,
        )
