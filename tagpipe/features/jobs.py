"""The feature stage: a graph and a model in, one vector a node out."""

import gc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import torch

from tagpipe.config.model_spec import ModelSpec
from tagpipe.features.batches import BatchEncoder, fill
from tagpipe.features.cache import CacheEntry
from tagpipe.features.corpus import Corpus
from tagpipe.features.encoders.callable import CallableEncoder, Encoder
from tagpipe.features.prompts import Prompt, Template, load_template, render
from tagpipe.features.recipe import Recipe, choose_recipe
from tagpipe.features.resolve import Located, adopt_stored, locate_model
from tagpipe.runtime.arrays import Matrix
from tagpipe.runtime.errors import TagpipeError, log


@dataclass(frozen=True, eq=False)
class Block:
    """One model's vectors, and how they came about."""

    x: Matrix
    recipe: dict[str, Any]
    encoded: int = 0  # distinct texts that went through a model in this call
    truncated: int = 0
    cost_seconds: float = 0.0  # what encoding them took, whenever it happened


@dataclass(frozen=True)
class Job:
    """Prompts, the cache entries that should hold them, and a way to start the model if they do not."""

    entries: list[CacheEntry]
    prompts: list[Prompt]
    start: Callable[[], BatchEncoder]
    located: Located | None = None
    why: dict[str, str] = field(default_factory=dict)


def encode_nodes(
    graph: Corpus,
    specs: Sequence[ModelSpec],
    device: torch.device,
    nodes: Sequence[int] | None = None,
    encoder: Encoder | None = None,
) -> list[Block]:
    """One block for each of `specs`, which differ only in layer and pooling and so share a pass.

    With `encoder`, that object does the work and the spec gives only the prompt.
    """
    nodes = range(len(graph)) if nodes is None else nodes
    template = load_template(specs[0].prompt)
    node_ids = [graph.ids[node] for node in nodes]
    generated, generation_seconds, origin = [], 0.0, {}
    if template.generate:
        writer = generation_job(graph, specs[0], template, device, nodes)
        log.info("Generator: %s. Its texts are in %s", writer.entries[0].recipe, writer.entries[0].folder)
        (answers,), _ = fill(writer.entries, writer.prompts, node_ids, writer.start)
        generated, generation_seconds = answers.values.tolist(), float(answers.seconds.sum())
        origin = {"generator": writer.entries[0].recipe.model_dump(exclude_none=True)}

    job = encoding_job(graph, specs, template, device, nodes, generated, encoder)
    if len(nodes) == len(graph):
        for entry in job.entries:
            log.info("Recipe: %s", entry.recipe)
    tables, encoded = fill(job.entries, job.prompts, node_ids, job.start)
    if encoded:
        _release_model()
    return [
        Block(
            x=table.values,
            recipe=table.entry.recipe.model_dump(exclude_none=True) | origin,
            encoded=encoded,
            truncated=int(table.truncated.sum()),
            cost_seconds=generation_seconds + float(table.seconds.sum()),
        )
        for table in tables
    ]


def _release_model() -> None:
    gc.collect()
    if torch.accelerator.is_available():
        torch.accelerator.empty_cache()


def encoding_job(
    graph: Corpus,
    specs: Sequence[ModelSpec],
    template: Template,
    device: torch.device,
    nodes: Sequence[int],
    generated: Sequence[str] = (),
    encoder: Encoder | None = None,
) -> Job:
    spec = specs[0]
    if spec.generator and not template.generate:
        raise TagpipeError("--generator needs a generating prompt. Add --prompt keywords or --prompt explanation.")
    prompts = render(template.template, graph, nodes, generated)
    if encoder is not None or spec.endpoint:
        return _callable_job(spec, template, prompts, encoder)

    def choose(model: Located, wanted: ModelSpec) -> tuple[Recipe, dict[str, str]]:
        return choose_recipe(wanted, template, model.name, model.revision, model.card, model.dtype)

    def entries_of(model: Located) -> list[CacheEntry]:
        return [CacheEntry(choose(model, wanted)[0], model.card) for wanted in specs]

    located = locate_model(spec, device)
    recipe, why = choose(located, spec)
    if recipe.template != template.template:  # the repository has a default prompt
        prompts = render(recipe.template, graph, nodes, generated)
    located = adopt_stored(located, spec, entries_of, prompts)
    entries = entries_of(located)

    def start() -> BatchEncoder:
        checkpoint = located.checkpoint
        from tagpipe.features.encoders.transformer import (
            TransformerEncoder,  # seconds to import, and a hit needs none of it
        )

        return TransformerEncoder(
            checkpoint, located.card, [entry.recipe for entry in entries], device, spec.device_map
        )

    return Job(entries, prompts, start, located, why)


def _callable_job(spec: ModelSpec, template: Template, prompts: list[Prompt], encoder: Encoder | None) -> Job:
    kind: Literal["endpoint", "object"] = "endpoint" if encoder is None else "object"
    if unusable := sorted(spec.options().keys() - {"prompt", "endpoint", "generator"}):
        raise TagpipeError(f"An {kind} decides its own {unusable[0]}. Leave that option out.")
    if template.pooling or template.pool_over != "all":
        raise TagpipeError(f"The prompt {spec.prompt!r} sets the pooling, which an {kind} decides itself. Use another.")
    if encoder is None:
        from tagpipe.features.encoders.endpoint import EndpointEncoder

        encoder = EndpointEncoder(spec.endpoint or "", spec.name)
        log.info("A server may cut long texts without saying so; such cuts are not counted here.")
    opaque = CallableEncoder(encoder, kind)
    return Job([opaque.entry(template.template, prompts[:8])], prompts, lambda: opaque)


def generation_job(
    graph: Corpus, spec: ModelSpec, template: Template, device: torch.device, nodes: Sequence[int]
) -> Job:
    asked = template.generate
    assert asked is not None
    prompts = render(asked.instruction, graph, nodes)
    writer = ModelSpec(name=spec.generator or asked.model, trust_remote_code=spec.trust_remote_code)

    def entries_of(model: Located) -> list[CacheEntry]:
        recipe = Recipe(
            kind="generator",
            model=model.name,
            revision=model.revision,
            template=asked.instruction,
            max_length=asked.max_length,
            max_new_tokens=asked.max_new_tokens,
            dtype=model.dtype,
            remote_code=spec.trust_remote_code or None,
        )
        return [CacheEntry(recipe, model.card)]

    located = adopt_stored(locate_model(writer, device), writer, entries_of, prompts)
    entries = entries_of(located)

    def start() -> BatchEncoder:
        checkpoint = located.checkpoint
        from tagpipe.features.encoders.generation import Generator

        return Generator(checkpoint, entries[0].recipe, device, spec.device_map)

    return Job(entries, prompts, start, located)


def check_encodable(graph: Corpus, spec: ModelSpec, device: torch.device, encoder: Encoder | None = None) -> Job:
    """Resolve the model, the generator and the prompt on one node, so that a mistake shows before the work starts."""
    template = load_template(spec.prompt)
    if template.generate:
        generation_job(graph, spec, template, device, [0])
    return encoding_job(graph, [spec], template, device, [0], [""], encoder)
