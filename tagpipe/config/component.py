"""What methods, corrections, backbones and heads have in common."""

from collections.abc import Iterator
from types import CodeType
from typing import Any, ClassVar, NamedTuple, TypeAlias

from tagpipe.config.settings import ComponentSettings, Preset
from tagpipe.runtime.files import digest


class Context(NamedTuple):
    """What a default may depend on. Only the `paper` preset looks at the graph's name."""

    preset: Preset = "default"
    graph: str = ""
    nodes: int = 0
    own_features: bool = False  # whether the features are the data set's own, and no language model's
    asked: frozenset[str] = frozenset()  # the settings that the user has changed


class Range(NamedTuple):
    """The values that `tune` tries. They are whole numbers if both ends are."""

    low: float
    high: float
    log: bool = False
    step: float | None = None


SearchSpace: TypeAlias = dict[str, Range | list[Any]]


class Component:
    """A part of a pipeline that owns its name, its settings and their defaults."""

    name: ClassVar[str]  # by default, the class's in lower case
    version: ClassVar[int] = 1  # raise it when the computation changes, and stored runs are run again

    class Settings(ComponentSettings):
        pass

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if "name" not in vars(cls):
            cls.name = cls.__name__.lower()

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        """Return values for any of the run's settings. A class states its own, which win over its parents'."""
        return {}

    @classmethod
    def fingerprint(cls) -> str:
        """Return the version. A class from another package adds a hash of its code, which may be edited any time."""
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
