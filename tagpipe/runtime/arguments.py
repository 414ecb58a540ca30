"""A wrong call of a public function gets the same kind of error as any other bad input."""

import inspect
import os
from collections.abc import Callable, Mapping
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from pydantic import BaseModel

from tagpipe.runtime.errors import TagpipeError, unknown

Parameters = ParamSpec("Parameters")
Returned = TypeVar("Returned")


class CallError(TagpipeError, TypeError):
    """The arguments do not fit the signature. It is a TypeError too, as Python's own would be."""


def as_path(value: Any, name: str) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise TagpipeError(f"{name} takes a path, not {value!r}.")
    return Path(value)


def plain(value: Any) -> Any:
    """Return a setting with Python's numbers and lists in place of NumPy's, which JSON and `isinstance` do not know."""
    if isinstance(value, Mapping):
        return {key: plain(each) for key, each in value.items()}
    if type(value) in (list, tuple) or (type(value).__module__ == "numpy" and getattr(value, "ndim", 0) > 0):
        return (tuple if type(value) is tuple else list)(map(plain, value))
    return _plain_scalar(value)


def _plain_scalar(value: Any) -> Any:
    if type(value).__module__ != "numpy" or getattr(value, "ndim", None) != 0:
        return value
    return float(str(value)) if value.dtype.kind == "f" else value.item()  # float32's 0.1 stays 0.1


def checks_arguments(
    *groups: type[BaseModel],
) -> Callable[[Callable[Parameters, Returned]], Callable[Parameters, Returned]]:
    """Refuse a call that does not fit the signature.

    A function with `**options` takes the fields of `groups` there, and `help()` shows them as its own parameters.
    """

    def decorate(function: Callable[Parameters, Returned]) -> Callable[Parameters, Returned]:
        name = function.__qualname__.removesuffix(".__init__")
        declared = inspect.signature(function)
        own = [each for each in declared.parameters.values() if each.kind != each.VAR_KEYWORD]
        fields = {key: field for group in groups for key, field in group.model_fields.items()}
        fields = {key: field for key, field in fields.items() if key not in declared.parameters}
        shared = [
            inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=field.annotation)
            for key, field in fields.items()
        ]
        signature = declared.replace(parameters=[*own, *shared])

        @wraps(function)
        def checked(*arguments: Any, **keywords: Any) -> Returned:
            for key in keywords.keys() - signature.parameters.keys():
                known = [each for each in signature.parameters if each not in ("self", "cls")]
                raise CallError(str(unknown(f"option of {name}", key, known)))
            try:
                signature.bind(*arguments, **keywords)
            except TypeError as error:
                raise CallError(f"Wrong arguments to {name}: {error}. See help(tagpipe.{name}).") from None
            if function.__name__ != "__init__":  # scikit-learn's `clone` needs an estimator to keep the very objects
                keywords.update({key: _plain_scalar(value) for key, value in keywords.items()})
            return function(*arguments, **keywords)

        vars(checked)["__signature__"] = signature
        if fields and checked.__doc__:
            described = "".join(f"\n        {key}: {field.description}" for key, field in fields.items())
            checked.__doc__ = checked.__doc__.replace("\n\n    Example:", f"{described}\n\n    Example:")
        return checked

    return decorate
