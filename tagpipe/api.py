"""The commands as functions, on objects in memory. Import them from `tagpipe`.

Wherever a function takes `data`, that is anything `load` takes, or what it returned. Keyword options have the names
of the command line's flags.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from tagpipe.benchmark import compare as grid
from tagpipe.benchmark import train as training
from tagpipe.benchmark.metrics import score_on_test
from tagpipe.benchmark.results import Result, Run
from tagpipe.benchmark.study import Study
from tagpipe.config.model_spec import ModelOptions
from tagpipe.config.plan import COMPARE_DEFAULTS, DEFAULT_METHOD, DEFAULT_SPLIT, Plan, Splitting
from tagpipe.config.reading import Reading
from tagpipe.data.graph import TextGraph
from tagpipe.data.readers.feature_files import compact
from tagpipe.data.shift import Shift
from tagpipe.data.sources import load_graph
from tagpipe.data.splits import make_split
from tagpipe.features.encoders.callable import Encoder
from tagpipe.heads.probe import choose_probe, finished, subsample_split
from tagpipe.pipeline import predict as predicting
from tagpipe.pipeline.export import fixed_layers
from tagpipe.pipeline.features import Model, featurise
from tagpipe.runtime.devices import choose_device, deterministic
from tagpipe.runtime.errors import TagpipeError

if TYPE_CHECKING:
    from torch_geometric.data import Data


def load(data: Any, edges: Any = None, **reading: Any) -> TextGraph:
    """Read a graph.

    Args:
        data: a catalogue name, a path, a PyG `Data`, or a table of nodes (a DataFrame or a `datasets.Dataset`).
        edges: the table of edges that goes with a table of nodes: a path, a DataFrame or a Dataset.
        reading: `id_column`, `text_column`, `label_column` and the other options of docs/data.md.
    """
    paths = {key: str(value) for key, value in reading.items() if isinstance(value, Path)}
    return load_graph(data, Reading.parse(reading | paths, "option"), edges)


def encode(data: Any, model: str | Encoder | None = None, *, device: str = "auto", **options: Any) -> "Data":
    """The graph as a PyG `Data` whose `x` holds the pooled vectors. A `Data` comes back as a copy with a new `x`.

    `model` is a name, a folder, or any function or object with `encode` that turns a list of texts into rows.
    `options` are `prompt`, `pooling`, `layer`, `max_length` and the others of docs/models.md.
    """
    graph, chosen = load_graph(data), choose_device(device)
    wanted = Model.of(_named(model), graph, ModelOptions.parse(options, "option").model_dump(exclude_defaults=True))
    rows = featurise(graph, fixed_layers(graph, wanted, chosen, DEFAULT_SPLIT), chosen).joined
    x = np.asarray(rows)
    if not hasattr(data, "node_stores"):
        return graph.to_data(x)
    copy = data.clone()
    copy.x = torch.from_numpy(x).to(data.edge_index.device)
    return copy


def pretrain(
    data: Any, model: str | Encoder | None = None, method: str = DEFAULT_METHOD, *, seed: int = 0, **options: Any
) -> np.ndarray:
    """Embeddings of shape [nodes, width], from the last epoch. No label is read. `options` are `train`'s."""
    study = _study([data], [model], options | {"methods": [method], "seeds": [seed]}, labelled=False)
    (subject,), (name,) = study.subjects, study.methods
    ((_, prepared),) = study.prepare(subject, subject.models[0])
    with deterministic(study.plan.deterministic):
        return np.asarray(prepared.fit(name, study.settings(prepared, name), seed).embeddings)


def probe(data: Any, embeddings: Any, *, split: str = DEFAULT_SPLIT, seed: int = 0, **domains: Any) -> Run:
    """Score any embeddings, one row a node, with the probe and the split that `train` uses for this seed.

    `domains` are the options that name them, for `split="domains"`.
    """
    graph = load_graph(data)
    rows = compact(
        embeddings.detach().float().cpu() if isinstance(embeddings, torch.Tensor) else embeddings, "embeddings"
    )
    if rows.shape[0] != len(graph):
        raise TagpipeError(f"There are {rows.shape[0]} embeddings for {len(graph)} nodes. Give one row a node.")
    asked = Splitting.parse({"split": split, **domains}, "option")
    nodes = (Shift.of(graph, asked).split if asked.is_shifted else make_split)(graph, split, seed)
    chosen = finished(choose_probe(rows, graph.y, subsample_split(nodes, graph.y))[0], rows, graph.y, nodes)
    run = Run(seed=seed, train_seconds=0, epoch=0, readout="given", probe_c=chosen.c)
    return run.updated(
        val_accuracy=chosen.accuracy(rows, graph.y, nodes.val), **score_on_test(chosen, rows, graph.y, nodes)
    )


def train(
    data: Any,
    model: str | Encoder | None = None,
    method: str = DEFAULT_METHOD,
    *,
    out: str | Path | None = None,
    **options: Any,
) -> Result:
    """Encode, pre-train and probe, once for each seed. `out` is a new folder for the result and the trained pipeline.

    `options` are `preset`, `seeds`, `split`, `domains`, `settings` (a dict), `device`, and those of `encode`.
    """
    study = _study([data], [model], options | {"methods": [method]})
    with deterministic(study.plan.deterministic):
        return training.train(study, Path(out) if out else None)


def compare(
    data: Any,
    models: str | Sequence[str | Encoder] = (),
    methods: str | Sequence[str] = DEFAULT_METHOD,
    *,
    out: str | Path | None = None,
    **options: Any,
) -> Result:
    """Every method on every model, on one graph or a list of them, beside the controls unless `controls=False`.

    With `out`, finished runs are kept there and never repeated. `options` are `train`'s.
    """
    listed = models.split(",") if isinstance(models, str) else models
    study = _study(
        data if isinstance(data, list) else [data], listed, {**COMPARE_DEFAULTS, **options, "methods": methods}
    )
    with deterministic(study.plan.deterministic):
        return grid.compare(study, Path(out) if out else None)


def predict(
    run: str | Path, data: Any, *, encoder: Encoder | None = None, device: str = "auto", trust_remote_code: bool = False
) -> predicting.Prediction:
    """Embed and label a graph with the pipeline that `train` saved in `run`.

    `encoder` is needed only if the run was trained with a Python object as its model.
    """
    graph = predicting.read_for(Path(run), data, {})
    return predicting.predict(Path(run), graph, choose_device(device), encoder, trust_remote_code)


def _named(model: Any) -> Any:
    return str(model) if isinstance(model, Path) else model


def _study(sources: Sequence[Any], models: Sequence[Any], options: Mapping[str, Any], labelled: bool = True) -> Study:
    given = [_named(model) for model in models if model is not None]
    # A result's plan names what can be named, so that the command line can repeat it.
    named = {
        "data": [str(source) for source in sources] if all(isinstance(each, str | Path) for each in sources) else None,
        "models": given if all(isinstance(each, str) for each in given) else None,
    }
    return Study(Plan.layered(options, named), sources, given, labelled=labelled)
