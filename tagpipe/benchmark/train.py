"""One method on one model's features of one graph, and the folder that `--out` makes of it.

Several processes train each seed together.
"""

from pathlib import Path

import numpy as np

from tagpipe.benchmark.results import RESULT_FILE, Result
from tagpipe.benchmark.runs import RunSpec, with_run
from tagpipe.benchmark.study import Study
from tagpipe.benchmark.verdicts import conclude
from tagpipe.config.plan import DEFAULT_SPLIT
from tagpipe.graph.readouts import READOUTS
from tagpipe.pipeline.estimator import Pipeline, all_labels
from tagpipe.pipeline.fitted import Embedded
from tagpipe.pipeline.predict import Prediction
from tagpipe.pipeline.saved import save_state
from tagpipe.runtime.arrays import UNLABELLED
from tagpipe.runtime.errors import TagpipeError, log
from tagpipe.runtime.files import new_folder, require_unused
from tagpipe.runtime.processes import process_group
from tagpipe.runtime.scratch import write_npy

FEW_LABELS = 500


def train(study: Study, out: Path | None = None) -> Result:
    """Every seed is scored. The first is the one that is saved: picking the best would pick the luckiest split."""
    dataset, method = study.datasets[0], study.methods[0]
    graph, scored = dataset.graph, all(dataset.splits.values())
    if len(study.datasets) > 1 or len(dataset.models) > 1 or len(study.methods) > 1:
        raise TagpipeError("train takes one graph, one model and one method. Use compare for several.")
    if out:
        require_unused(out)
    elif not graph.classes:
        raise TagpipeError(
            f"{graph.name} has no labels, so there is no score. Add --out DIR to get embeddings, or name the "
            "labels with --label-column."
        )
    if not graph.classes:
        log.warning("%s has no labels, so you get embeddings only. --label-column names them.", graph.name)
    elif (
        scored and study.plan.split == DEFAULT_SPLIT and (count := np.count_nonzero(graph.y != UNLABELLED)) < FEW_LABELS
    ):
        log.info(
            "The score is from a tenth of your %d labels, so it understates what all of them give. --split 60/20/20 "
            "comes closer, and `tagpipe label` uses them all.",
            count,
        )
    cell, first, checkpoints = None, None, []
    for seed, encoded in study.encoded(dataset, dataset.models[0]):
        spec = study.spec(dataset, encoded, method, seed)
        checkpoints.append(spec.checkpoint())
        run, pipeline = spec.run(checkpoints[-1], sampled=bool(out) and first is None)
        cell, first = with_run(cell or spec.cell, run, encoded), first or (spec, pipeline)
        if not scored:
            break  # further seeds would give nothing to compare
    assert cell is not None and first is not None
    result = conclude(study.plan, [cell])
    if out and process_group().is_main_process:
        _save(out, result, *first)
    for checkpoint in checkpoints:
        checkpoint.remove()
    return result


def _save(out: Path, result: Result, spec: RunSpec, pipeline: Pipeline) -> None:
    """For use, every known label counts: the head is chosen and fitted again, on the checkpoint that was kept."""
    graph = spec.dataset.graph
    if labels := all_labels(graph):
        pipeline._fit_encoded(spec.encoded, spec.method, spec.settings, labels, snapshots=[pipeline.kept_.snapshot])
    kept = pipeline.kept_
    with new_folder(out) as folder:
        result.save(folder / RESULT_FILE)
        save_state(pipeline.state_, folder)
        with (folder / "embeddings.npy").open("wb") as file:
            write_npy(file, kept.embeddings)
        if kept.head:
            Prediction.of(pipeline.state_, graph.ids, Embedded(kept.nodes)).to_csv(folder / "predictions.csv")
    log.info("embeddings.npy holds the readout `%s`: %s.", kept.readout, READOUTS[kept.readout])
    if kept.head and not kept.head.calibrated:
        log.warning("There are too few labels to calibrate on, so the confidences rank the nodes but are not chances.")
    elif kept.head and kept.head.estimate is not None and labels and spec.cell.kind != "supervised":
        message = "Cross-validation on all %s labels puts the saved pipeline's accuracy at about %.0f%%."
        log.info(message, f"{len(labels.train):,}", 100 * kept.head.estimate)
