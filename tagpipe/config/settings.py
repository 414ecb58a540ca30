"""The graph stage's settings, and the names of its methods."""

from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from tagpipe.config.model_spec import split_options
from tagpipe.config.records import Record
from tagpipe.runtime.errors import TagpipeError, unknown

Centrality = Literal["degree", "pagerank", "eigenvector"]
Rate = Annotated[float, Field(ge=0, lt=1)]
Ratio = Annotated[float, Field(gt=0, le=1)]

CONTRASTIVE = ("grace", "gca")
BASELINES = ("dgi", "mvgrl", "bgrl", "gbt", "costa")
SUPERVISED = ("gcn", "gat")
CONTROLS = ("raw", "sgc", "ppr", "untrained")
NAMES = CONTRASTIVE + BASELINES + SUPERVISED + CONTROLS
CORRECTIONS = ("ifl", "nap")


class _Correction(Record):
    def __init__(self, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise self._explained(error, f"{type(self).__name__} setting") from None


class IFL(_Correction):
    """IFL's settings. Pairs are mined by `budget`, unless there is a `threshold`."""

    warmup_epochs: NonNegativeInt = 40  # M
    interval: PositiveInt = 20  # K
    weight: NonNegativeFloat = 1.0  # β; 0.01 under a threshold
    budget: PositiveInt = 20  # pairs for each anchor
    threshold: Rate | None = None  # t
    cap: PositiveInt = 50  # under a threshold, the most pairs for each anchor on average
    form: Literal["log", "linear"] = "log"  # `linear` puts the mined pairs inside the logarithm
    search: Literal["auto", "exact", "approximate"] = "auto"

    @model_validator(mode="before")
    @classmethod
    def _natural_weight(cls, given: dict[str, Any]) -> dict[str, Any]:
        """A budget's weights sum to 1 for each anchor, and a threshold's to as many as it mines."""
        return given if given.get("threshold") is None else {"weight": 0.01} | given

    def mines_at(self, epochs_done: int) -> bool:
        return epochs_done >= self.warmup_epochs and (epochs_done - self.warmup_epochs) % self.interval == 0


class NaP(_Correction):
    """NaP's settings."""

    warmup_epochs: NonNegativeInt = 50
    ratio: Ratio = 0.05  # r, as a share of all cross-domain pairs


def _several(value: Any) -> list[Any]:
    values = value.strip("[]() ").split(",") if isinstance(value, str) else value
    return list(values) if isinstance(values, list | tuple) else [values]


def _per_view(value: Any) -> Any:
    values = _several(value)
    return values * 2 if len(values) == 1 else values


PerView = Annotated[tuple[Rate, Rate], BeforeValidator(_per_view)]


class MethodName(NamedTuple):
    """`gca+ifl`, or with settings of its own, `gca+ifl:epochs=50`."""

    base: str
    corrections: tuple[str, ...] = ()
    changes: tuple[tuple[str, str], ...] = ()

    @classmethod
    def parse(cls, name: str) -> Self:
        name, own = split_options(name)
        base, *added = (part.strip() for part in name.lower().split("+"))
        if base not in NAMES:
            raise unknown("method", base, NAMES)
        for correction in added:
            if correction not in CORRECTIONS:
                raise unknown("correction", correction, CORRECTIONS)
        if added and base not in CONTRASTIVE:
            raise TagpipeError(f"{base} takes no correction. Use grace or gca with +{added[0]}.")
        return cls(base, tuple(correction for correction in CORRECTIONS if correction in added), tuple(own.items()))

    @property
    def uncorrected(self) -> "MethodName":
        return MethodName(self.base, (), tuple(pair for pair in self.changes if not pair[0].startswith(CORRECTIONS)))

    def __str__(self) -> str:
        return "+".join([self.base, *self.corrections]) + "".join(f":{key}={value}" for key, value in self.changes)


class Settings(Record):
    """Everything that `--set` can change. core/presets.py has the values, and docs/settings.md the meanings."""

    backbone: Literal["smooth", "gcn", "sage", "gat"]
    hidden: PositiveInt
    layers: Annotated[int, Field(ge=1, le=8)] = 2
    batch_norm: bool = False
    activation: Literal["relu", "prelu"] = "relu"
    readout: Literal["auto", "learned", "joined", "clustered", "hops", "features"] = "auto"
    edge_drop: PerView
    column_drop: PerView
    centrality: Centrality = "degree"
    temperature: PositiveFloat
    negatives: NonNegativeInt
    epochs: NonNegativeInt
    learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat
    checkpoints: PositiveInt
    batch_size: NonNegativeInt = 0  # the whole graph
    fanouts: Annotated[tuple[PositiveInt, ...], BeforeValidator(_several), Field(min_length=1)] = (10, 5)
    precision: Literal["float32", "bfloat16"] = "float32"
    sketch: Annotated[int, Field(ge=2)] = 512
    removed_share: Annotated[float, Field(ge=0, le=1)] = 0
    ifl_warmup: NonNegativeInt | None = None  # half the epochs
    ifl_interval: PositiveInt = 20
    ifl_threshold: Rate | None = None  # mine by budget
    ifl_budget: PositiveInt = 20
    ifl_weight: NonNegativeFloat | None = None  # 1 under a budget, 0.01 under a threshold
    ifl_cap: PositiveInt = 50
    ifl_form: Literal["log", "linear"] = "log"
    ifl_search: Literal["auto", "exact", "approximate"] = "auto"
    nap_warmup: NonNegativeInt | None = None  # a quarter of the epochs
    nap_ratio: Ratio = 0.05

    @field_validator("negatives", "batch_size")
    @classmethod
    def _a_few_or_all(cls, count: int) -> int:
        if 0 < count < 4:
            raise ValueError("use 0 for all nodes, or at least 4")
        return count

    @model_validator(mode="after")
    def _fit_for_batches(self) -> Self:
        if self.batch_size and self.needs_whole_graph:
            raise ValueError("batch_norm, removed_share and ifl_form=linear need the whole graph. Set batch_size=0")
        return self

    @property
    def needs_whole_graph(self) -> bool:
        return (self.batch_norm and self.backbone != "smooth") or self.removed_share > 0 or self.ifl_form == "linear"

    @property
    def ifl(self) -> IFL:
        return IFL(
            warmup_epochs=self.epochs // 2 if self.ifl_warmup is None else self.ifl_warmup,
            interval=self.ifl_interval,
            **({} if self.ifl_weight is None else {"weight": self.ifl_weight}),
            budget=self.ifl_budget,
            threshold=self.ifl_threshold,
            cap=self.ifl_cap,
            form=self.ifl_form,
            search=self.ifl_search,
        )

    @property
    def nap(self) -> NaP:
        return NaP(warmup_epochs=self.epochs // 4 if self.nap_warmup is None else self.nap_warmup, ratio=self.nap_ratio)

    def used_by(self, method: MethodName, at_default: bool = False) -> dict[str, Any]:
        """The settings that can change this method's result. Some are left out at their default, unless asked for."""
        if method.base in CONTROLS:
            return self.model_dump(include={"hidden", "activation"} if method.base == "untrained" else set())
        unused = [f"{correction}_" for correction in CORRECTIONS if correction not in method.corrections]
        unused += [key for key, users in _USED_ONLY_BY.items() if method.base not in users]
        unused += ["activation", "layers", "batch_norm"] * (self.backbone == "smooth")
        unused += ["fanouts"] * (not self.batch_size)
        return {
            key: value
            for key, value in self.model_dump(mode="json").items()
            if not key.startswith(tuple(unused))
            if at_default or key not in _SILENT_AT_DEFAULT or value != Settings.model_fields[key].default
        }


_DRAW_VIEWS = (*CONTRASTIVE, "bgrl", "gbt", "costa", *SUPERVISED)
_USED_ONLY_BY = {
    "edge_drop": _DRAW_VIEWS,
    "column_drop": _DRAW_VIEWS,
    "temperature": (*CONTRASTIVE, "costa"),
    "negatives": CONTRASTIVE,
    "batch_size": CONTRASTIVE,
    "fanouts": CONTRASTIVE,
    "removed_share": CONTRASTIVE,
    "centrality": ("gca",),
    "sketch": ("costa",),
}
# Stored runs are found by their settings. A setting that those of format 1 may lack must not show at its default.
_SILENT_AT_DEFAULT = ("layers", "batch_norm", "batch_size", "precision", "removed_share", "ifl_form", "ifl_search")
