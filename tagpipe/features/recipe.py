"""A recipe is everything, besides the prompt itself, that decides a vector. It names a cache entry."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from tagpipe.config.model_spec import NO_PREFIX, Dtype, ModelSpec, Pooling
from tagpipe.config.records import Record
from tagpipe.features.prompts import Template, escaped
from tagpipe.runtime.errors import TagpipeError, unknown
from tagpipe.runtime.files import digest

PLAIN_MODEL_LENGTH = 512
CARD_VERSION = 2  # the vectors under a card of version 1 came from a load that was not held against the checkpoint
REPOSITORY: Literal["repository"] = "repository"
CLS_IS_BLIND = "is causal: its first token has seen no text. Use --pooling mean or last."
# The prefixes that E5's and nomic's model cards require, and that their files do not declare.
_E5 = r"(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?"
_NOMIC = r"nomic-embed-text(-v1(\.5)?)?"
# The first of each is the one that its card names for vectors that are used as features.
_PREFIXES = {
    ("intfloat", _E5): ("query", "passage"),
    ("nomic-ai", _NOMIC): ("classification", "clustering", "search_document", "search_query"),
}


class UnusableRecipes(TagpipeError):
    """Some of the recipes that share a pass cannot be encoded. The others can."""

    def __init__(self, positions: Sequence[int], message: str) -> None:
        super().__init__(message)
        self.positions = positions


class ModelCard(Record):
    """A checkpoint's configuration, in brief. The cache keeps it, so that a hit needs no weights and no network."""

    layers: int
    causal: bool
    saved_dtype: str
    positions: int | None = None  # the longest input it accepts
    usable_positions: int | None = None  # where reserved positions leave fewer than its files state
    repository: bool = False  # whether it declares sentence-transformers modules; the rest are theirs
    pooling: Pooling | None = None
    max_length: int | None = None
    prefix: str = ""  # the repository's default prompt
    prompts: dict[str, str] = {}  # its named prompts
    version: int = 1
    # What its author declared, and transformers alone would get wrong.
    adds_tokens: bool = False  # a start or an end token that only tokenizer_config.json asks for
    own_input: bool = False  # a chat template or tokenizer arguments in sentence_bert_config.json
    penalises: bool = False  # generation settings that keep it from writing the likeliest token


class Recipe(Record):
    model: str  # for people only: the revision identifies the weights, wherever they are
    revision: str  # a commit, a hash of a folder's files, or a hash of an encoder's weights or probe vectors
    template: str
    kind: Literal["checkpoint", "endpoint", "object", "generator"] = "checkpoint"
    pool_over: Literal["all", "last-field"] = "all"
    pooling: Pooling | Literal["repository"] | None = None
    layer: int | None = None
    max_length: int | None = None
    dtype: Dtype | None = None
    max_new_tokens: int | None = None
    remote_code: Literal[True] | None = None  # a model's own code may compute other vectors than transformers' does
    as_declared: Literal[True] | None = None  # one of the card's three declarations changes this recipe's output

    @property
    def key(self) -> str:
        # Defaults are left out, so that a field added later does not orphan existing caches.
        return digest(self.model_dump(exclude={"model"}, exclude_defaults=True))[:20]

    def differences(self, other: "Recipe") -> list[str]:
        """Each part in which a stored recipe differs from this one."""
        return [
            f"{name} is {value!r}, not {getattr(other, name)!r}"
            for name, value in self
            if name != "model" and value != getattr(other, name)
        ]

    def __str__(self) -> str:
        parts = {"revision": self.revision[:12]} | self.model_dump(
            include={"pooling", "layer", "max_length", "dtype", "max_new_tokens"}, exclude_none=True
        )
        return f"{self.model} ({', '.join(f'{key} {value}' for key, value in parts.items())}, prompt {self.template!r})"


