"""What each diagnostic measures. They read any label, and are for the report alone: nothing is chosen on them."""

from collections.abc import Iterator
from math import exp
from typing import Any

import numpy as np
import torch
from sklearn.manifold import TSNE
from sklearn.preprocessing import normalize
from torch import Tensor

from tagpipe.benchmark.cells import Run
from tagpipe.benchmark.runs import RunSpec
from tagpipe.benchmark.tasks import Task
from tagpipe.data.domains import values_of
from tagpipe.data.shift import OWN_COLUMN
from tagpipe.graph.corrections.ifl import IFLCorrection
from tagpipe.graph.method import TrainedMethod
from tagpipe.graph.trainer import Snapshot
from tagpipe.ops.linalg import unit_rows
from tagpipe.pipeline.estimator import Pipeline
from tagpipe.runtime.arrays import UNLABELLED, dense

Measurement = dict[str, Any]
CLOSEST = 20  # other nodes beside the positive
BIAS_NODES = 300
MAP_NODES = 1000
TABLE_NODES = 2000
SIMILARITY_PAIRS = 20_000
REMOVALS: list[Measurement] = [{"removed_share": share} for share in (0.0, 0.25, 0.5, 0.75, 1.0)]
THRESHOLDS = (0.8, 0.85, 0.9, 0.95, 0.99)


def _sample(size: int, most: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(size)[:most])


def mined_pairs(spec: RunSpec, snapshot: Snapshot, gat: Pipeline) -> Measurement | None:
    """Measure the pairs of IFL's round at a snapshot, if any. `chance` is the same-class ratio of random pairs."""
    assert spec.settings.training is not None
    (ifl,) = (each for each in spec.settings.training.corrections() if isinstance(each, IFLCorrection))
    anchors = spec.task.anchors
    y = spec.task.graph.y
    if snapshot.epoch <= ifl.warmup:
        return None
    pairs = anchors[snapshot.mining.mined]
    rows = gat.prediction().rows
    first, second = y[pairs[:, (y[pairs] != UNLABELLED).all(axis=0)]]
    left, right = pairs[:, _sample(pairs.shape[1], SIMILARITY_PAIRS)]
    shares = np.bincount(y[anchors][y[anchors] != UNLABELLED])
    return {
        "mined_at": snapshot.epoch - 1 - (snapshot.epoch - 1 - ifl.warmup) % ifl.settings.ifl_interval,
        "epoch": snapshot.epoch,
        "pairs": snapshot.mining.pairs[ifl.name],
        "same_class_ratio": float((first == second).mean()) if len(first) else None,
        "chance": float(np.square(shares / shares.sum()).sum()),
        "supervised_similarity": _mean_cosine(rows[left], rows[right]) if len(left) else None,
    }


def _mean_cosine(left: np.ndarray, right: np.ndarray) -> float:
    return float((normalize(left) * normalize(right)).sum(axis=1).mean())


@torch.no_grad()
def _two_views(spec: RunSpec, pipeline: Pipeline) -> list[Tensor]:
    """What a loss would compare: the anchors' unit rows in two of `spec`'s views, through any projector."""
    inputs = pipeline.embedder_.inputs
    method = pipeline.embedder_.method
    augmented = spec.settings.components.method
    settings = spec.settings.training
    assert inputs and settings and isinstance(method, TrainedMethod) and issubclass(augmented, TrainedMethod)
    inputs = inputs.visible or inputs
    project = getattr(method.to(inputs.device), "projector", torch.nn.Identity())
    views = augmented.view_sampler(inputs, settings, torch.Generator().manual_seed(spec.seed)).draw()
    return [unit_rows(project(inputs.of_anchors(method.backbone(inputs.x, view)))).cpu() for view in views]


