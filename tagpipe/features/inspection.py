"""The plan that `--dry-run` shows, and the checks that `--check` runs."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from tagpipe.config.model_spec import ModelSpec
from tagpipe.features.batches import all_vectors, explain_miss, overflow_remedy
from tagpipe.features.cache import prompt_key
from tagpipe.features.corpus import Corpus
from tagpipe.features.encoders.cards import load_config
from tagpipe.features.encoders.int8_damage import MIN_COSINE, checked_prompts, likeness
from tagpipe.features.encoders.linear_layers import has_onednn
from tagpipe.features.encoders.loading import load_tokenizer, text_model_class
from tagpipe.features.encoders.repository import Repository
from tagpipe.features.encoders.tokens import PromptTokenizer
from tagpipe.features.encoders.transformer import TOKEN_BUDGET, TransformerEncoder, relative_error, tolerance
from tagpipe.features.jobs import Job, encoding_job, generation_job
from tagpipe.features.prompts import Prompt, load_template, spelled
from tagpipe.features.recipe import REPOSITORY, Recipe
from tagpipe.runtime.errors import TagpipeError

SAMPLE = 500  # texts that a dry run tokenises
CHECKED_TEXTS = 6
OVERHEAD = 1.3  # a pass's time over that of its weight products alone, as measured on a CPU
INT8_GAIN = 2  # over float32, as measured on a CPU
SERVER_TOLERANCE = 5e-2


def _job(graph: Corpus, specs: Sequence[ModelSpec], device: torch.device) -> tuple[Job, int | None]:
    """The encoding job with the generated texts that the cache has, and the number that it lacks."""
    template, nodes = load_template(specs[0].prompt), range(len(graph))
    if template.generate is None:
        return encoding_job(graph, specs, template, device, nodes, trusts_int8=True), None
    writer = generation_job(graph, specs[0], template, device, nodes)
    keys = [prompt_key(prompt) for prompt in writer.prompts]
    written = writer.entries[0].read(keys)
    generated = [written[key].value if key in written else "(not generated yet)" for key in keys]
    return encoding_job(graph, specs, template, device, nodes, generated, trusts_int8=True), len(
        set(keys) - set(written)
    )


def plan(graph: Corpus, specs: Sequence[ModelSpec], device: torch.device) -> dict[str, Any]:
    """What encoding would do and cost. No weights are downloaded or loaded, and nothing is written."""
    job, to_generate = _job(graph, specs, device)
    keys = [prompt_key(prompt) for prompt in job.prompts]
    cached = set(keys).intersection(*(entry.read(keys) for entry in job.entries))
    recipe = max((entry.recipe for entry in job.entries), key=lambda each: each.layer or 0)
    facts: dict[str, Any] = {
        "model": recipe.model,
        "access": "the server answers",
        "revision": recipe.revision,
        "recipe": recipe.model_dump(exclude={"model", "revision", "kind"}, exclude_none=True),
        "why": job.why,
        "example": spelled(job.prompts[0]),
        "cached": sum(key in cached for key in keys),
        "to_encode": len(set(keys) - cached),
        "to_generate": to_generate,
        "miss": None if cached else explain_miss(recipe),
    }
    if job.located is None:
        return facts | ({"truncated_share": float(np.mean(job.shortened))} if specs[0].max_characters else {})
    if not isinstance(job.located.source, Repository) and not facts["to_encode"]:
        return facts | {"access": "not reachable, and not needed: the cache has every text"}
    checkpoint = job.located.checkpoint
    facts["access"] = checkpoint.access + ("" if checkpoint.has_weights else "; the weights will be downloaded")
    if job.located.card.layers == 0:
        return facts
    tokenizer = load_tokenizer(checkpoint)
    sample = job.prompts[:: -(-len(keys) // SAMPLE)]
    tokens = PromptTokenizer(tokenizer, recipe.max_length or 0, split_special_tokens=not job.located.card.repository)(
        sample
    )
    mean_length = float(np.mean([len(each.ids) for each in tokens]))
    return facts | {
        "example": tokenizer.decode(tokens[0].ids),
        "truncated_share": float(np.mean([each.truncated for each in tokens])),
        **_estimates(checkpoint, recipe, job.located.card.layers, facts["to_encode"] * mean_length, device),
    }


def _estimates(
    checkpoint: Repository, recipe: Recipe, depth: int, tokens: float, device: torch.device
) -> dict[str, Any]:
    """Time and memory, from the model's shapes. Empty for an architecture that has no table of token embeddings."""
    config = load_config(checkpoint)
    try:
        with torch.device("meta"):
            model = text_model_class(config).from_config(config, trust_remote_code=checkpoint.trust_remote_code)
        embedding = model.get_input_embeddings().weight
    except (ValueError, AttributeError, NotImplementedError):
        return {}
    parameters = model.num_parameters()
    dtype = torch.float32 if recipe.dtype == "int8" else getattr(torch, recipe.dtype or "float32")
    operations = 2 * (parameters - embedding.numel()) * tokens * (recipe.layer or 0) / depth
    operations /= INT8_GAIN if recipe.dtype == "int8" and has_onednn(device, None) else 1
    # A block holds about 24 activations of the model's width for each token at its peak.
    activations = max(TOKEN_BUDGET[device.type], min(recipe.max_length or 0, tokens)) * embedding.shape[1] * 24
    return {
        "dim": embedding.shape[1],
        "parameters": parameters,
        "estimated_seconds": OVERHEAD * operations / _operations_per_second(device, dtype) if operations else 0.0,
        "estimated_bytes": int((parameters + activations) * dtype.itemsize),
    }


