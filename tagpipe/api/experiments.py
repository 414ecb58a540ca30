"""`train` and `compare`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from tagpipe.api.keywords import Domains, study_of
from tagpipe.benchmark import compare as comparing
from tagpipe.benchmark import train as training
from tagpipe.benchmark.results import Result
from tagpipe.config.component import Preset
from tagpipe.config.model_spec import Dtype, Pooling
from tagpipe.config.plan import DEFAULT_MARGIN, DEFAULT_METHOD, DEFAULT_SPLIT, Score
from tagpipe.features.encoders.callable import Encoder
from tagpipe.graph.method import Method
from tagpipe.graph.nn.pyg_network import Network
from tagpipe.heads.base import Head
from tagpipe.runtime import devices
from tagpipe.runtime.arguments import as_path, checks_arguments


@checks_arguments(aliases={"models": "model"}, without_effect=("methods", "controls", "trials", "only"))
def train(
    data: Any,
    model: str | Path | Encoder | None = None,
    method: str | type[Method] = DEFAULT_METHOD,
    *,
    out: str | Path | None = None,
    head: str | type[Head] | None = None,
    backbone: str | Network | None = None,
    preset: Preset = "default",
    settings: Mapping[str, Any] | None = None,
    method_settings: Mapping[str, Mapping[str, Any]] | None = None,
    seeds: int | str | Sequence[int] = 3,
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
) -> Result:
    """Encode, pre-train and score, once for each seed.

    Args:
        data: Anything that `load` takes, or what it returned.
        model: A name such as `minilm+tfidf`, which is the default, or an object that `encode` takes.
        method: A name such as `grace+nap` or `gca:epochs=50`, or a subclass of `Method`.
        out: A new folder for the result, and for a pipeline whose head is fitted on all labels.
        head: `probe`, which is the default, or `ensemble`.
        backbone: A name, or a PyG network as `register` takes it.
        preset: `default` for our recipe, or `paper` for the authors' protocol.
        settings: Changes to the preset, such as `{"epochs": 50}`.
        method_settings: Changes for one method each, by its name. `settings` wins over them.
        seeds: A count (5 is seeds 0 to 4), a range such as "10-19", or a list.
        split: Percentages such as `10/10/80`, `shots:K`, `given` or `domains`.
        domains: For NaP and `split="domains"`: a column, `degree` or `words`.
        source_domains: Those to train on. Numbers can be a range, as in "2010..2018".
        val_domains: Those to choose on. Of the three, one may be left out, and takes the rest.
        test_domains: Those to test on.
        hide_other_domains: Train as if only the source nodes and the edges among them existed.
        device: `cpu`, `cuda`, `cuda:N` or `mps`. By default, the best one present.
        deterministic: On a GPU, use only kernels that give the same numbers at every run.
        edges: As for `load`, and so are the options from `features` on.
        prompt: As for `encode`, and so are the options up to `generator`.

    Example:
        >>> result = tagpipe.train(graph, "tfidf", "gca+ifl", seeds=2, settings={"epochs": 3})
        >>> result.to_frame().seed.tolist()
        [0, 1]
    """
    study = study_of(locals(), [data], model if isinstance(model, list) else [model], [method], needs_score=not out)
    with devices.deterministic(deterministic):
        return training.train(study, as_path(out, "out") if out else None)


@checks_arguments(aliases={"model": "models", "method": "methods"}, without_effect=("trials", "only"))
def compare(
    data: Any,
    models: str | Encoder | Sequence[str | Path | Encoder] = (),
    methods: str | type[Method] | Sequence[str | type[Method]] = DEFAULT_METHOD,
    *,
    out: str | Path | None = None,
    controls: bool = True,
    splits: str | Sequence[str] | None = None,
    score: Score = "accuracy",
    margin: float = DEFAULT_MARGIN,
    head: str | type[Head] | None = None,
    backbone: str | Network | None = None,
    preset: Preset = "default",
    settings: Mapping[str, Any] | None = None,
    method_settings: Mapping[str, Mapping[str, Any]] | None = None,
    seeds: int | str | Sequence[int] = 5,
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
) -> Result:
    """Run every method on every model, on paired splits, and tell which differences are real.

    Args:
        data: A graph as `train` takes it, or a list of them.
        models: A list of models, or their names separated by commas.
        methods: A list of names and subclasses of `Method`, or names separated by commas.
        out: A folder in which finished runs are kept, and never repeated.
        controls: Also run `raw`, `sgc`, `ppr`, `untrained`, and each trained method with no epochs.
        splits: Several splits in place of `split`, for the score against the number of labels.
        score: The score that decides: `accuracy` or `macro-f1`.
        margin: The points within which two scores count as equally good.
        head: As for `train`, and so are the options after it.

    Example:
        >>> result = tagpipe.compare(graph, "tfidf", ["raw", "ppr"], seeds=2, controls=False)
        >>> [cell.method for cell in result.cells]
        ['raw', 'ppr']
    """
    arguments = dict(locals())
    listed = models.split(",") if isinstance(models, str) else models if isinstance(models, Sequence) else [models]
    is_several = isinstance(data, list) and not any(isinstance(each, tuple | list) for each in data)  # or else, edges
    study = study_of(arguments, data if is_several else [data], listed, methods)
    with devices.deterministic(deterministic):
        return comparing.compare(study, as_path(out, "out") if out else None)
