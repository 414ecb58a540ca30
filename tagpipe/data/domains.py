"""Each node's domain, from a column or a rule."""

from typing import NamedTuple

import numpy as np

from tagpipe.data.cells import as_number
from tagpipe.data.graph import TextGraph
from tagpipe.data.readers.rows import header_key
from tagpipe.runtime.errors import TagpipeError, unknown

GROUPS = 5


class Values(NamedTuple):
    """The distinct values of a column or a rule, in rising order, and which of them each node has."""

    names: list[str]
    numbers: np.ndarray | None  # the same values, if all are numbers
    codes: np.ndarray
    by_rule: bool = False

    def span(self, nodes: np.ndarray) -> str:
        """The value of these nodes, or the range of their values."""
        first, last = self.names[self.codes[nodes].min()], self.names[self.codes[nodes].max()]
        return first if first == last else f"{first}..{last}"


def values_of(graph: TextGraph, name: str) -> Values:
    """The values of a column, or of the rule `degree` or `words` if no column has that name."""
    column = next((values for key, values in graph.columns.items() if header_key(key) == header_key(name)), None)
    if column is None:
        numbers, codes = np.unique(_by_rule(graph, name), return_inverse=True)
        values = Values([str(number) for number in numbers], numbers, codes, by_rule=True)
    elif empty := column.count(""):
        raise TagpipeError(f"{empty} node(s) have no {name!r}, such as {graph.ids[column.index('')]!r}. Fill them in.")
    else:
        names = sorted(set(column))
        numeric = all(as_number(each) is not None for each in names)
        names = sorted(names, key=float) if numeric else names
        code = {each: index for index, each in enumerate(names)}
        values = Values(names, np.array(names, float) if numeric else None, np.array([code[each] for each in column]))
    if len(values.names) < 2:
        raise TagpipeError(f"By {name}, every node of {graph.name} is in one domain. Choose other --domains.")
    return values


def _by_rule(graph: TextGraph, name: str) -> np.ndarray:
    if name == "degree":
        return graph.degree
    if name == "words" and graph.texts is not None:
        return np.array([len(text.split()) for text in graph.texts])
    if name == "words" and graph.x is not None:  # a bag of words
        return (graph.x != 0).sum(axis=1)
    raise unknown("domain column or rule", name, [*graph.columns, "degree", "words"])


def domains_of(graph: TextGraph, name: str) -> np.ndarray:
    """[N]: the number of each node's domain. The values of a rule are binned into quantiles."""
    values = values_of(graph, name)
    return quantile_groups(values.codes) if values.by_rule else values.codes


def quantile_groups(values: np.ndarray, groups: int = GROUPS) -> np.ndarray:
    """Bin the values into at most `groups` quantiles. Equal values always share a bin."""
    _, value_of, counts = np.unique(values, return_inverse=True, return_counts=True)
    middles = (counts.cumsum() - counts / 2) / len(values)
    return np.unique((middles * groups).astype(int), return_inverse=True)[1][value_of]
