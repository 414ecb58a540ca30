"""How a user's files should be read."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator

from tagpipe.config.records import Record


def listed(value: Any) -> Any:
    """`a,b` on a command line is the list of `a` and `b`."""
    values = [part.strip() for part in value.split(",")] if isinstance(value, str) else value
    values = [values] if isinstance(values, int) else values  # a year, say
    return [str(each) if isinstance(each, int) else each for each in values] if isinstance(values, Sequence) else values


Names = Annotated[tuple[str, ...], BeforeValidator(listed)]


class Reading(Record):
    """A column that is not named here is found by its usual names."""

    edges: str | None = None
    features: str | None = None
    features_in_order: bool = False
    id_column: str | None = None
    text_column: Names = ()
    label_column: str | None = None
    multi_label: bool = False
    split_column: str | None = None
    neighbours_column: str | None = None
    source_column: str | None = None
    target_column: str | None = None
    encoding: str | None = None
    drop_unknown_edges: bool = False
    trust_pickle: bool = False
