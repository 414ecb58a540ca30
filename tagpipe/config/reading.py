"""How a user's files should be read."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from tagpipe.config.records import Record


def listed(value: Any) -> Any:
    """`a,b` on a command line is the list of `a` and `b`."""
    values = [part.strip() for part in value.split(",")] if isinstance(value, str) else value
    values = [values] if isinstance(values, int) else values  # a year, say
    return [str(each) if isinstance(each, int) else each for each in values] if isinstance(values, Sequence) else values


Names = Annotated[tuple[str, ...], BeforeValidator(listed)]


class Reading(Record):
    """The options of every function and command that reads a graph. An unnamed column is found by its usual names."""

    edges: str | None = Field(default=None, description="The table of edges, if it is not edges.* beside nodes.*.")
    features: str | None = Field(
        default=None, description="Features made elsewhere, with ids. They become the model `given`."
    )
    features_in_order: bool = Field(
        default=False, description="Declare that a feature file without ids is in the node table's order."
    )
    id_column: str | None = Field(default=None, description="By default, `id`.")
    text_column: Names = Field(default=(), description="One or several, such as title,abstract. By default, `text`.")
    label_column: str | None = Field(
        default=None, description="By default, `label`. Several, as a,b,c, are a 0/1 column for each class."
    )
    multi_label: bool = Field(
        default=False, description="Read a label cell such as a;b, a|b or a list as several labels."
    )
    split_column: str | None = Field(default=None, description="For the split `given`. By default, `split`.")
    neighbours_column: str | None = Field(
        default=None, description="A column that lists each node's neighbours, in place of a table of edges."
    )
    source_column: str | None = Field(default=None, description="By default, `source`.")
    target_column: str | None = Field(default=None, description="By default, `target`.")
    encoding: str | None = Field(default=None, description="Of text files that are not Unicode or Windows-1252.")
    drop_unknown_edges: bool = Field(default=False, description="Leave out edges that name an id which is no node.")
    trust_pickle: bool = Field(default=False, description="Let a .pt file run any code as it loads.")
