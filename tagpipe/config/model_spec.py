"""What a user asks of the feature stage: `minilm`, `smollm2:layer=8:prompt=topic`, `minilm+tfidf`."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PositiveInt

from tagpipe.config.records import Record
from tagpipe.runtime.errors import TagpipeError

Pooling = Literal["mean", "last", "cls"]
Dtype = Literal["float32", "bfloat16", "float16", "int8"]

TFIDF = "tfidf"
GIVEN = "given"
FILE_SUFFIXES = (".npy", ".npz", ".pt", ".emb", ".csv", ".tsv", ".jsonl", ".parquet")  # of features made elsewhere
NO_PREFIX = "none"  # as `prompt_name`, it turns off the prefix that a model has by default
UNLABELLED_OPTIONS = {"endpoint", "device_map", "trust_remote_code"}  # that a model's label leaves out
DEFAULT_MODEL = "minilm+tfidf"
MULTILINGUAL = "multilingual-minilm"
ALIASES = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    MULTILINGUAL: "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "mpnet": "sentence-transformers/all-mpnet-base-v2",
    "e5-small": "intfloat/e5-small-v2",
    "smollm2-135m": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "smollm2-360m": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "llama-3.2-1b": "meta-llama/Llama-3.2-1B",
    "llama-3.2-3b": "meta-llama/Llama-3.2-3B",
    "qwen2.5-0.5b": "Qwen/Qwen2.5-0.5B",
    "qwen2.5-1.5b": "Qwen/Qwen2.5-1.5B",
    "qwen3-embedding": "Qwen/Qwen3-Embedding-0.6B",
    "qwen3-embedding-4b": "Qwen/Qwen3-Embedding-4B",
    "qwen3-embedding-8b": "Qwen/Qwen3-Embedding-8B",
}


class ModelOptions(Record):
    """How to run a language model. What is left unset follows the model and the device."""

    prompt: str | None = Field(
        default=None, description="plain, topic, one-word, echo, neighbours, keywords, explanation, or a .toml file."
    )
    prompt_name: str | None = Field(
        default=None,
        description="One of the repository's named prompts, such as query. `none` turns off its default one.",
    )
    pooling: Pooling | None = Field(
        default=None, description="mean, last or cls. By default, the repository's own, or else the mean."
    )
    layer: int | Literal["auto"] | None = Field(
        default=None,
        description="An index into hidden_states, or `auto` for the best under `screen`'s score. By default, the last.",
    )
    max_length: PositiveInt | None = Field(
        default=None, description="Tokens in a prompt. By default, the repository's limit, or else 512."
    )
    max_characters: PositiveInt | None = Field(
        default=None, description="For an endpoint: cut longer prompts to this many characters, and count them."
    )
    revision: str | None = Field(default=None, description="A commit, tag or branch on the Hub.")
    dtype: Dtype | None = Field(
        default=None,
        description="By default float32, or bfloat16 for a 16-bit checkpoint on CUDA. int8 is quicker on a CPU.",
    )
    fast: bool = Field(
        default=False,
        description="Find the cheapest layer, length and number type that is as good on this graph. It reads no label.",
    )
    device_map: str | None = Field(
        default=None, description="`auto` spreads a model that does not fit over GPUs and memory."
    )
    trust_remote_code: bool = Field(default=False, description="Run the Python code that comes with a model.")
    endpoint: str | None = Field(
        default=None, description="An OpenAI-compatible server that runs the model. Its key goes in TAGPIPE_API_KEY."
    )
    generator: str | None = Field(default=None, description="The instruction model of a generating prompt.")

    @classmethod
    def asked(cls, values: Mapping[str, Any], kind: str = "option") -> dict[str, Any]:
        """Validate what a user wrote, and return the options that differ from their defaults."""
        return cls.parse(values, kind).model_dump(exclude_defaults=True)


class ModelSpec(ModelOptions):
    name: str = Field(min_length=1)

    @property
    def is_language_model(self) -> bool:
        return self.name not in (TFIDF, GIVEN) and not self.is_file

    @property
    def is_file(self) -> bool:
        return _names_a_file(self.name)

    def options(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True, exclude={"name"})

    def at_full_depth(self) -> "ModelSpec":
        """Return the spec with the last layer in place of `auto`, whose choice would run the model."""
        return self.updated(layer=None) if self.layer == "auto" else self


def _names_a_file(name: str) -> bool:
    return name.lower().endswith(FILE_SUFFIXES) and not Path(name).is_dir()


def parse_model(text: str, shared: Mapping[str, Any] | None = None) -> list[ModelSpec]:
    """The parts of `A+B`. Each language model takes the `shared` options, under its own `:key=value` ones."""
    specs = []
    whole = split_options(text)[0]
    path = whole if Path(whole).exists() else ""  # whose name may hold a plus
    first, *rest = text.strip().removeprefix(path).split("+")
    for part in [path + first, *rest]:
        name, own = split_options(part)
        if not name:
            raise TagpipeError(f"The model {text!r} has an empty name. Write it as NAME, NAME:layer=8 or A+B.")
        if name.lower() in (TFIDF, GIVEN) or _names_a_file(name):
            if own:
                raise TagpipeError(f"{name} takes no options, but {part!r} gives it some. Remove them.")
            specs.append(ModelSpec(name=name if _names_a_file(name) else name.lower()))
        else:
            specs.append(ModelSpec.parse({**(shared or {}), **own, "name": name}, "model option"))
    return specs


def split_options(part: str) -> tuple[str, dict[str, str]]:
    """`NAME:key=value:key=value` as the name and its options."""
    # A bare colon stays in the name: Ollama has `nomic-embed-text:latest`, and Windows has `C:\models`.
    name, *rest = re.split(r":([a-z_-]+)=", part.strip())
    return name, {key.replace("-", "_"): value for key, value in zip(rest[::2], rest[1::2], strict=True)}


def split_name(text: str) -> tuple[str, str | None]:
    """Separate a model or a method from the `:name=TEXT` that reports should call it by."""
    match = re.search(r":name=(.*?)(?=:[a-z_-]+=|$)", text)
    if match and not match[1].strip():
        raise TagpipeError(f"{text!r} has an empty name. Write one after :name=, or leave that out.")
    return (text[: match.start()] + text[match.end() :], match[1].strip()) if match else (text, None)


def typed_model(specs: list[ModelSpec]) -> str:
    """Return what `parse_model` reads as these specs. Consent to run a model's code is not passed on."""
    own = (spec.updated(trust_remote_code=False) for spec in specs)
    return "+".join(_written(spec.name, spec.options()) for spec in own)


def model_label(specs: list[ModelSpec]) -> str:
    """The name that results show: the model as typed, with the options that change its vectors."""
    shown = ({key: value for key, value in spec.options().items() if key not in UNLABELLED_OPTIONS} for spec in specs)
    return "+".join(_written(spec.name, options) for spec, options in zip(specs, shown, strict=True))


def _written(name: str, options: Mapping[str, Any]) -> str:
    return name + "".join(f":{key}={'true' if value is True else value}" for key, value in options.items())
