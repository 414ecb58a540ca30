"""One seed of one cell: hide the test labels, fit a pipeline, and only then score it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from typing import Any

from tagpipe.benchmark.discrepancy import discrepancy
from tagpipe.benchmark.marks import is_below_majority
from tagpipe.benchmark.results import Cell, Checkpoint, Cost, Run
from tagpipe.benchmark.samples import take_samples
from tagpipe.benchmark.tasks import Task
from tagpipe.config.plan import Plan, Score
from tagpipe.data.classes import class_texts
from tagpipe.graph.checkpoint import CheckpointFile
from tagpipe.pipeline.class_names import sentence_encoder
from tagpipe.pipeline.embedder import Embedder
from tagpipe.pipeline.estimator import Pipeline
from tagpipe.pipeline.featurizer import Featurizer
from tagpipe.pipeline.run_settings import RunSettings
from tagpipe.runtime.devices import choose_device
from tagpipe.runtime.errors import log, recorded_warnings
from tagpipe.runtime.files import digest

LIBRARIES = ("tagpipe", "torch", "transformers", "sentence-transformers", "scikit-learn", "scipy", "numpy")


@cache
def library_versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}


@dataclass(frozen=True, eq=False)
class RunSpec:
    """Everything that decides a run."""

    task: Task
    featurizer: Featurizer  # a fitted one
    cell: Cell  # with no settings and no runs yet
    settings: RunSettings
    seed: int
    plan: Plan

    def changed(self, **changes: Any) -> "RunSpec":
        return replace(self, settings=self.settings.updated(**changes))

    def key(self, settings: Mapping[str, Any] | None = None) -> str:
        """Return the name of its stored result, by these settings or else by its own."""
        fields = {"data_fingerprint", "method", "domains", "split"} | ({"roles"} if self.cell.roles else set())
        named = self.cell.model_dump(mode="json", include=fields) | {"settings": settings or self.settings.recorded()}
        if self.settings.head.reads_class_names:
            named["class_names"] = class_texts(self.task.graph)
            if spec := sentence_encoder(self.featurizer):
                named["sentence_encoder"] = spec.name
        if self.cell.reads_like:
            named["cut_texts"] = self.task.graph.fingerprint
        if self.plan.task == "links":  # it chooses the readout
            named["score"] = self.plan.score
        return digest([named, self.featurizer.recipes, self.seed, self.task.fingerprint(self.seed)])

    def checkpoint(self) -> CheckpointFile:
        return CheckpointFile(digest([self.key(), self.settings.versions(), library_versions()]))

    def pretrain(self, checkpoint: CheckpointFile | None = None) -> Embedder:
        embedder = Embedder(self.settings, self.seed, self.plan.device)
        inputs = self.task.inputs(self.featurizer, embedder.inputs_device)
        return embedder.fit(inputs, self.task.labels(self.seed), checkpoint)

    def fit(self, embedder: Embedder, on_checkpoint: Callable[[Pipeline], None] | None = None) -> tuple[Run, Pipeline]:
        """Fit the head. The run has no test scores yet, and the pipeline has seen no test label."""
        plan, points = self.plan, list[Checkpoint]()
        options: dict[str, Any] = {"preset": plan.preset, "domains": plan.domains, "device": plan.device}
        pipeline = Pipeline(self.featurizer, embedder, settings=self.settings, seed=self.seed, **options)

        def record(pipeline: Pipeline) -> None:
            points.append(self._checkpoint_scores(pipeline))
            if on_checkpoint:
                on_checkpoint(pipeline)

        with recorded_warnings() as warnings:
            labels, graph = self.task.labels(self.seed), self.task.graph
            choose = self.task.choose_readout if self.task.is_scored else None
            pipeline.fit(graph if labels else graph.unlabelled(), labels, choose=choose, on_checkpoint=record)
        last, epoch = embedder.snapshots[-1], pipeline.embedder_.epoch
        run = Run(
            seed=self.seed,
            discrepancy=next(point.discrepancy for point in points if point.epoch == epoch),
            train_seconds=embedder.seconds + pipeline.seconds_["embedding"],
            epoch_seconds=last.seconds / last.epoch if last.epoch else None,
            probe_seconds=pipeline.seconds_["head"],
            epoch=epoch,
            readout=pipeline.readout_,
            pairs=last.mining.pairs,
            mining_recall=last.mining.recall,
            losses=[round(loss, 5) for loss in last.losses],
            checkpoints=points,
            features=list(self.featurizer.recipes),
            truncated_share=self.featurizer.truncated_share,
            split_fingerprint=self.task.fingerprint(self.seed),
            warnings=list(dict.fromkeys([*embedder.warnings, *warnings])),
            device=choose_device(plan.device).type,
            versions=library_versions(),
        )
        return run.updated(**self.task.validation_scores(pipeline, self.seed)), pipeline

    def _checkpoint_scores(self, pipeline: Pipeline) -> Checkpoint:
        task, head, embeddings, embedder = self.task, pipeline.head_, pipeline.embeddings_, pipeline.embedder_
        point = Checkpoint(epoch=embedder.epoch, pairs=embedder.snapshot.mining.pairs)
        if head:
            in_domain = head.accuracy(embeddings, task.graph.y, task.splits[self.seed].in_domain_val)
            point = point.updated(val_accuracy=head.val_accuracy, in_domain_val_accuracy=in_domain)
        if task.domains is not None:
            point = point.updated(discrepancy=discrepancy(embeddings[pipeline.readout_], task.anchors, task.domains))
        return point

    def test(self, run: Run, pipeline: Pipeline, sampled: bool = False) -> Run:
        """Score a fitted pipeline on test. A `sampled` run also keeps material for the report."""
        task = self.task
        run = _with_majority_warning(run.updated(**task.test_scores(pipeline, self.seed)), self.cell)
        if sampled:
            mined = task.anchors[pipeline.embedder_.snapshots[-1].mining.mined]
            run = run.updated(samples=take_samples(task.graph, pipeline.embeddings_[pipeline.readout_], mined))
        if self.settings.trains:
            log.info(
                "%s, %s, seed %d: %s", task.graph.name, self.cell.method, self.seed, _progress(run, self.plan.score)
            )
        return run

    def cell_with(self, runs: Sequence[Run]) -> Cell:
        featurizer = self.featurizer
        cost = Cost(width=featurizer.width, truncated_share=featurizer.truncated_share, **featurizer.spent._asdict())
        return self.cell.updated(settings=self.settings.recorded(), encoding_seconds=cost.seconds, cost=cost, runs=runs)


def _progress(run: Run, score: Score) -> str:
    validation = run.scored(score, "val")
    parts = [] if validation is None else [f"validation {validation:.1%} at epoch {run.epoch}"]
    parts += [f"{run.train_seconds:.1f} s", *(f"{count:,} {name} pairs" for name, count in run.pairs.items())]
    recall = "" if run.mining_recall is None else f" (index recall {run.mining_recall:.0%})"
    return ", ".join(parts) + recall


def _with_majority_warning(run: Run, cell: Cell) -> Run:
    if not is_below_majority(run):
        return run
    message = (
        f"On {cell.data}, {cell.method} with {cell.model} scores below the majority class in at least one seed: always "
        "giving the commonest test label would be more accurate. Read its macro-F1, or ROC-AUC, beside it."
    )
    log.warning("%s", message)
    return run.updated(warnings=[*run.warnings, message])