def choose_recipe(
    spec: ModelSpec, template: Template, model: str, revision: str, card: ModelCard, dtype: Dtype
) -> tuple[Recipe, dict[str, str]]:
    """Fill in what the user left open. Returns the recipe, and the reason for each choice."""
    why = dict.fromkeys(("pooling", "layer", "max_length", "dtype"), "as asked")

    assert spec.layer != "auto", "experiments resolve `auto` before the feature stage runs"
    layer = card.layers if spec.layer is None else spec.layer
    if not -card.layers - 1 <= layer <= card.layers:
        raise TagpipeError(
            f"{model} has no layer {layer}. Use --layer from 0 (the token embeddings) to {card.layers} (the output)."
        )
    layer %= card.layers + 1
    if spec.layer is None:
        why["layer"] = "the model's output"

    pooling: Pooling | Literal["repository"]
    if spec.pooling:
        pooling = spec.pooling
    elif template.pooling:
        pooling, why["pooling"] = template.pooling, "the prompt asks for it"
    elif card.repository and layer == card.layers and template.pool_over == "all":
        pooling, why["pooling"] = REPOSITORY, "the repository declares sentence-transformers modules"
    elif card.pooling:
        pooling, why["pooling"] = card.pooling, "the model's own pooling, without any modules that follow it"
    else:
        pooling, why["pooling"] = "mean", "the default for a plain language model"
    if pooling == "cls" and card.causal:
        raise TagpipeError(f"{model} {CLS_IS_BLIND}")

    max_length = spec.max_length or card.max_length or min(card.positions or PLAIN_MODEL_LENGTH, PLAIN_MODEL_LENGTH)
    if card.positions and max_length > max(card.positions, card.max_length or 0):
        raise TagpipeError(
            f"{model} reads at most {card.usable_positions or card.positions} tokens, not {max_length}. Ask for fewer."
        )
    if not spec.max_length:
        why["max_length"] = "the repository's limit" if card.max_length else "the default, within the model's limit"
    if card.usable_positions and max_length > card.usable_positions:  # not refused: older pipelines pinned it
        max_length, why["max_length"] = card.usable_positions, "the model's limit, without its reserved positions"
    if not spec.dtype:
        why["dtype"] = "chosen for the device"

    prefix = escaped(choose_prefix(spec, hub_prefixes(model), card))
    if prefix:
        why["template"] = "as asked" if spec.prompt_name else "the model's own prefix; --prompt-name none leaves it out"
    recipe = Recipe(
        model=model,
        revision=revision,
        template=prefix + template.template,
        pool_over=template.pool_over,
        pooling=pooling,
        layer=layer,
        max_length=max_length,
        dtype=spec.dtype or dtype,
        remote_code=spec.trust_remote_code or None,
        as_declared=card.adds_tokens or (card.own_input and pooling != REPOSITORY) or None,
    )
    return recipe, why


def choose_prefix(spec: ModelSpec, required: Mapping[str, str], card: ModelCard | None = None) -> str:
    """The named prompt that was asked for. Without one, the plain prompt gets the model's default, and others none."""
    named = {**(card.prompts if card else {}), **required, NO_PREFIX: ""}
    if spec.prompt_name is None:
        default = (card and card.prefix) or next(iter(required.values()), "")
        return default if spec.prompt in (None, "plain") else ""
    if spec.prompt_name not in named:
        raise unknown("prompt name", spec.prompt_name, named)
    return named[spec.prompt_name]


def hub_prefixes(model: str) -> dict[str, str]:
    """Return a Hub model's prefixes by name, with the default first."""
    is_original = any(re.fullmatch(f"{owner}/{name}", model, re.IGNORECASE) for owner, name in _PREFIXES)
    return prefixes_by_name([model]) if is_original else {}


def prefixes_by_name(names: Iterable[str]) -> dict[str, str]:
    """Return those of a model that goes by one of these names, as a server's tag or a folder's name does."""
    for name in names:
        for (_, pattern), tasks in _PREFIXES.items():
            if re.search(rf"(?<![a-z\d]){pattern}(?![a-z])(?!.*instruct)", name.lower().replace("_", "-")):
                return {task: f"{task}: " for task in tasks}
    return {}
