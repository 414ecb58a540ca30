"""How a user's files should be read."""

from typing import Annotated, Any

from pydantic import BeforeValidator

from tagpipe.core.records import Record


def listed(value: Any) -> Any:
    """`a,b` on a command line is the list of `a` and `b`."""
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


Names = Annotated[tuple[str, ...], BeforeValidator(listed)]


class Reading(Record):
    """A column that is not named here is found by its usual names."""

    edges: str | None = None
    features: str | None = None
    id_column: str | None = None
    text_column: Names = ()
    label_column: str | None = None
    split_column: str | None = None
    neighbours_column: str | None = None
    source_column: str | None = None
    target_column: str | None = None
    encoding: str | None = None
    drop_unknown_edges: bool = False
    trust_pickle: bool = False
