"""From names to components. Nothing is imported until it is asked for, and a stored file can only ask by name."""

import pkgutil
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, NamedTuple, Self

from tagpipe.config.model_spec import split_options
from tagpipe.runtime.errors import TagpipeError, unknown


class Registry:
    """The components of one kind: the package's own, those registered in this process, and installed ones.

    The package's own are the modules of one folder. A module's name, up to any underscore, is the component's.

    Args:
        kind: What the components are called in messages and in entry points.
        package: That folder.
        helpers: Its modules that are no components.
        elsewhere: Further modules, of an application that may be absent.
    """

    def __init__(self, kind: str, package: str, helpers: Sequence[str] = (), elsewhere: Sequence[str] = ()) -> None:
        self.kind = kind
        self._package = package
        self._helpers = helpers
        self._elsewhere = elsewhere
        self._registered: dict[str, Any] = {}

    @cached_property
    def built_in(self) -> dict[str, str]:
        own = (each.name for each in pkgutil.iter_modules([str(_path_of(self._package))]))
        modules = [f"{self._package}.{name}" for name in own if name not in self._helpers]
        modules += [module for module in self._elsewhere if _path_of(module).exists()]
        return {module.rpartition(".")[2].partition("_")[0]: module for module in modules}

    @cached_property
    def _installed(self) -> dict[str, EntryPoint]:
        return {point.name: point for point in entry_points(group=f"tagpipe.{self.kind}s")}

    def __iter__(self) -> Iterator[str]:
        return iter(self.built_in | self._registered | self._installed)

    def check(self, name: str) -> str:
        if name not in self.built_in and name not in self._registered and name not in self._installed:
            raise TagpipeError(
                f"{unknown(self.kind, name, self)} One from another package must be installed, or passed to "
                "tagpipe.register first."
            )
        return name

    def __getitem__(self, name: str) -> Any:
        if self.check(name) in self.built_in:
            classes = (each for each in vars(import_module(self.built_in[name])).values() if isinstance(each, type))
            return next(each for each in classes if vars(each).get("name") == name)
        if name not in self._registered:
            self.add(self._installed[name].load(), name)
        return self._registered[name]

    def add(self, component: Any, name: str) -> str:
        """A later component replaces an earlier one of its name, as when a notebook's cell is run again."""
        if not re.fullmatch(r"[a-z][a-z0-9_.-]*", name):
            raise TagpipeError(f"{name!r} cannot name a {self.kind}. Use lower-case letters, digits and hyphens.")
        if name in self.built_in and component is not self[name]:
            raise TagpipeError(f"tagpipe has a {self.kind} called {name!r}. Give yours another `name`.")
        self._registered[name] = component
        return name


def _path_of(package: str) -> Path:
    return Path(__file__).parents[2].joinpath(*package.split("."))


METHODS = Registry("method", "tagpipe.graph.methods")
CORRECTIONS = Registry("correction", "tagpipe.graph.corrections")
BACKBONES = Registry("backbone", "tagpipe.graph.backbones")
HEADS = Registry(
    "head",
    "tagpipe.heads",
    helpers=("base", "calibration", "folds", "logistic", "selection"),
    elsewhere=["tagpipe.labelling.ensemble"],
)

IMPORT_PATH = re.compile(r"([A-Za-z_][\w.]*):([A-Za-z_]\w*)(?=$|[+:])")  # package.module:Class, before any settings


class MethodName(NamedTuple):
    """A method as the user writes it: `gca+ifl`, or with settings of its own, `gca+ifl:epochs=50`."""

    base: str
    corrections: tuple[str, ...] = ()
    changes: tuple[tuple[str, str], ...] = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        """Only splits the text, so that a result opens without the package that its method came from."""
        name, own = split_options(text)
        base, *added = (part.strip() for part in name.lower().split("+"))
        return cls(base, tuple(sorted(set(added))), tuple(own.items()))

    def checked(self) -> Self:
        METHODS.check(self.base)
        for correction in self.corrections:
            CORRECTIONS.check(correction)
        return self

    @property
    def uncorrected(self) -> "MethodName":
        """A correction's settings start with its name, and go with it."""
        prefixes = tuple(f"{correction}_" for correction in (*CORRECTIONS.built_in, *self.corrections))
        return MethodName(self.base, (), tuple(pair for pair in self.changes if not pair[0].startswith(prefixes)))

    def __str__(self) -> str:
        return "+".join([self.base, *self.corrections]) + "".join(f":{key}={value}" for key, value in self.changes)