def _operations_per_second(device: torch.device, dtype: torch.dtype) -> float:
    size = 768 if device.type == "cpu" else 4096
    square = torch.ones(size, size, device=device, dtype=dtype)
    times = []
    for _ in range(4):
        started = time.perf_counter()
        (square @ square)[0, 0].item()
        times.append(time.perf_counter() - started)
    return 2 * size**3 / min(times)


class Check(NamedTuple):
    name: str
    error: float  # relative to the vector's length, or 1 − cosine
    tolerance: float
    cosine: float | None = None

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance


def conformance(graph: Corpus, specs: Sequence[ModelSpec], device: torch.device) -> list[Check]:
    """Compare the fast path with a slow reference, on texts from the shortest to the longest."""
    job, _ = _job(graph, specs, device)
    by_size = sorted(job.prompts, key=lambda prompt: len(spelled(prompt)))
    prompts = [by_size[index] for index in np.unique(np.linspace(0, len(by_size) - 1, CHECKED_TEXTS).astype(int))]
    encoder = job.start()
    alone = [np.concatenate(rows) for rows in zip(*(all_vectors(encoder, [prompt]) for prompt in prompts), strict=True)]
    if not all(np.isfinite(vectors).all() for vectors in alone):
        raise TagpipeError(f"The model gives vectors that are not finite. {overflow_remedy(job.entries[0].recipe)}.")
    if isinstance(encoder, TransformerEncoder) and not encoder.uses_library:
        together = encoder.pool(encoder.tokenize(prompts))  # one padded batch, whatever the token budget
    else:
        together = all_vectors(encoder, prompts)

    checks = []
    for entry, single, batched in zip(job.entries, alone, together, strict=True):
        recipe = entry.recipe
        limit = tolerance(recipe) if recipe.dtype else SERVER_TOLERANCE
        checks.append(Check("a batch equals one text at a time", relative_error(batched, single), limit))
        if not isinstance(encoder, TransformerEncoder):
            continue
        if recipe.pooling == REPOSITORY:
            # The library cuts from the end, suffix and all, so it is a reference only where nothing follows the text.
            whole = [index for index, prompt in enumerate(prompts) if _ends_with_only_field(prompt)]
            if whole:
                expected = encoder.library_vectors([prompts[index] for index in whole])
                checks.append(
                    Check("equals SentenceTransformer.encode", relative_error(batched[whole], expected), limit)
                )
        else:
            expected = np.stack([_reference_vector(encoder, recipe, prompt) for prompt in prompts])
            name = f"{recipe.pooling} of layer {recipe.layer} equals that of hidden_states[{recipe.layer}]"
            checks.append(Check(name, relative_error(batched, expected), limit))
    if job.entries[0].recipe.dtype == "int8":
        exact, _ = _job(graph, [spec.updated(dtype="float32") for spec in specs], device)
        checked = checked_prompts(job.prompts)
        for pair in zip(all_vectors(encoder, checked), all_vectors(exact.start(), checked), strict=True):
            cosine = likeness(*pair)
            checks.append(Check("int8 is close to float32, once scaled", 1 - cosine, round(1 - MIN_COSINE, 2), cosine))
    return checks


def _ends_with_only_field(prompt: Prompt) -> bool:
    return prompt[-1].is_field and not any(piece.is_field for piece in prompt[:-1])


@torch.inference_mode()
def _reference_vector(encoder: TransformerEncoder, recipe: Recipe, prompt: Prompt) -> np.ndarray:
    (tokens,) = encoder.tokenize([prompt])
    states = encoder.reader.all_states(*encoder.pad([tokens]))[recipe.layer or 0][0].float().cpu().numpy()
    if recipe.pooling == "mean":
        return states[tokens.last_field if recipe.pool_over == "last-field" else 0 :].mean(axis=0)
    return states[0 if recipe.pooling == "cls" else -1]
