"""One seed of one method: pre-train, choose on validation, and only then score on test."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np

from tagpipe.core.errors import log
from tagpipe.core.results import Checkpoint, Run
from tagpipe.core.settings import MethodName, Settings
from tagpipe.core.types import UNLABELLED, Split
from tagpipe.evaluation.metrics import score_on_test
from tagpipe.evaluation.probe import Probe, calibrated, choose_probe, is_clearly_better
from tagpipe.graph.inputs import Inputs
from tagpipe.graph.loop import METHODS, Snapshot, pretrain
from tagpipe.graph.readouts import candidate_readouts

LIBRARIES = ("tagpipe", "torch", "transformers", "sentence-transformers", "scikit-learn", "scipy", "numpy")


@dataclass(frozen=True, eq=False)
class Fit:
    """The snapshot, readout and probe that were chosen, and the run so far: it has no test scores yet."""

    run: Run
    snapshot: Snapshot
    probe: Probe | None

    @property
    def embeddings(self) -> np.ndarray:
        return self.snapshot.embeddings[self.run.readout]

    def scored(self, y: np.ndarray, split: Split | None) -> Run:
        if split is None or self.probe is None:
            return self.run
        return self.run.updated(**score_on_test(self.probe, self.embeddings, y, split))


@dataclass(frozen=True, eq=False)
class _Candidate:
    snapshot: Snapshot
    readout: str
    probe: Probe | None = None
    val_accuracy: float | None = None


@cache
def library_versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}


def fit(inputs: Inputs, y: np.ndarray, split: Split | None, method: MethodName, settings: Settings, seed: int) -> Fit:
    """Without a split there is no probe, and without validation the last checkpoint and the first readout serve."""
    started, probe_seconds = time.perf_counter(), 0.0
    selects = split is not None and split.selects
    if split is not None:
        y = y.copy()
        y[split.test] = UNLABELLED
    labels_per_class = np.inf if split is None else len(split.train) / len(np.unique(y[split.train]))
    readouts = candidate_readouts(inputs, settings, labels_per_class) if METHODS[method.base].trains else ["learned"]
    if not selects:
        readouts, settings = readouts[:1], settings.updated(checkpoints=1)

    best, checkpoints = None, []
    for snapshot in pretrain(inputs, method, settings, seed, readouts):
        probing = time.perf_counter()
        candidate = _Candidate(snapshot, readouts[0]) if split is None else _best_readout(snapshot, y, split)
        checkpoints.append(Checkpoint(epoch=snapshot.epoch, val_accuracy=candidate.val_accuracy, pairs=snapshot.pairs))
        if best is None or (candidate.val_accuracy or 0) >= (best.val_accuracy or 0):
            best = candidate
        probe_seconds += time.perf_counter() - probing
    assert best is not None

    facts: dict[str, Any] = {}
    probe = best.probe
    if split is not None and probe is not None:
        if selects:
            probe = calibrated(probe, best.snapshot.embeddings[best.readout][split.val], y[split.val])
        sizes = {"train": len(split.train), "val": len(split.val), "test": len(split.test)}
        facts = {"probe_c": probe.c, "split_sizes": sizes, "split_fingerprint": split.fingerprint}
    if best.readout in ("features", "hops") and settings.readout == "auto":
        log.warning(
            "Smoothing does not help in at least one seed, so there the probe reads `%s`, with no training.",
            best.readout,
        )
    run = Run(
        seed=seed,
        val_accuracy=best.val_accuracy,
        train_seconds=time.perf_counter() - started - probe_seconds,
        probe_seconds=probe_seconds,
        epoch=best.snapshot.epoch,
        readout=best.readout,
        pairs=snapshot.pairs,
        losses=[round(loss, 5) for loss in snapshot.losses],
        checkpoints=checkpoints,
        device=inputs.device.type,
        versions=library_versions(),
        **facts,
    )
    return Fit(run, replace(best.snapshot, mined=snapshot.mined), probe)


def _best_readout(snapshot: Snapshot, y: np.ndarray, split: Split) -> _Candidate:
    """The first readout, unless another is clearly better: a small validation set is mostly noise."""

    def candidates() -> Iterator[tuple[_Candidate, np.ndarray]]:
        for name, embeddings in snapshot.embeddings.items():
            probe, accuracy = choose_probe(embeddings, y, split)
            correct = probe.predict(embeddings[split.val]) == y[split.val] if split.selects else np.zeros(1)
            yield _Candidate(snapshot, name, probe, accuracy), correct

    (first, baseline), *others = candidates()
    better = [candidate for candidate, correct in others if is_clearly_better(correct, baseline)]
    return max(better, key=lambda candidate: candidate.val_accuracy or 0, default=first)
