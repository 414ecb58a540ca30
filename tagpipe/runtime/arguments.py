"""A wrong call of a public function gets the same kind of error as any other bad input."""

import inspect
import os
from collections.abc import Callable, Collection, Mapping
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from tagpipe.runtime.errors import TagpipeError, unknown

Parameters = ParamSpec("Parameters")
Returned = TypeVar("Returned")


class CallError(TagpipeError, TypeError):
    """The arguments do not fit the signature. It is a TypeError too, as Python's own would be."""


def as_path(value: Any, name: str) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise TagpipeError(f"{name} takes a path, not {value!r}.")
    return Path(value)


def checks_arguments(
    aliases: Mapping[str, str] | None = None, without_effect: Collection[str] = ()
) -> Callable[[Callable[Parameters, Returned]], Callable[Parameters, Returned]]:
    """`aliases` are other spellings of keywords. Those `without_effect` belong to other commands' settings files."""

    def decorate(function: Callable[Parameters, Returned]) -> Callable[Parameters, Returned]:
        signature, name = inspect.signature(function), function.__qualname__.removesuffix(".__init__")
        known = [each for each in signature.parameters if each not in ("self", "cls")]

        @wraps(function)
        def checked(*arguments: Any, **given: Any) -> Returned:
            spelled = {key.replace("-", "_"): value for key, value in given.items()}
            keywords = {(aliases or {}).get(k, k): v for k, v in spelled.items() if k not in without_effect}
            for key in keywords.keys() - signature.parameters.keys():
                raise CallError(str(unknown(f"option of {name}", key, known)))
            try:
                signature.bind(*arguments, **keywords)
            except TypeError as error:
                raise CallError(f"Wrong arguments to {name}: {error}. See help(tagpipe.{name}).") from None
            return function(*arguments, **keywords)

        return checked

    return decorate
