"""The base of every component's settings, and the types of their values. `pipeline/resolution.py` fills them in."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt

from tagpipe.config.records import Record
from tagpipe.runtime.arguments import plain

Preset = Literal["default", "paper"]
Activation = Literal["relu", "prelu", "rrelu"]
WITHOUT_TRAINING = ("smoothed-features", "hops", "features")  # the readouts that leave the method's network out


class ComponentSettings(Record):
    @classmethod
    def names(cls) -> list[str]:
        """Return the settings that a user can set. An excluded field holds another component's settings."""
        return [name for name, field in cls.model_fields.items() if not field.exclude]

    @classmethod
    def own_defaults(cls) -> dict[str, Any]:
        """Return the defaults of the settings that this class declares itself, and does not only inherit."""
        own = {name: cls.model_fields[name] for name in cls.names() if name in cls.__annotations__}
        return {
            name: field.get_default(call_default_factory=True) for name, field in own.items() if not field.is_required()
        }

    def unused(self) -> set[str]:
        """Return the run's settings that cannot change its result. They keep their defaults, and are not recorded."""
        return set()


class TrainingSettings(ComponentSettings):
    """The settings of a component that takes part in training: a trained method, a backbone or a correction."""

    def whole_graph_only(self) -> list[str]:
        """Return the settings whose values rule out mini-batches."""
        return []

    def in_batches(self, steps: int, preset: Preset) -> dict[str, Any]:
        """Return the defaults that change when an epoch has `steps` updates."""
        return {}


def merged(*changes: Mapping[str, Any]) -> dict[str, Any]:
    """Later changes win, and the keys are spelled as the settings are."""
    pairs = (pair for each in changes for pair in plain(each).items())
    return {key.replace("-", "_"): None if value == "none" else value for key, value in pairs}


def several(value: Any) -> list[Any]:
    values = value.strip("[]() ").split(",") if isinstance(value, str) else value
    return list(values) if isinstance(values, list | tuple) else [values]


def _per_view(value: Any) -> Any:
    values = several(value)
    return values * 2 if len(values) == 1 else values


def _a_few_or_all(count: int) -> int:
    if 0 < count < 4:
        raise ValueError("use 0 for all nodes, or at least 4")
    return count


Rate = Annotated[float, Field(ge=0, lt=1)]
Ratio = Annotated[float, Field(gt=0, le=1)]
PerView = Annotated[tuple[Rate, Rate], BeforeValidator(_per_view)]
SampleSize = Annotated[NonNegativeInt, AfterValidator(_a_few_or_all)]
