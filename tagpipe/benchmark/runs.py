"""One seed of one cell: hide the test labels, fit a pipeline, and only then score it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np

from tagpipe.benchmark.dataset import Dataset
from tagpipe.benchmark.marks import is_below_majority
from tagpipe.benchmark.metrics import discrepancy, score_on_test, score_on_validation
from tagpipe.benchmark.results import Cell, Checkpoint, Run
from tagpipe.benchmark.samples import take_samples
from tagpipe.config.method_name import MethodName
from tagpipe.data.classes import class_texts
from tagpipe.data.graph import Split
from tagpipe.graph.checkpoint import CheckpointFile
from tagpipe.graph.trainer import Snapshot
from tagpipe.heads.base import Head, Labels
from tagpipe.pipeline.encoded import EncodedGraph
from tagpipe.pipeline.estimator import Pipeline
from tagpipe.pipeline.fitting import Candidate, Watch
from tagpipe.runtime.errors import log, recorded_warnings
from tagpipe.runtime.files import digest

LIBRARIES = ("tagpipe", "torch", "transformers", "sentence-transformers", "scikit-learn", "scipy", "numpy")


@cache
def library_versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}


@dataclass(frozen=True, eq=False)
class RunSpec:
    """Everything that decides a run."""

    dataset: Dataset
    encoded: EncodedGraph
    cell: Cell  # of which only the names count
    settings: Any
    seed: int
    snapshots: Sequence[Snapshot] | None = None  # of a pre-training that several splits share

    @property
    def method(self) -> MethodName:
        return MethodName.parse(self.cell.method)

    @property
    def split(self) -> Split | None:
        return self.dataset.splits[self.seed]

    @property
    def selects(self) -> bool:
        return self.split is not None and self.split.selects

    @property
    def labels(self) -> Labels | None:
        split = self.split
        return Labels.of_split(self.dataset.graph.y, split.train, split.val, split.selects) if split else None

    def changed(self, **changes: Any) -> "RunSpec":
        return replace(self, settings=self.settings.updated(**changes))

    def key(self, settings: dict[str, Any] | None = None) -> str:
        """The name of its stored result. That also records the versions of the components' arithmetic."""
        fields = {"data_fingerprint", "method", "domains", "split"} | ({"roles"} if self.cell.roles else set())
        decisive = self.cell.model_dump(mode="json", include=fields)
        decisive["settings"] = self.settings.decisive() if settings is None else settings
        if self.settings.components_of(Head)[0].extra_inputs(self.settings).class_names:
            decisive["class_names"] = class_texts(self.dataset.graph)
        return digest([decisive, self.encoded.features.recipes, self.seed, self.split and self.split.fingerprint])

    def checkpoint(self) -> CheckpointFile:
        return CheckpointFile(digest([self.key(), self.settings.versions(), library_versions()]))

    def fit(self, checkpoint: CheckpointFile | None = None, watch: Watch | None = None) -> tuple[Run, Pipeline]:
        """The run so far has no test scores, and the pipeline has seen no test label."""
        encoded, split, y, points = self.encoded, self.split, self.dataset.graph.y, list[Checkpoint]()

        def record(candidate: Candidate) -> None:
            points.append(self._checkpoint_scores(candidate))
            if watch:
                watch(candidate)

        pipeline = Pipeline(encoded.features.model.label, self.cell.method, seed=self.seed, device=str(encoded.device))
        with recorded_warnings() as warnings:
            pipeline._fit_encoded(
                encoded,
                self.method,
                self.settings,
                self.labels,
                checkpoint=checkpoint,
                snapshots=self.snapshots,
                watch=record,
            )
        kept, (last, train_seconds, head_seconds) = pipeline.kept_, pipeline.history_
        run = Run(
            seed=self.seed,
            discrepancy=next(point.discrepancy for point in points if point.epoch == kept.snapshot.epoch),
            train_seconds=train_seconds,
            epoch_seconds=last.seconds / last.epoch if last.epoch else None,
            probe_seconds=head_seconds,
            epoch=kept.snapshot.epoch,
            readout=kept.readout,
            pairs=last.mining.pairs,
            mining_recall=last.mining.recall,
            losses=[round(loss, 5) for loss in last.losses],
            checkpoints=points,
            features=encoded.features.recipes,
            warnings=warnings,
            device=encoded.device.type,
            versions=library_versions(),
        )
        if split and kept.head:
            sizes = {"train": len(split.train), "val": len(split.val), "test": len(split.test)}
            facts = score_on_validation(kept.head, kept.nodes, y, split) | kept.head.run_facts()
            run = run.updated(split_sizes=sizes, split_fingerprint=split.fingerprint, **facts)
        return run, pipeline

    def _checkpoint_scores(self, candidate: Candidate) -> Checkpoint:
        head, split, domains, y = candidate.head, self.split, self.encoded.domains, self.dataset.graph.y
        return Checkpoint(
            epoch=candidate.snapshot.epoch,
            val_accuracy=candidate.val_accuracy,
            in_domain_val_accuracy=head.accuracy(candidate.nodes, y, split.in_domain_val) if head and split else None,
            discrepancy=None if domains is None else discrepancy(candidate.embeddings, self.anchors, domains),
            pairs=candidate.snapshot.mining.pairs,
        )

    @property
    def anchors(self) -> np.ndarray:
        return self.encoded.inputs(self.settings).anchor_nodes

    def run(
        self, checkpoint: CheckpointFile | None = None, sampled: bool = False, watch: Watch | None = None
    ) -> tuple[Run, Pipeline]:
        """Fit, and score on test. A `sampled` run also keeps material for the report."""
        (run, pipeline), graph, split = self.fit(checkpoint, watch), self.dataset.graph, self.split
        kept = pipeline.kept_
        if split and kept.head:
            run = _with_majority_warning(run.updated(**score_on_test(kept.head, kept.nodes, graph.y, split)), self.cell)
        if sampled:
            run = run.updated(
                samples=take_samples(graph, kept.embeddings, self.anchors[pipeline.history_.last.mining.mined])
            )
        if self.cell.is_trained:
            score = "" if run.val_accuracy is None else f"validation {run.val_accuracy:.1%} at epoch {run.epoch}, "
            pairs = "".join(f", {count:,} {name} pairs" for name, count in run.pairs.items())
            pairs += "" if run.mining_recall is None else f" (index recall {run.mining_recall:.0%})"
            log.info("%s, %s, seed %d: %s%.1f s%s", graph.name, self.method, self.seed, score, run.train_seconds, pairs)
        return run, pipeline


def _with_majority_warning(run: Run, cell: Cell) -> Run:
    if not is_below_majority(run):
        return run
    message = (
        f"On {cell.data}, {cell.method} with {cell.model} scores below the majority class in at least one seed: always "
        "giving the commonest test label would be more accurate. Read its macro-F1, or ROC-AUC, beside it."
    )
    log.warning("%s", message)
    return run.updated(warnings=[*run.warnings, message])


def with_run(cell: Cell, run: Run, encoded: EncodedGraph) -> Cell:
    cost = sum(block.cost_seconds for block in encoded.features.blocks)
    run = run.updated(truncated_share=max(encoded.features.truncated_shares))
    return cell.updated(runs=[*cell.runs, run], encoding_seconds=max(cell.encoding_seconds, cost))
