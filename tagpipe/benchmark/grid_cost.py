"""What a comparison would cost, for `compare --dry-run`. No weights are loaded, and nothing is written."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from tagpipe.benchmark.dataset import Dataset
from tagpipe.benchmark.study import Study
from tagpipe.config.component import Context
from tagpipe.config.method_name import MethodName
from tagpipe.config.model_spec import GIVEN, TFIDF, ModelSpec, model_label
from tagpipe.features.blocks import Block
from tagpipe.graph.trainer import Snapshot
from tagpipe.heads.base import Labels
from tagpipe.pipeline.encoded import EncodedGraph
from tagpipe.pipeline.features import Features, Model
from tagpipe.pipeline.fitting import fit_head, snapshots_of
from tagpipe.pipeline.sizing import GraphSize, sized_settings
from tagpipe.runtime.devices import free_memory
from tagpipe.runtime.errors import log

TRIAL_NODES = 3000
TRIAL_EPOCHS = 10
TFIDF_WIDTH = 256
USUAL_WIDTH = 768  # for a model whose width only its server knows


def grid_cost(study: Study) -> dict[str, Any]:
    """Return what `--json` prints. A part that several models share is encoded, and counted, once."""
    torch.optim.Adam([torch.zeros(1, requires_grad=True)]).step()  # its first use imports for seconds
    encoding, training = [], []
    for datasets in study.by_graph():
        graph, models = datasets[0].graph, datasets[0].models
        specs = dict.fromkeys(spec for model in models for spec in model.specs)
        parts = {spec: _encoding_cost(study, datasets[0], spec) for spec in specs}
        encoding += [facts for spec, facts in parts.items() if spec.name != GIVEN]
        width = round(np.mean([sum(parts[spec]["dim"] for spec in model.specs) for model in models]))
        repeats = len(models) * len(study.plan.seeds)
        for method in study.methods:
            seconds = repeats * _seconds_of_one_seed(study, datasets, method, width)
            runs = repeats * len(datasets)
            training.append({"data": graph.name, "method": str(method), "runs": runs, "estimated_seconds": seconds})
    return {
        "runs": sum(each["runs"] for each in training),
        "estimated_seconds": sum(each["estimated_seconds"] or 0 for each in encoding + training),
        "encoding": encoding,
        "training": training,
    }


def _encoding_cost(study: Study, dataset: Dataset, spec: ModelSpec) -> dict[str, Any]:
    graph = dataset.graph
    if spec.is_language_model:
        from tagpipe.features import inspection  # it imports transformers

        plan = inspection.plan(graph, [spec.updated(layer=None) if spec.layer == "auto" else spec], study.device)
        plan = {"estimated_seconds": None if plan["to_encode"] else 0.0, "dim": USUAL_WIDTH} | plan
    else:
        plan = {"dim": TFIDF_WIDTH if spec.name == TFIDF or graph.x is None else graph.x.shape[1]}
    keys = ("dim", "to_encode", "to_generate", "truncated_share", "estimated_seconds", "estimated_bytes")
    return {"data": graph.name, "model": model_label([spec])} | {key: plan.get(key) for key in keys}


def _seconds_of_one_seed(study: Study, datasets: Sequence[Dataset], method: MethodName, width: int) -> float:
    """Time a few epochs and each split's head on a sample of the graph with made-up features, and scale that up."""
    graph, random = datasets[0].graph, np.random.default_rng(0)
    size = GraphSize(len(graph), graph.edges.shape[1], width, free_memory(study.device))
    context, changes = Context(study.plan.preset, graph.name, len(graph)), study.changes(graph.name, "", method)
    nodes = np.sort(random.permutation(len(graph))[:TRIAL_NODES])
    sample, growth = graph.only(nodes), len(graph) / len(nodes)
    y = random.integers(len(graph.classes), size=len(nodes))
    x = random.standard_normal((len(nodes), width), np.float32)
    x += 2 / width**0.5 * random.standard_normal((len(graph.classes), width), np.float32)[y]
    features = Features(Model([ModelSpec(name=GIVEN)], GIVEN), [Block(x, {"model": GIVEN})])
    encoded = EncodedGraph(sample, features, study.device, None if datasets[0].domains is None else nodes % 2)

    with _quietly():
        settings = sized_settings(method, context, changes, size, study.device)
        epochs = getattr(settings, "epochs", 0)
        short = settings.updated(epochs=min(epochs, TRIAL_EPOCHS), checkpoints=1) if epochs else settings
        snapshots, seconds = list[Snapshot](), 0.0
        for dataset in datasets:
            split = next(filter(None, dataset.splits.values()))
            train, val = (max(round(len(part) / growth), 2 * len(graph.classes)) for part in (split.train, split.val))
            order = np.arange(len(nodes))
            labels = Labels.of_split(y, order[:train], order[train : train + val], split.selects)
            trains = not snapshots or study.classes[method].kind == "supervised"
            _, history = fit_head(
                encoded, short, snapshots_of(encoded, short, labels, 0) if trains else snapshots, labels, None
            )
            snapshots, updates = [history.last], history.last.seconds
            seconds += growth * history.head_seconds * (getattr(settings, "checkpoints", 1) if split.selects else 1)
            if trains:
                exact = getattr(settings, "negatives", None) == 0 and not getattr(settings, "batch_size", 0)
                seconds += growth * (history.train_seconds - updates)
                seconds += growth ** (2 if exact else 1) * updates * max(epochs / TRIAL_EPOCHS, 1)
    return seconds


@contextmanager
def _quietly() -> Iterator[None]:
    """A trial's warnings would be about the made-up features."""
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)
