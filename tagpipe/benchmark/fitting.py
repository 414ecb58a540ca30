"""One seed of one method: pre-train, choose on validation, and only then score on test."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
import torch

from tagpipe.benchmark.metrics import discrepancy, score_on_test
from tagpipe.benchmark.results import Checkpoint, Run
from tagpipe.config.settings import CONTROLS, SUPERVISED, MethodName, Settings
from tagpipe.data.graph import Split
from tagpipe.graph.checkpoint import CheckpointFile
from tagpipe.graph.inputs import Inputs
from tagpipe.graph.ops.search import WANTED_RECALL
from tagpipe.graph.readouts import candidate_readouts
from tagpipe.graph.trainer import Snapshot, pretrain
from tagpipe.heads.probe import Probe, choose_probe, finished, is_clearly_better, subsample_split
from tagpipe.runtime.arrays import UNLABELLED, Embeddings
from tagpipe.runtime.errors import log

LIBRARIES = ("tagpipe", "torch", "transformers", "sentence-transformers", "scikit-learn", "scipy", "numpy")
Watch = Callable[[Snapshot], None]


@dataclass(frozen=True, eq=False)
class Fit:
    """The snapshot, readout and probe that were chosen, and the run so far: it has no test scores yet."""

    run: Run
    snapshot: Snapshot
    probe: Probe | None
    mined: np.ndarray  # [2, pairs]: the nodes of IFL's last round

    @property
    def embeddings(self) -> Embeddings:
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

    @property
    def embeddings(self) -> Embeddings:
        return self.snapshot.embeddings[self.readout]


@cache
def library_versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}


def fit(
    inputs: Inputs,
    y: np.ndarray,
    split: Split | None,
    method: MethodName,
    settings: Settings,
    seed: int,
    *,
    device: torch.device | None = None,
    checkpoint: CheckpointFile | None = None,
    watch: Watch | None = None,
) -> Fit:
    """Without a split there is no probe, and without validation the last checkpoint and the first readout serve."""
    started, probe_seconds = time.perf_counter(), 0.0
    labels, labels_per_class = None, np.inf
    if split is not None:
        y = _only(y, split.train, split.val, split.in_domain_val)
        labels = _only(y, split.train) if method.base in SUPERVISED else None
        labels_per_class = len(split.train) / len(np.unique(y[split.train]))
    readouts = ["learned"] if method.base in CONTROLS else candidate_readouts(inputs, settings, labels_per_class)
    if split is None or not split.selects:
        readouts, settings = readouts[:1], settings.updated(checkpoints=1)

    best, checkpoints = None, []
    for snapshot in pretrain(
        inputs, method, settings, seed, readouts, labels=labels, device=device, checkpoint=checkpoint
    ):
        probing = time.perf_counter()
        candidate = (
            _Candidate(snapshot, readouts[0])
            if split is None
            else _best_readout(snapshot, y, subsample_split(split, y))
        )
        checkpoints.append(_record(candidate, inputs, y, split))
        if best is None or (candidate.val_accuracy or 0) >= (best[0].val_accuracy or 0):
            best = candidate, checkpoints[-1]
        if watch:
            watch(snapshot)
        probe_seconds += time.perf_counter() - probing
    assert best is not None
    (chosen, record), spent = best, time.perf_counter() - started - probe_seconds

    facts: dict[str, Any] = {}
    probe = chosen.probe
    if split is not None and probe is not None:
        probe = finished(probe, chosen.embeddings, y, split)
        facts = {
            "val_accuracy": probe.accuracy(chosen.embeddings, y, split.val),
            "probe_c": probe.c,
            "split_sizes": {"train": len(split.train), "val": len(split.val), "test": len(split.test)},
            "split_fingerprint": split.fingerprint,
        }
    if chosen.readout in ("features", "hops") and settings.readout == "auto":
        log.warning(
            "Smoothing does not help in at least one seed, so there the probe reads `%s`, with no training.",
            chosen.readout,
        )
    if (recall := snapshot.mining.recall) is not None and recall < WANTED_RECALL:
        log.warning(
            "IFL's index finds %.0f%% of the most similar rows, and close ones for the rest. ifl_search=exact finds "
            "all, in quadratic time.",
            100 * recall,
        )
    run = Run(
        seed=seed,
        discrepancy=record.discrepancy,
        train_seconds=max(spent, snapshot.seconds),  # the updates before a kill count too
        epoch_seconds=snapshot.seconds / snapshot.epoch if snapshot.epoch else None,
        probe_seconds=time.perf_counter() - started - spent,
        epoch=record.epoch,
        readout=chosen.readout,
        pairs=snapshot.mining.pairs,
        mining_recall=snapshot.mining.recall,
        losses=[round(loss, 5) for loss in snapshot.losses],
        checkpoints=checkpoints,
        device=(device or inputs.device).type,
        versions=library_versions(),
        **facts,
    )
    return Fit(run, chosen.snapshot, probe, inputs.anchor_nodes[snapshot.mining.mined])


def _only(y: np.ndarray, *parts: np.ndarray) -> np.ndarray:
    nodes, known = np.concatenate(parts), np.full_like(y, UNLABELLED)
    known[nodes] = y[nodes]
    return known


def _record(candidate: _Candidate, inputs: Inputs, y: np.ndarray, split: Split | None) -> Checkpoint:
    rows, probe, domains = candidate.embeddings, candidate.probe, inputs.domains
    return Checkpoint(
        epoch=candidate.snapshot.epoch,
        val_accuracy=candidate.val_accuracy,
        in_domain_val_accuracy=probe.accuracy(rows, y, split.in_domain_val) if probe and split else None,
        discrepancy=None if domains is None else discrepancy(rows, inputs.anchor_nodes, domains.cpu().numpy()),
        pairs=candidate.snapshot.mining.pairs,
    )


def _best_readout(snapshot: Snapshot, y: np.ndarray, split: Split) -> _Candidate:
    """The first readout, unless another is clearly better: a small validation set is mostly noise."""

    def candidates() -> Iterator[tuple[_Candidate, np.ndarray]]:
        for name, embeddings in snapshot.embeddings.items():
            probe, accuracy = choose_probe(embeddings, y, split)
            correct = probe.predict(embeddings, split.val) == y[split.val] if split.selects else np.zeros(1)
            yield _Candidate(snapshot, name, probe, accuracy), correct

    (first, baseline), *others = candidates()
    better = [candidate for candidate, correct in others if is_clearly_better(correct, baseline)]
    return max(better, key=lambda candidate: candidate.val_accuracy or 0, default=first)
