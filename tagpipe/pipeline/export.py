"""The feature stage by itself, as `encode-features` runs it."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from tagpipe.config.model_spec import ModelSpec
from tagpipe.data.graph import TextGraph
from tagpipe.data.readers.feature_files import write_features
from tagpipe.data.splits import make_split
from tagpipe.features.blocks import encode_nodes
from tagpipe.pipeline.features import Features, Model, featurise
from tagpipe.runtime.errors import TagpipeError
from tagpipe.runtime.processes import process_group


def fixed_layers(graph: TextGraph, model: Model, device: torch.device, split: str) -> Model:
    """Check the model, and choose any `auto` layer as `train` would for seed 0."""
    model.check(graph, device)
    return model.with_layers(
        graph, make_split(graph, split, 0) if model.chooses_layer and graph.classes else None, device
    )


def model_and_variants(
    name: str | None, graph: TextGraph, options: Mapping[str, Any]
) -> tuple[Model, list[list[ModelSpec]]]:
    """`layer` and `pooling` may be lists, such as 4,8. The model takes the first of each, its parts' variants all."""
    lists = {key: options[key].split(",") for key in ("layer", "pooling") if key in options}
    model = Model.of(name, graph, {**options, **{key: values[0] for key, values in lists.items()}})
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


def encode_features(
    graph: TextGraph, model: Model, several: Sequence[ModelSpec], device: torch.device, split: str, out: Path | None
) -> dict[str, Any]:
    """Encode `model`, or cache `several` variants of it from one pass. Returns what `--json` prints."""
    if out and (out.suffix != ".npy" or out.is_dir()):
        raise TagpipeError(f"--out must be a file name that ends in .npy, not {out}.")
    started = time.perf_counter()
    if len(several) > 1:
        if out or len(model.specs) > 1 or model.chooses_layer or not model.specs[0].is_language_model:
            raise TagpipeError("Several layers or poolings need one language model, and no --out or --layer auto.")
        blocks = encode_nodes(graph, several, device)
        width, encoded = blocks[0].x.shape[1], blocks[0].encoded
    else:
        features: Features = featurise(graph, fixed_layers(graph, model, device, split), device)
        blocks = list(features.blocks)
        width = sum(block.x.shape[1] for block in blocks)
        encoded = max(block.encoded for block in [b for b in blocks if "kind" in b.recipe] or blocks)
        if out and process_group().is_main_process:
            write_features(out, graph.ids, features.joined)
    return {
        "nodes": len(graph),
        "dim": width,
        "encoded": encoded,
        "truncated": max(block.truncated for block in blocks),
        "seconds": time.perf_counter() - started,
        "recipes": [block.recipe for block in blocks],
    }
