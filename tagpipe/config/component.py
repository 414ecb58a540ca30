"""What methods, corrections, backbones and heads have in common."""

from collections.abc import Iterator, Mapping
from types import CodeType
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias

from tagpipe.config.settings import ComponentSettings
from tagpipe.runtime.files import digest

Preset = Literal["default", "paper"]


class Context(NamedTuple):
    """What a default may depend on. Only the `paper` preset looks at the graph's name."""

    preset: Preset = "default"
    graph: str = ""
    nodes: int = 0
    own_features: bool = False  # whether the features are the data set's own, and no language model's


class Range(NamedTuple):
    """The values that `tune` tries. They are whole numbers if both ends are."""

    low: float
    high: float
    log: bool = False
    step: float | None = None


SearchSpace: TypeAlias = dict[str, Range | list[Any]]


class Component:
    """A part of a pipeline that owns its name, settings, defaults and search space."""

    name: ClassVar[str]  # by default, the class's in lower case
    version: ClassVar[int] = 1  # raise it when the arithmetic changes, and stored runs are run again

    class Settings(ComponentSettings):
        pass

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if "name" not in vars(cls):
            cls.name = cls.__name__.lower()

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        """Values for any setting of the run. Each class states only its own, which win over its parents'."""
        return {}

    @classmethod
    def defaults_in_batches(cls, preset: Preset, settings: Any, steps: int) -> dict[str, Any]:
        """The defaults that change when an epoch has `steps` updates."""
        return {}

    @classmethod
    def completed(cls, change: Mapping[str, Any]) -> Mapping[str, Any]:
        """A user's change of settings, with the further changes that it entails."""
        return change

    @classmethod
    def fitting_defaults(cls, defaults: dict[str, Any], asked: Mapping[str, Any]) -> dict[str, Any]:
        """The run's defaults, without those that do not go with what the user asked for."""
        return defaults

    @classmethod
    def unused(cls, settings: Any) -> set[str]:
        """The settings that cannot change this run. They stay at their defaults, and are not recorded."""
        return set()

    @classmethod
    def check(cls, settings: Any) -> None:
        """Raise a TagpipeError if the run's settings do not go together."""

    @classmethod
    def whole_graph_settings(cls, settings: Any) -> list[str]:
        """The settings whose values rule out mini-batches."""
        return []

    @classmethod
    def search_space(cls, settings: Any) -> SearchSpace:
        """What `tune` searches, starting from `settings`."""
        return {}

    @classmethod
    def arithmetic(cls) -> str:
        """The version. A class from another package also has a hash of its code, since that may be edited any time."""
        return "+".join(filter(None, [str(cls.version), code_digest(cls)]))


def code_digest(kind: Any) -> str:
    """A hash of a function's code, or of the functions that a class has from outside tagpipe and torch."""
    parents = [each for each in getattr(kind, "__mro__", ()) if not _is_library(each.__module__)]
    members = [member for parent in parents for member in vars(parent).values()] or [kind]
    functions = [getattr(member, "__func__", member) for member in members]
    parts = [part for each in functions if hasattr(each, "__code__") for part in _parts(each.__code__)]
    return digest(parts)[:8] if parts else ""


def _is_library(module: str) -> bool:
    return module.partition(".")[0] in ("tagpipe", "torch", "torch_geometric", "builtins")


def _parts(code: CodeType) -> Iterator[str]:
    yield from (code.co_code.hex(), *code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _parts(constant)
        else:  # a set's order varies between processes
            yield repr(sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant)
