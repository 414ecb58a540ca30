"""Sending the prompts that the cache lacks through an encoder, and keeping each batch as it comes."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from tagpipe.core import progress
from tagpipe.core.errors import TagpipeError, log
from tagpipe.features import cache
from tagpipe.features.cache import Entry, Row
from tagpipe.features.prompts import Prompt
from tagpipe.features.recipe import Recipe


class Batch(NamedTuple):
    positions: Sequence[int]  # in the list of prompts that the encoder was given
    values: Sequence[Any]  # for each recipe, one vector or generated text a prompt
    truncated: Sequence[bool]


Run = Callable[[Sequence[Prompt]], Iterator[Batch]]


class BadPrompt(TagpipeError):
    """One prompt cannot be encoded. The message goes on from "The text of node ... "."""

    def __init__(self, position: int, message: str) -> None:
        super().__init__(message)
        self.position = position


def fill(
    entries: Sequence[Entry], prompts: Sequence[Prompt], node_ids: Sequence[str], start: Callable[[], Run]
) -> tuple[list[list[Row]], int]:
    """Each entry's row for each prompt, and the number of distinct prompts that had to be run.

    `start` loads the encoder. It is not called on a full hit.
    """
    keys = [cache.prompt_key(prompt) for prompt in prompts]
    found = [entry.read(keys) for entry in entries]
    missing = {key: position for position, key in enumerate(keys) if any(key not in rows for rows in found)}
    if missing:
        if not found[0] and (reason := explain_miss(entries[0].recipe)):
            log.info("%s", reason)
        positions, new_keys = list(missing.values()), list(missing)
        try:
            _run(entries, found, new_keys, start(), [prompts[position] for position in positions])
        except BadPrompt as error:
            raise TagpipeError(f"The text of node {node_ids[positions[error.position]]!r} {error}") from error
    else:
        for entry in entries:
            _restore_description(entry)
    return [[rows[key] for key in keys] for rows in found], len(missing)


def _run(
    entries: Sequence[Entry], found: list[dict[str, Row]], keys: list[str], run: Run, prompts: list[Prompt]
) -> None:
    verb = "Generating with" if entries[0].recipe.kind == "generator" else "Encoding with"
    deepest = max(entry.recipe.layer or 1 for entry in entries)
    with ExitStack() as stack:
        advance = stack.enter_context(progress.task(f"{verb} {entries[0].recipe.model}", len(prompts)))
        writers = [stack.enter_context(cache.writing(entry)) for entry in entries]
        started = time.perf_counter()
        for batch in run(prompts):
            seconds = (time.perf_counter() - started) / len(batch.positions)
            for entry, values in zip(entries, batch.values, strict=True):
                _require_finite(values, batch.positions, entry.recipe)
            for entry, writer, known, values in zip(entries, writers, found, batch.values, strict=True):
                cost = seconds * (entry.recipe.layer or 1) / deepest
                rows = {
                    keys[position]: Row(value, cut, cost)
                    for position, value, cut in zip(batch.positions, values, batch.truncated, strict=True)
                    if keys[position] not in known
                }
                writer.add(rows)
                known |= rows
            advance(len(batch.positions))
            started = time.perf_counter()


def _require_finite(values: Any, positions: Sequence[int], recipe: Recipe) -> None:
    if isinstance(values, np.ndarray) and not (finite := np.isfinite(values).all(axis=1)).all():
        remedy = (
            "float16 overflowed: use --dtype bfloat16 or float32" if recipe.dtype == "float16" else "Check the model"
        )
        raise BadPrompt(
            positions[int(finite.argmin())], f"gave a vector that is not finite; it was not cached. {remedy}."
        )


def _restore_description(entry: Entry) -> None:
    try:
        entry.describe()
    except TagpipeError as error:  # a read-only cache still serves its hits
        log.warning("%s", error)


def explain_miss(recipe: Recipe) -> str | None:
    """How the nearest stored recipe of the same model differs, if there is one."""
    others = [
        recipe.differences(entry.recipe)
        for entry in cache.stored_entries()
        if entry.recipe.kind == recipe.kind and recipe.key != entry.recipe.key
        if recipe.model == entry.recipe.model or recipe.revision == entry.recipe.revision
    ]
    nearest = min(others, key=len, default=None)
    return f"The cache has this model under another recipe: now {'; '.join(nearest)}." if nearest else None
