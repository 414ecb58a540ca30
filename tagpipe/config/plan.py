"""An experiment as the user asked for it. Its keys are the command line's flags, and a TOML file can hold them all."""

import re
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from tagpipe.config.method_name import MethodName
from tagpipe.config.model_spec import ModelOptions, split_name
from tagpipe.config.reading import Names, Reading
from tagpipe.config.records import Record
from tagpipe.config.settings import Preset
from tagpipe.runtime.errors import TagpipeError
from tagpipe.runtime.seeds import parse_seeds

DEFAULT_METHOD = "gca+ifl"
DEFAULT_SPLIT = "10/10/80"
DEFAULT_MARGIN = 1.0  # points
COMPARE_DEFAULTS: dict[str, Any] = {"controls": True, "seeds": 5, "splits": None}
Score = Literal["accuracy", "macro-f1"]
CONTROLS = ("raw", "sgc", "ppr", "untrained")  # that a comparison adds


class Splitting(Record):
    split: str = Field(
        default=DEFAULT_SPLIT, description="10/10/80 (the default) or other percentages, shots:K, given, or domains."
    )
    domains: str | None = Field(
        default=None, description="For NaP and the split `domains`: a column, `degree` or `words`."
    )
    source_domains: Names = Field(
        default=(),
        description="Those to train on, separated by commas. Numbers can be a range, as in 2010..2018 or ..2018.",
    )
    val_domains: Names = Field(
        default=(), description="Those to choose on. Of the three, one may be left out, and takes the rest."
    )
    test_domains: Names = Field(default=(), description="Those to test on.")

    @property
    def is_shifted(self) -> bool:
        return self.split.partition(":")[0] == "domains"


class Roles(Record):
    """The domains of a split by domain."""

    source: list[str]
    val: list[str]
    test: list[str]
    hidden: bool = False  # whether training saw nothing of the others


class Training(Splitting):
    preset: Preset = Field(default="default", description="Our recipe, or the papers' architecture and settings.")
    hide_other_domains: bool = Field(
        default=False, description="Train as if only the source nodes and the edges among them existed."
    )
    device: str = Field(default="auto", description="cpu, cuda, cuda:N or mps. By default, the best one present.")
    deterministic: bool = Field(
        default=False,
        description="On a GPU, use only kernels that give the same numbers at every run. They are slower.",
    )


class Plan(Reading, ModelOptions, Training):
    data: Names = ()
    models: Names = ()  # none means the default for each graph
    methods: Names = (DEFAULT_METHOD,)
    controls: bool = False
    settings: dict[str, Any] = {}
    method_settings: dict[str, dict[str, Any]] = {}  # for one method each; `settings` wins over these
    seeds: tuple[int, ...] = (0, 1, 2)
    splits: Names | None = None  # for `compare`, in place of `split`
    score: Score = "accuracy"
    margin: float = Field(default=DEFAULT_MARGIN, ge=0, le=100)
    trials: PositiveInt | None = None  # for `tune`
    only: Names | None = None  # for `diagnose`

    @model_validator(mode="after")
    def _shift_needs_its_split(self) -> Self:
        named = self.source_domains or self.val_domains or self.test_domains
        if (named or self.hide_other_domains) and not self.is_shifted:
            raise TagpipeError("Naming or hiding domains needs --split domains. Add it")
        if self.splits and (self.is_shifted or any(Splitting(split=name).is_shifted for name in self.splits)):
            raise TagpipeError("A split by domain changes what pre-training sees, so it goes alone, in --split")
        return self

    @field_validator("methods", mode="before")
    @classmethod
    def _listed_methods(cls, methods: Any) -> Any:
        """A comma before a number continues a setting, as in `gca:edge_drop=0.2,0.4`."""
        return [each.strip() for each in re.split(r",(?!\s*[-.\d])", methods)] if isinstance(methods, str) else methods

    @field_validator("seeds", mode="before")
    @classmethod
    def _listed_seeds(cls, seeds: Any) -> Any:
        return parse_seeds(seeds) if isinstance(seeds, int | str | list | tuple | range) else seeds

    @field_validator("methods")
    @classmethod
    def _spelled_one_way(cls, methods: tuple[str, ...]) -> tuple[str, ...]:
        if not methods:
            raise TagpipeError("name at least one method")
        names = {str(MethodName.parse(method).checked()): name for method, name in map(split_name, methods)}
        return tuple(f"{method}:name={name}" if name else method for method, name in names.items())

    @field_validator("method_settings")
    @classmethod
    def _keyed_one_way(cls, tables: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        return {str(MethodName.parse(method).checked()): table for method, table in tables.items()}

    @classmethod
    def layered(cls, *layers: Mapping[str, Any]) -> Self:
        """Later layers win. None means not given, and `model` and `method` stand for their plurals."""
        merged: dict[str, Any] = {}
        for layer in layers:
            if layer.get("split") and not layer.get("splits"):
                merged.pop("splits", None)
            for key, value in layer.items():
                key = {"model": "models", "method": "methods"}.get(key, key.replace("-", "_"))
                if isinstance(value, Mapping) and isinstance(merged.get(key), Mapping):
                    merged[key] = {**merged[key], **value}
                elif value is not None:
                    merged[key] = value
        return cls.parse(merged, "option")

    @property
    def reading(self) -> Reading:
        return Reading(**self.model_dump(include=set(Reading.model_fields)))

    @property
    def model_options(self) -> dict[str, Any]:
        return self.model_dump(include=set(ModelOptions.model_fields), exclude_defaults=True)
