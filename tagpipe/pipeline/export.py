"""The feature stage by itself, as `encode-features` runs it."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from tagpipe.config.model_spec import ModelSpec
from tagpipe.data.graph import TextGraph
from tagpipe.data.readers.feature_files import EXPORT_SUFFIXES, write_features
from tagpipe.features.blocks import Block, encode_nodes
from tagpipe.pipeline.featurizer import Featurizer
from tagpipe.runtime.arrays import Matrix, dense
from tagpipe.runtime.devices import choose_device
from tagpipe.runtime.errors import FAILURES, TagpipeError
from tagpipe.runtime.processes import process_group
from tagpipe.runtime.scratch import LazyRows


def side_by_side(parts: Sequence[Matrix]) -> LazyRows:
    shape = parts[0].shape[0], sum(part.shape[1] for part in parts)
    return LazyRows(shape, lambda nodes: np.hstack([dense(part[nodes]) for part in parts]))


def model_and_variants(
    name: str | None, graph: TextGraph, options: Mapping[str, Any], device: str
) -> tuple[Featurizer, list[list[ModelSpec]]]:
    """`layer` and `pooling` may be lists, such as 4,8. The model takes the first of each, its parts' variants all."""
    lists = {key: options[key].split(",") for key in ("layer", "pooling") if key in options}
    model = Featurizer.of(name, graph, {**options, **{key: values[0] for key, values in lists.items()}}, device)
    return model, [_variants(spec, lists.get("layer", []), lists.get("pooling", [])) for spec in model.specs]


def _variants(spec: ModelSpec, layers: Sequence[str], poolings: Sequence[str]) -> list[ModelSpec]:
    """A spec for each layer and pooling, where several of either were asked for."""
    if "auto" in layers and len(layers) > 1:
        raise TagpipeError("--layer takes auto or a list of numbers, not both.")
    each_layer = [spec.updated(layer=layer) for layer in layers] if len(layers) > 1 else [spec]
    return (
        [one.updated(pooling=pooling) for one in each_layer for pooling in poolings]
        if len(poolings) > 1
        else each_layer
    )


def cache_together(featurizers: Sequence[Featurizer], graph: TextGraph) -> None:
    """Cache, from one pass of each language model, the variants that differ only in layer and pooling."""
    variants: dict[ModelSpec, dict[ModelSpec, Featurizer]] = defaultdict(dict)
    for featurizer in featurizers:
        for spec in featurizer.specs:
            if spec.is_language_model and spec.layer != "auto" and not spec.endpoint and featurizer.encoder is None:
                variants[spec.updated(layer=None, pooling=None)][spec] = featurizer
    for own in variants.values():
        if len(own) > 1:
            with suppress(*FAILURES):  # each of its cells meets the same failure, and reports it
                encode_nodes(graph, list(own), choose_device(next(iter(own.values())).device))


def _description(model: Featurizer, blocks: Sequence[Block], scaled: bool) -> dict[str, Any]:
    return {
        "model": model.label,
        "recipes": [block.recipe for block in blocks],
        "widths": [block.x.shape[1] for block in blocks],
        "scaled": scaled,
        "tagpipe": version("tagpipe"),
    }


def encode_features(
    graph: TextGraph,
    model: Featurizer,
    several: Sequence[ModelSpec],
    split: str,
    out: Path | None,
    scaled: bool = False,
) -> dict[str, Any]:
    """Encode `model`, or cache `several` variants of it from one pass. Returns what `--json` prints."""
    if out and (out.suffix not in EXPORT_SUFFIXES or out.is_dir()):
        raise TagpipeError(f"--out must be a file name that ends in .npy or .pt, not {out}.")
    if scaled and not out:
        raise TagpipeError("--scaled applies to the file that --out writes. Name one.")
    started = time.perf_counter()
    if len(several) > 1:
        if out or len(model.specs) > 1 or model.chooses_layer or not model.specs[0].is_language_model:
            raise TagpipeError("Several layers or poolings need one language model, and no --out or --layer auto.")
        blocks = encode_nodes(graph, several, choose_device(model.device))
        width, encoded = blocks[0].x.shape[1], blocks[0].encoded
    else:
        model.check(graph)
        model = model.with_layers(graph, split)
        blocks = model.encode(graph)
        x = side_by_side([model.fit(graph).transform(graph)] if scaled else [block.x for block in blocks])
        width = x.shape[1]
        encoded = max(block.encoded for block in [b for b in blocks if "kind" in b.recipe] or blocks)
        if out and process_group().is_main_process:
            content = graph.to_data(np.asarray(x)) if out.suffix == ".pt" else x
            write_features(out, graph.ids, content, **_description(model, blocks, scaled))
    return {
        "nodes": len(graph),
        "dim": width,
        "encoded": encoded,
        "truncated": max(block.truncated for block in blocks),
        "seconds": time.perf_counter() - started,
        "recipes": [block.recipe for block in blocks],
    }
