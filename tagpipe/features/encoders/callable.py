"""Encoders whose weights we cannot see: a server, or a user's Python object.

A name does not identify weights, so the cache knows such an encoder by its vectors of some fixed texts.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, Protocol

import numpy as np
import scipy.sparse as sp

from tagpipe.features.batches import BadPrompt, Batch
from tagpipe.features.cache import CacheEntry, stored_entries
from tagpipe.features.prompts import Prompt, spelled
from tagpipe.features.recipe import Recipe
from tagpipe.runtime.errors import TagpipeError, first_line, log
from tagpipe.runtime.files import digest

# Stored caches depend on these texts.
PROBE_TEXTS = [
    "A graph is a set of nodes, and of edges between them.",
    "Order 12 red cotton shirts; the price was low, but delivery took three weeks!",
]
PROBE_TOLERANCE = 5e-3  # a server's rounding varies with what else is in its batch
BATCH = 256


class SupportsEncode(Protocol):
    def encode(self, texts: list[str], /) -> Any: ...


Encoder = SupportsEncode | Callable[[list[str]], Any]


def encoder_name(encoder: Encoder) -> str:
    name = getattr(encoder, "name", None)
    return name if isinstance(name, str) else getattr(encoder, "__qualname__", type(encoder).__qualname__)


class CallableEncoder:
    def __init__(self, encoder: Encoder, kind: Literal["endpoint", "object"]) -> None:
        encode = getattr(encoder, "encode", encoder)
        if not callable(encode):
            raise TagpipeError(
                f"A {type(encoder).__name__} is not an encoder. Pass a name, a function, or an object with `encode`."
            )
        self._encode, self._kind = encode, kind
        self.name = encoder_name(encoder)
        self._width: int | None = None
        try:
            self._probe = self._rows(PROBE_TEXTS)
        except BadPrompt as error:
            raise TagpipeError(f"A one-line test text {error}") from error
        if not np.isfinite(self._probe).all():
            raise TagpipeError(f"{self.name} returns numbers that are not finite. Check the model and its number type.")

    def entry(self, template: str, sample: Sequence[Prompt]) -> CacheEntry:
        """The cache entry of this encoder: a stored one if its probe vectors are the same."""
        probe = self._probe
        if np.allclose(probe[0], probe[1]):
            # The fixed texts are outside its vocabulary and identify nothing, so some of the user's must.
            probe = np.concatenate([probe, self._rows([spelled(prompt) for prompt in sample])])
        namesakes = [e for e in stored_entries() if (e.recipe.kind, e.recipe.model) == (self._kind, self.name)]
        revision = next((e.recipe.revision for e in namesakes if _close(np.array(e.probe), probe)), None)
        if revision is None and namesakes:
            log.info("%s no longer gives the vectors that were cached under its name, so they are not used.", self.name)
        revision = revision or digest([self.name, probe.tolist()])
        return CacheEntry(
            Recipe(model=self.name, revision=revision, template=template, kind=self._kind), probe=probe.tolist()
        )

    def __call__(self, prompts: Sequence[Prompt]) -> Iterator[Batch]:
        for start in range(0, len(prompts), BATCH):
            texts = [spelled(prompt) for prompt in prompts[start : start + BATCH]]
            try:
                rows = self._rows(texts)
            except BadPrompt as error:
                error.position += start
                raise
            yield Batch(range(start, start + len(texts)), [rows], [False] * len(texts))

    def _rows(self, texts: list[str]) -> np.ndarray:
        output = self._encode(list(texts))
        if hasattr(output, "detach"):
            output = output.detach().float().cpu()
        try:
            rows = np.asarray(output.toarray() if sp.issparse(output) else output, dtype=np.float32)
        except (TypeError, ValueError) as error:
            raise TagpipeError(f"{self.name} must return rows of numbers: {first_line(error)}.") from error
        if rows.ndim != 2 or rows.shape != (len(texts), self._width or max(rows.shape[1], 1)):
            raise TagpipeError(
                f"{self.name} returned the shape {rows.shape} for {len(texts)} texts. An encoder returns one row a "
                "text, always of one width."
            )
        self._width = rows.shape[1]
        return rows


def _close(stored: np.ndarray, probe: np.ndarray) -> bool:
    return stored.shape == probe.shape and bool(
        np.linalg.norm(stored - probe) <= PROBE_TOLERANCE * np.linalg.norm(probe)
    )
