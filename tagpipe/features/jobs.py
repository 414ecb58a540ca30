"""The feature stage: a graph and a model in, one vector a node out."""

import gc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch

from tagpipe.config.model_spec import ALIASES, MULTILINGUAL, NO_PREFIX, ModelSpec
from tagpipe.features.batches import BatchEncoder, fill
from tagpipe.features.cache import CacheEntry
from tagpipe.features.corpus import Corpus
from tagpipe.features.encoders.callable import CallableEncoder, Encoder, as_transformer
from tagpipe.features.prompts import Prompt, Template, cut_to_characters, load_template, render
from tagpipe.features.recipe import ModelCard, Recipe, choose_recipe
from tagpipe.features.resolve import Located, adopt_stored, locate_model
from tagpipe.runtime.arrays import Matrix
from tagpipe.runtime.errors import TagpipeError, log

# A warning needs this share of the texts each to have lost more than this share to the unknown token.
UNREADABLE_TEXTS, UNREADABLE_SHARE = 0.05, 0.1


@dataclass(frozen=True, eq=False)
class Block:
    """One model's vectors, and the recipe that gave them."""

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
    card: ModelCard | None = None
    shortened: np.ndarray | bool = False  # for each prompt, whether it was cut to `max_characters`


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
    generated, generation_seconds = [], 0.0
    origin: dict[str, Any] = {}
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
        _release_model(device)
    if len(nodes) == len(graph):
        _warn_of_unknown_tokens(tables[0].entry.recipe.model, tables[0].unknown)
    if specs[0].max_characters:  # it changes the prompts, and so needs no place in the cache's key
        origin["max_characters"] = specs[0].max_characters
    return [
        Block(
            x=table.values,
            recipe=table.entry.recipe.model_dump(exclude_none=True) | origin,
            encoded=encoded,
            truncated=int((table.truncated | job.shortened).sum()),
            cost_seconds=generation_seconds + float(table.seconds.sum()),
        )
        for table in tables
    ]


def _release_model(device: torch.device) -> None:
    gc.collect()
    if device.type != "cpu":  # by the device's own module: `torch.accelerator.empty_cache` crashes on older MPS builds
        getattr(torch, device.type).empty_cache()


def _warn_of_unknown_tokens(model: str, shares: np.ndarray) -> None:
    unreadable = shares > UNREADABLE_SHARE
    if unreadable.mean() >= UNREADABLE_TEXTS:
        other = (
            "tfidf, which reads any script"
            if model == ALIASES[MULTILINGUAL]
            else f"a multilingual model, such as {MULTILINGUAL}"
        )
        log.warning(
            f"{model} cannot read {unreadable.sum():,} of the {len(shares):,} texts well: its tokenizer turns "
            f"{shares[unreadable].mean():.0%} of their characters into its unknown token. Use {other}."
        )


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
    if pair := as_transformer(encoder):
        return _in_memory_job(specs, template, prompts, pair)
    if encoder is not None or spec.endpoint:
        return _callable_job(spec, template, prompts, encoder)
    if spec.max_characters:
        raise TagpipeError(
            f"{spec.name} runs here, so its texts are cut by tokens. Use --max-length, not --max-characters."
        )

    def choose(model: Located, wanted: ModelSpec) -> tuple[Recipe, dict[str, str]]:
        return choose_recipe(wanted, template, model.name, model.revision, model.card, model.dtype)

    def entries_of(model: Located) -> list[CacheEntry]:
        return [CacheEntry(choose(model, wanted)[0], model.card) for wanted in specs]

    located = locate_model(spec, device)
    recipe, why = choose(located, spec)
    if recipe.template != template.template:  # it has the model's own prefix
        prompts = render(recipe.template, graph, nodes, generated)
    located = adopt_stored(located, spec, entries_of, prompts)
    entries = entries_of(located)

    def start() -> BatchEncoder:
        checkpoint = located.checkpoint
        # transformers takes seconds to import, and a cache hit needs none of it.
        from tagpipe.features.encoders.transformer import TransformerEncoder

        return TransformerEncoder.load(
            checkpoint, located.card, [entry.recipe for entry in entries], device, spec.device_map
        )

    return Job(entries, prompts, start, located, why, located.card)


def _in_memory_job(specs: Sequence[ModelSpec], template: Template, prompts: list[Prompt], pair: tuple[Any, Any]) -> Job:
    from tagpipe.features.encoders.in_memory import InMemoryModel

    if unusable := sorted(specs[0].options().keys() - {"prompt", "generator", "pooling", "layer", "max_length"}):
        raise TagpipeError(f"A loaded model runs as it is, so {unusable[0]} does not apply. Leave that option out.")
    model = InMemoryModel(specs[0].name, *pair)
    recipes = [
        choose_recipe(
            spec.updated(prompt_name=NO_PREFIX), template, spec.name, model.revision, model.card, model.dtype
        )[0].updated(kind="object")
        for spec in specs
    ]
    return Job([CacheEntry(recipe) for recipe in recipes], prompts, lambda: model.encoder(recipes), card=model.card)


def _callable_job(spec: ModelSpec, template: Template, prompts: list[Prompt], encoder: Encoder | None) -> Job:
    kind: Literal["endpoint", "object"] = "endpoint" if encoder is None else "object"
    if unusable := sorted(spec.options().keys() - {"prompt", "endpoint", "generator", "max_characters"}):
        remedy = "To cut long texts, use --max-characters" if unusable[0] == "max_length" else "Leave that option out"
        raise TagpipeError(f"An {kind} decides its own {unusable[0]}. {remedy}.")
    if template.pooling or template.pool_over != "all":
        raise TagpipeError(f"The prompt {spec.prompt!r} sets the pooling, which an {kind} decides itself. Use another.")
    if encoder is None:
        from tagpipe.features.encoders.endpoint import EndpointEncoder

        encoder = EndpointEncoder(spec.endpoint or "", spec.name)
        log.info("A server may cut long texts without saying so; such cuts are not counted here.")
    cut = [cut_to_characters(prompt, spec.max_characters) for prompt in prompts] if spec.max_characters else prompts
    shortened = np.array([short != whole for short, whole in zip(cut, prompts, strict=True)])
    run = CallableEncoder(encoder, kind)
    return Job([run.entry(template.template, cut[:8])], cut, lambda: run, shortened=shortened)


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
