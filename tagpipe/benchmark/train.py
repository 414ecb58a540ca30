"""One method on one model's features of one graph, and the folder that `--out` makes of it.

Several processes train each seed together.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from tagpipe.benchmark.fitting import Fit
from tagpipe.benchmark.results import RESULT_FILE, Result
from tagpipe.benchmark.runs import checkpoint_of, run_once, with_run
from tagpipe.benchmark.study import Study
from tagpipe.benchmark.subject import Prepared
from tagpipe.benchmark.verdicts import conclude
from tagpipe.config.plan import DEFAULT_SPLIT
from tagpipe.config.settings import MethodName
from tagpipe.heads.probe import MOST_FOR_FITTING, capped_class_weights, fit_probes, sample_with_every_class
from tagpipe.pipeline.predict import Prediction
from tagpipe.pipeline.saved import Pipeline, pinned_specs
from tagpipe.runtime.arrays import UNLABELLED
from tagpipe.runtime.errors import TagpipeError, log
from tagpipe.runtime.files import new_folder, require_unused
from tagpipe.runtime.processes import process_group
from tagpipe.runtime.scratch import write_npy

FEW_LABELS = 500


def train(study: Study, out: Path | None = None) -> Result:
    """Every seed is scored. The first is the one that is saved: picking the best would pick the luckiest split."""
    subject, method = study.subjects[0], study.methods[0]
    if len(study.subjects) > 1 or len(subject.models) > 1 or len(study.methods) > 1:
        raise TagpipeError("train takes one graph, one model and one method. Use compare for several.")
    if out:
        require_unused(out)
    elif not subject.graph.classes:
        raise TagpipeError(
            f"{subject.graph.name} has no labels, so there is no score. Add --out DIR to get embeddings, or name the "
            "labels with --label-column."
        )
    if not subject.graph.classes:
        log.warning("%s has no labels, so you get embeddings only. --label-column names them.", subject.graph.name)
    elif study.plan.split == DEFAULT_SPLIT and (labels := np.count_nonzero(subject.graph.y != UNLABELLED)) < FEW_LABELS:
        log.info(
            "The score is from a tenth of your %d labels, so it understates what all of them give. --split 60/20/20 "
            "comes closer.",
            labels,
        )
    cell, first, checkpoints = study.empty_cell(subject, subject.models[0], method), None, []
    for seed, prepared in study.prepare(subject, subject.models[0]):
        settings = study.settings(prepared, method)
        cell = cell.updated(settings=settings.used_by(method))
        checkpoints.append(checkpoint_of(cell, prepared, seed))
        run, fitted = run_once(prepared, method, settings, seed, checkpoints[-1], sampled=bool(out) and first is None)
        cell, first = with_run(cell, run, prepared), first or (prepared, fitted)
        if not subject.graph.classes:
            break  # further seeds would give nothing to compare
    result = conclude(study.plan, [cell])
    if out and first and process_group().is_main_process:
        _save(out, result, _pipeline(study, method, *first), *first)
    for checkpoint in checkpoints:
        checkpoint.remove()
    return result


def _pipeline(study: Study, method: MethodName, prepared: Prepared, fitted: Fit) -> Pipeline:
    graph, features, probe = prepared.subject.graph, prepared.features, fitted.probe
    if probe is not None:
        # For use, every known label counts. C shrinks as the labels grow, which keeps the penalty on each label,
        # and with it the scale of the logits that was calibrated on validation.
        known = sample_with_every_class(np.flatnonzero(graph.y != UNLABELLED), graph.y, MOST_FOR_FITTING)
        c = probe.c * min(fitted.run.split_sizes["train"], MOST_FOR_FITTING) / len(known)
        (refitted,) = fit_probes(fitted.embeddings[known], graph.y[known], [c], capped_class_weights(graph.y[known]))
        probe = replace(refitted, sharpness=probe.sharpness)
    return Pipeline(
        specs=pinned_specs(features),
        recipes=features.recipes,
        tfidf=features.tfidf,
        scaler=prepared.scaler,
        method=method,
        settings=study.settings(prepared, method),
        weights={key: value.numpy() for key, value in fitted.snapshot.weights.items()},
        readout=fitted.run.readout,
        probe=probe,
        classes=list(graph.classes),
    )


def _save(out: Path, result: Result, pipeline: Pipeline, prepared: Prepared, fitted: Fit) -> None:
    with new_folder(out) as folder:
        result.save(folder / RESULT_FILE)
        pipeline.save(folder)
        with (folder / "embeddings.npy").open("wb") as file:
            write_npy(file, fitted.embeddings)
        if pipeline.probe is not None:
            prediction = Prediction.of(pipeline, prepared.subject.graph.ids, fitted.embeddings)
            (folder / "predictions.csv").write_text(prediction.to_csv(), encoding="utf-8", newline="")
