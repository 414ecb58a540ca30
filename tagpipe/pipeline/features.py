"""A model, as the user wrote it, to the blocks of features of a graph."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from tagpipe.config.model_spec import DEFAULT_MODEL, GIVEN, NO_PREFIX, TFIDF, ModelSpec, model_label, parse_model
from tagpipe.data.graph import Split, TextGraph
from tagpipe.features.blocks import Block, encode_nodes
from tagpipe.features.encoders.callable import Encoder, encoder_name
from tagpipe.features.encoders.tfidf import Tfidf
from tagpipe.features.jobs import check_encodable
from tagpipe.features.prompts import PLAIN, require_texts
from tagpipe.features.recipe import REPOSITORY
from tagpipe.features.tfidf_cache import fit_cached
from tagpipe.pipeline.layers import choose_layer
from tagpipe.runtime.arrays import Matrix, dense
from tagpipe.runtime.errors import TagpipeError, log
from tagpipe.runtime.scratch import LazyRows


@dataclass(frozen=True)
class Model:
    """One or more joined parts. With an `encoder`, that object is the only part."""

    specs: Sequence[ModelSpec]
    label: str
    encoder: Encoder | None = None

    @classmethod
    def of(cls, model: str | Encoder | None, graph: TextGraph, options: Mapping[str, Any]) -> Self:
        """None is the default: the graph's features if they were given apart or it has no texts, else ours."""
        if model is not None and not isinstance(model, str):
            specs = [ModelSpec.parse({**options, "name": encoder_name(model)}, "model option")]
            return cls(specs, model_label(specs), model)
        if model is None and options.get("endpoint"):
            raise TagpipeError("--endpoint needs --model, with the name that the server knows the model by.")
        specs = parse_model(model or (GIVEN if graph.texts is None else DEFAULT_MODEL), options)
        return cls(specs, model_label(specs))

    @property
    def chooses_layer(self) -> bool:
        return any(spec.layer == "auto" for spec in self.specs)

    def check(self, graph: TextGraph, device: torch.device) -> None:
        """Fail now, in seconds, if the model cannot encode this graph."""
        for spec in self.specs:
            if self.encoder is not None or spec.is_language_model:
                check_encodable(graph, spec.updated(layer=None) if spec.layer == "auto" else spec, device, self.encoder)
            elif spec.name == TFIDF:
                require_texts(graph)
            else:
                _given(graph)

    def with_layers(self, graph: TextGraph, split: Split | None, device: torch.device) -> "Model":
        """With each `auto` layer chosen on this split's validation labels."""
        specs = [
            spec.updated(layer=choose_layer(graph, spec, split, device, self.encoder)) if spec.layer == "auto" else spec
            for spec in self.specs
        ]
        return Model(specs, self.label, self.encoder)


@dataclass(frozen=True, eq=False)
class Features:
    model: Model
    blocks: Sequence[Block]
    tfidf: Tfidf | None = None

    @property
    def matrices(self) -> list[Matrix]:
        return [block.x for block in self.blocks]

    @property
    def recipes(self) -> list[dict[str, Any]]:
        return [block.recipe for block in self.blocks]

    @property
    def truncated_shares(self) -> list[float]:
        """For each part, the share of the texts that were cut to fit the model."""
        return [block.truncated / block.x.shape[0] for block in self.blocks]

    @property
    def columns(self) -> int:
        return sum(x.shape[1] for x in self.matrices)

    @property
    def joined(self) -> LazyRows:
        shape = self.matrices[0].shape[0], self.columns
        return LazyRows(shape, lambda nodes: np.hstack([dense(x[nodes]) for x in self.matrices]))


def featurise(graph: TextGraph, model: Model, device: torch.device, tfidf: Tfidf | None = None) -> Features:
    """TF-IDF is fitted on this graph, unless a fitted one is passed."""
    blocks = []
    for spec in model.specs:
        if model.encoder is not None or spec.is_language_model:
            blocks += encode_nodes(graph, [spec], device, encoder=model.encoder)
        elif spec.name == TFIDF:
            tfidf, block = _tfidf_block(require_texts(graph), tfidf)
            blocks.append(block)
        else:
            blocks.append(Block(_given(graph), {"model": GIVEN}))
        if cut := blocks[-1].truncated:
            limit = (
                f"{spec.max_characters} characters"
                if spec.max_characters
                else f"{blocks[-1].recipe['max_length']} tokens"
            )
            log.info("%s of the texts (%.0f%%) are cut at %s.", f"{cut:,}", 100 * cut / len(graph), limit)
    return Features(model, blocks, tfidf)


def pinned_specs(features: Features) -> list[ModelSpec]:
    """The specs with nothing left to a default, so that new texts get the vectors that the old ones got."""
    specs = stored_specs(features.model.specs, features.recipes)
    return [
        spec.updated(name=str(Path(spec.name).resolve()))
        if recipe.get("kind") == "checkpoint" and Path(spec.name).is_dir()
        else spec
        for spec, recipe in zip(specs, features.recipes, strict=True)
    ]


def stored_specs(specs: Sequence[ModelSpec], recipes: Sequence[Mapping[str, Any]]) -> list[ModelSpec]:
    """Pin each spec to the recipe that it once gave, whatever the defaults have become since."""
    return [
        _pinned(spec, recipe) if recipe.get("kind") == "checkpoint" else spec
        for spec, recipe in zip(specs, recipes, strict=True)
    ]


def _pinned(spec: ModelSpec, recipe: Mapping[str, Any]) -> ModelSpec:
    return spec.updated(
        # A pinned spec has a folder's absolute path, where the recipe has the path as it was typed.
        name=spec.name if Path(spec.name).is_absolute() else recipe["model"],
        prompt_name=NO_PREFIX if recipe["template"] == PLAIN else spec.prompt_name,
        pooling=None if recipe["pooling"] == REPOSITORY else recipe["pooling"],
        **{key: recipe[key] for key in ("revision", "layer", "max_length", "dtype")},
    )


def _tfidf_block(texts: Sequence[str], tfidf: Tfidf | None) -> tuple[Tfidf, Block]:
    if tfidf is None:
        tfidf, x, seconds, cached = fit_cached(texts)
        return tfidf, Block(x, tfidf.recipe, 0 if cached else len(texts), cost_seconds=seconds)
    started = time.perf_counter()
    x = tfidf.encode(texts)
    return tfidf, Block(x, tfidf.recipe, len(texts), cost_seconds=time.perf_counter() - started)


def _given(graph: TextGraph) -> Matrix:
    if graph.x is None:
        raise TagpipeError(
            f"{graph.name} has no features of its own. Name a file with --features, or use another --model."
        )
    return graph.x