def sampling_bias(spec: RunSpec, gat: Pipeline) -> Iterator[Measurement]:
    """Under the supervised GAT: a node's cosine to its positive, and to the closest other nodes of the other view."""
    (u, v) = _two_views(spec, gat)
    anchors = spec.task.anchors
    for node in _sample(len(u), BIAS_NODES):
        cosines = v @ u[node]
        positive = float(cosines[node])
        cosines[node] = -torch.inf
        closest = cosines.topk(min(CLOSEST, len(u) - 1)).values.tolist()
        row = {"id": spec.task.graph.ids[anchors[node]], "twin": positive}
        yield row | {f"other_{rank}": cosine for rank, cosine in enumerate(closest, 1)}


def pair_table(spec: RunSpec, pipeline: Pipeline) -> Iterator[Measurement]:
    """The cross-domain pairs among a sample of nodes, and those that NaP would choose at the kept checkpoint."""
    settings = spec.settings.values()
    domains = spec.task.domains
    assert domains is not None
    at = _sample(len(domains), TABLE_NODES)
    u, v = (rows[at].numpy() for rows in _two_views(spec, pipeline))
    crossing = domains[at, None] != domains[at]
    nodes = spec.task.anchors[at]
    ranked = np.argsort(-(u @ (u if settings["nap_ranking"] == "within" else v).T)[crossing], kind="stable")
    count = round(settings["nap_ratio"] * len(ranked))
    x = dense(pipeline.embeddings_.features[nodes])
    cosines = {"input_cosine": normalize(x), "embedding_cosine": normalize(pipeline.prediction().rows[nodes])}
    cosines = {key: (rows @ rows.T)[crossing] for key, rows in cosines.items()}
    for kind, part in {"all": ranked, "chosen": ranked[:count], "unchosen": ranked[count:]}.items():
        yield {"kind": kind} | {key: float(each[part].mean()) if len(part) else None for key, each in cosines.items()}


def by_epoch(run: Run) -> Iterator[Measurement]:
    keys = {"epoch", "discrepancy", "val_accuracy", "in_domain_val_accuracy"}
    return (point.model_dump(include=keys) for point in run.checkpoints)


def embedding_map(task: Task, domains: str | None, pipeline: Pipeline) -> Iterator[Measurement]:
    graph = task.graph
    nodes = _sample(len(task.graph), MAP_NODES)
    rows = normalize(pipeline.prediction().rows[nodes])
    places = np.pad(rows, ((0, 0), (0, 1)))[:, :2]
    if len(np.unique(rows, axis=0)) > 10 and rows.shape[1] > 2:
        places = TSNE(perplexity=min(30, len(rows) / 4), max_iter=500, random_state=0).fit_transform(rows)
    names = _domain_names(task, domains)
    for node, (x, y) in zip(nodes, places.tolist(), strict=True):
        label = "" if graph.y[node] == UNLABELLED else graph.classes[graph.y[node]]
        yield {"id": graph.ids[node], "x": x, "y": y, "label": label, "domain": names[node]}


def _domain_names(task: Task, domains: str | None) -> np.ndarray:
    names = np.full(len(task.graph), "", object)
    shift = task.shift
    if task.domains is None:
        return names
    values = values_of(task.graph, domains or OWN_COLUMN)
    anchors = task.anchors
    groups = [anchors[task.domains == code] for code in range(task.domains.max() + 1)]
    for nodes in groups:
        names[nodes] = values.span(nodes)
    if shift:
        names[shift.val] = "(validation)"
        names[np.concatenate(list(shift.tests.values()))] = "(test)"
    return names


def schedules(epochs: int) -> list[Measurement]:
    """A grid of M and K, in proportion to the epochs."""
    warmups = sorted({epochs * quarters // 4 for quarters in (1, 2, 3)})
    intervals = sorted({max(1, epochs // parts) for parts in (20, 10, 4)})
    return [{"ifl_warmup": warmup, "ifl_interval": interval} for warmup in warmups for interval in intervals]


def thresholds(temperature: float) -> list[Measurement]:
    """The paper's values of t. Where τ puts them out of reach, the same shares of what orthogonal rows allow."""
    reach = 1.0 if temperature <= 0.5 else 1 - exp(-1 / temperature)
    return [{"ifl_threshold": round(reach * share, 3)} for share in THRESHOLDS]
