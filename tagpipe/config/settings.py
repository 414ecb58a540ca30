"""The base of every component's settings. A run's settings are one object that inherits from all of its components'."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt

from tagpipe.config.records import Record

WITHOUT_TRAINING = ("smoothed-features", "hops", "features")  # the readouts that leave the method's network out


@dataclass(frozen=True)
class Implied:
    """Marks a setting that stored runs may lack, with the value that those runs had.

    They are still reused at that value, and `--config` repeats them with it.
    """

    value: Any
    corrected: bool = False  # whether that value has stopped being the default


class ComponentSettings(Record):
    components: ClassVar[tuple[Any, ...]] = ()  # of a run's settings: the classes that they were put together from

    @classmethod
    def marks(cls) -> dict[str, Implied]:
        fields = cls.model_fields.items()
        return {key: mark for key, field in fields for mark in field.metadata if isinstance(mark, Implied)}

    @classmethod
    def implied(cls) -> dict[str, Any]:
        return {key: mark.value for key, mark in cls.marks().items()}

    def components_of(self, kind: type) -> list[Any]:
        return [each for each in self.components if issubclass(each, kind)]

    def whole_graph_only(self) -> list[str]:
        return [key for component in self.components for key in component.whole_graph_settings(self)]

    def unused(self) -> set[str]:
        return {key for component in self.components for key in component.unused(self)}

    def recorded(self) -> dict[str, Any]:
        """The settings that can change the result, as JSON. A default that is also implied goes without saying."""
        usual = {key for key, mark in self.marks().items() if getattr(self, key) == mark.value and not mark.corrected}
        return self.model_dump(mode="json", exclude=self.unused() | usual)

    def decisive(self) -> dict[str, Any]:
        """What a stored run is found by."""
        implied = self.implied()
        return {k: v for k, v in self.recorded().items() if k not in implied or getattr(self, k) != implied[k]}

    def versions(self) -> dict[str, str]:
        """The components whose arithmetic is past its first version."""
        return {each.name: each.arithmetic() for each in self.components if each.arithmetic() != "1"}


def merged(*changes: Mapping[str, Any]) -> dict[str, Any]:
    """Later changes win, and the keys are spelled as the settings are."""
    return {
        key.replace("-", "_"): None if value == "none" else value for each in changes for key, value in each.items()
    }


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
