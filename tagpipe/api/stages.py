"""The stages one at a time: `encode`, `pretrain` and `probe`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch

from tagpipe.api.keywords import Domains, given_options, study_of
from tagpipe.api.load_function import load
from tagpipe.benchmark.metrics import score_on_test
from tagpipe.benchmark.results import Run
from tagpipe.config.component import Preset
from tagpipe.config.model_spec import Dtype, ModelOptions, Pooling
from tagpipe.config.plan import DEFAULT_METHOD, DEFAULT_SPLIT, Splitting
from tagpipe.config.settings import merged
from tagpipe.data.readers.feature_files import compact
from tagpipe.data.shift import Shift
from tagpipe.data.splits import make_split
from tagpipe.features.encoders.callable import Encoder
from tagpipe.graph.method import Method
from tagpipe.graph.nn.pyg_network import Network
from tagpipe.graph.readouts import READOUTS
from tagpipe.heads.base import Embeddings, Labels
from tagpipe.heads.probe import Probe
from tagpipe.pipeline.export import fixed_layers
from tagpipe.pipeline.features import Model, featurise
from tagpipe.runtime import devices
from tagpipe.runtime.arguments import checks_arguments
from tagpipe.runtime.errors import TagpipeError, log
from tagpipe.runtime.seeds import parse_seeds

if TYPE_CHECKING:
    from torch_geometric.data import Data


@checks_arguments()
def encode(
    data: Any,
    model: str | Path | Encoder | None = None,
    *,
    device: str = "auto",
    edges: Any = None,
    prompt: str | Path | None = None,
    prompt_name: str | None = None,
    pooling: Pooling | None = None,
    layer: int | Literal["auto"] | None = None,
    max_length: int | None = None,
    max_characters: int | None = None,
    revision: str | None = None,
    dtype: Dtype | None = None,
    device_map: str | None = None,
    trust_remote_code: bool = False,
    endpoint: str | None = None,
    generator: str | None = None,
) -> "Data":
    """The graph as a PyG `Data` whose `x` holds the pooled vectors. A `Data` comes back as a copy with a new `x`.

    Args:
        data: Anything that `load` takes, or what it returned.
        model: A name, a folder, a loaded Hugging Face model, or a function from a list of texts to rows.
        device: `cpu`, `cuda`, `cuda:N` or `mps`. By default, the best one present.
        edges: As for `load`.
        prompt: A template's name, or a .toml file.
        prompt_name: One of the repository's named prompts, to put first.
        pooling: By default, the repository's own, or else the mean.
        layer: An index into `hidden_states`, or `auto` to choose on validation. By default, the last.
        max_length: Tokens in a prompt.
        max_characters: Cut longer texts before a server sees them.
        revision: A commit, tag or branch on the Hub.
        dtype: The number type that the model runs in.
        device_map: `auto` spreads a model that does not fit over GPUs and memory.
        trust_remote_code: Run the Python code that comes with a model.
        endpoint: An OpenAI-compatible server that runs the model.
        generator: The instruction model of a generating prompt.

    Example:
        >>> tagpipe.encode(graph, lambda texts: [[len(text), text.count("e")] for text in texts]).x.shape[1]
        2
    """
    options = ModelOptions.parse(given_options(locals(), ModelOptions.model_fields), "option")
    graph, chosen = load(data, edges), devices.choose_device(device)
    wanted = Model.of(
        str(model) if isinstance(model, Path) else model, graph, options.model_dump(exclude_defaults=True)
    )
    x = np.asarray(featurise(graph, fixed_layers(graph, wanted, chosen, DEFAULT_SPLIT), chosen).joined)
    if not hasattr(data, "node_stores"):
        return graph.to_data(x)
    copy = data.clone()
    copy.x = torch.from_numpy(x).to(data.edge_index.device)
    return copy


@checks_arguments(without_effect=("seeds", "models", "methods", "controls", "trials", "only"))
def pretrain(
    data: Any,
    model: str | Path | Encoder | None = None,
    method: str | type[Method] = DEFAULT_METHOD,
    *,
    backbone: str | Network | None = None,
    preset: Preset = "default",
    settings: Mapping[str, Any] | None = None,
    method_settings: Mapping[str, Mapping[str, Any]] | None = None,
    seed: int = 0,
    split: str = DEFAULT_SPLIT,
    domains: str | None = None,
    source_domains: Domains = None,
    val_domains: Domains = None,
    test_domains: Domains = None,
    hide_other_domains: bool = False,
    device: str = "auto",
    deterministic: bool = False,
    edges: Any = None,
    prompt: str | Path | None = None,
    prompt_name: str | None = None,
    pooling: Pooling | None = None,
    layer: int | Literal["auto"] | None = None,
    max_length: int | None = None,
    max_characters: int | None = None,
    revision: str | None = None,
    dtype: Dtype | None = None,
    device_map: str | None = None,
    trust_remote_code: bool = False,
    endpoint: str | None = None,
    generator: str | None = None,
    features: str | Path | None = None,
    features_in_order: bool = False,
    id_column: str | None = None,
    text_column: str | Sequence[str] | None = None,
    label_column: str | None = None,
    multi_label: bool = False,
    split_column: str | None = None,
    neighbours_column: str | None = None,
    source_column: str | None = None,
    target_column: str | None = None,
    encoding: str | None = None,
    drop_unknown_edges: bool = False,
    trust_pickle: bool = False,
) -> np.ndarray:
    """Embeddings of shape [nodes, width], from the last epoch. No label is read.

    They are the method's first readout. For the default recipe that is `joined`: the trained embedding beside the
    smoothed and the unsmoothed features. `settings={"readout": "learned"}` gives the trained embedding alone.

    Args:
        data: Anything that `load` takes, or what it returned.
        model: As for `train`, and so are the other options.
        method: A name, or a subclass of `Method`.
        seed: Fixes the initial weights and the views.

    Example:
        >>> tagpipe.pretrain(graph, "tfidf", "gca", settings={"epochs": 3, "hidden": 8, "readout": "learned"}).shape[1]
        8
    """
    study = study_of(locals() | {"seeds": [seed]}, [data], [model], [method], labelled=False)
    (dataset,), (name,) = study.datasets, study.methods
    ((_, encoded),) = study.encoded(dataset, dataset.models[0])
    with devices.deterministic(deterministic):
        kept = study.spec(dataset, encoded, name, seed).fit()[1].kept_
    log.info("The embeddings are the readout `%s`: %s.", kept.readout, READOUTS[kept.readout])
    return np.asarray(kept.embeddings)


@checks_arguments()
def probe(
    data: Any,
    embeddings: Any,
    *,
    split: str = DEFAULT_SPLIT,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    domains: str | None = None,
    source_domains: Domains = None,
    val_domains: Domains = None,
    test_domains: Domains = None,
    edges: Any = None,
) -> Run:
    """Score any embeddings with the probe, on the split that `train` uses for this seed.

    Args:
        data: Anything that `load` takes, or what it returned.
        embeddings: An array or a tensor with one row a node.
        split: Percentages such as `10/10/80`, `shots:K`, `given` or `domains`.
        seed: Fixes the split.
        settings: The probe's own, such as `{"probe_weights": "balanced"}`.
        domains: As for `train`, and so are the three options after it.
        edges: As for `load`.

    Example:
        >>> tagpipe.probe(graph, tagpipe.pretrain(graph, "tfidf", "ppr")).test_accuracy > 0.8
        True
    """
    asked = Splitting.parse(given_options(locals(), Splitting.model_fields), "option")
    (seed,), graph = parse_seeds([seed]), load(data, edges)
    rows = compact(
        embeddings.detach().float().cpu() if isinstance(embeddings, torch.Tensor) else embeddings, "embeddings"
    )
    if rows.shape[0] != len(graph):
        raise TagpipeError(f"There are {rows.shape[0]} embeddings for {len(graph)} nodes. Give one row a node.")
    parts = (Shift.of(graph, asked).split if asked.is_shifted else make_split)(graph, split, seed)
    nodes = Embeddings({"given": rows}, rows, graph.edges)
    labels = Labels.of_split(graph.y, parts.train, parts.val, parts.selects)
    head = Probe(Probe.Settings.parse(merged(settings or {}))).fit(nodes, labels)
    head.finish(nodes, labels)
    scores = {"val_accuracy": head.accuracy(nodes, graph.y, parts.val), **score_on_test(head, nodes, graph.y, parts)}
    return Run(seed=seed, train_seconds=0, epoch=0, readout="given", **head.run_facts(), **scores)
