"""The base of every settings and result type: frozen, strict about keys, and with readable errors."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from tagpipe.runtime.arguments import plain
from tagpipe.runtime.errors import TagpipeError, unknown


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def parse(cls, values: Mapping[str, Any], kind: str = "setting") -> Self:
        """Validate what a user wrote. `kind` is what the error calls a key."""
        try:
            return cls.model_validate(plain(values))
        except ValidationError as error:
            raise cls.explained(error, kind) from None

    @classmethod
    def explained(cls, error: ValidationError, kind: str) -> TagpipeError:
        first = error.errors()[0]
        key = ".".join(str(part) for part in first["loc"])
        if first["type"] == "extra_forbidden":
            return unknown(kind, key, cls.model_fields)
        if first["type"] == "missing":
            return TagpipeError(f"The {kind} {key!r} is missing. Add it.")
        cause = first["msg"].removeprefix("Value error, ").rstrip(".")
        return TagpipeError(f"Bad {kind} {key}={first['input']!r}: {cause}." if key else f"{cause}.")

    def updated(self, **changes: Any) -> Self:
        """A validated copy with some fields changed."""
        return self.parse({**dict(self), **changes})


class Arguments(Record):
    """A record that users construct, and that therefore explains a wrong argument."""

    def __init__(self, **settings: Any) -> None:
        try:
            super().__init__(**plain(settings))
        except ValidationError as error:
            raise self.explained(error, f"{type(self).__name__} setting") from None
