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
# How far the probe's vectors may move. In bfloat16, a server's move by about 1% with what else is in its batch.
PROBE_TOLERANCE = {"object": 0.005, "endpoint": 0.03}
BATCH = 256


class SupportsEncode(Protocol):
    def encode(self, texts: list[str], /) -> Any: ...


# A transformers model is callable. The pair is such a model and its tokenizer.
Encoder = SupportsEncode | Callable[[list[str]], Any] | tuple[Any, Any]


def as_transformer(encoder: Encoder | None) -> tuple[Any, Any] | None:
    """The model and the tokenizer, if one was given, of a transformers model that does not take texts itself."""
    model, tokenizer = encoder if isinstance(encoder, tuple) and len(encoder) == 2 else (encoder, None)
    takes_tokens = hasattr(model, "get_input_embeddings") and hasattr(model, "name_or_path")
    return (model, tokenizer) if takes_tokens and not hasattr(encoder, "encode") else None


def encoder_name(encoder: Encoder) -> str:
    if pair := as_transformer(encoder):
        return pair[0].name_or_path or type(pair[0]).__name__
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
        distance, nearest = min(
            ((_distance(np.array(e.probe), probe), e.recipe.revision) for e in namesakes), default=(np.inf, None)
        )
        revision = nearest if distance <= PROBE_TOLERANCE[self._kind] else None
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
            yield Batch(range(start, start + len(texts)), [rows])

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


def _distance(stored: np.ndarray, probe: np.ndarray) -> float:
    """As a share of the probe's length."""
    if stored.shape != probe.shape:
        return np.inf
    return float(np.linalg.norm(stored - probe) / max(float(np.linalg.norm(probe)), 1e-12))
