"""Each node's domain, from a column or a rule."""

import numpy as np

from tagpipe.core.errors import TagpipeError, unknown
from tagpipe.core.types import TextGraph
from tagpipe.data.table import header_key

GROUPS = 5


def domains_of(graph: TextGraph, name: str) -> np.ndarray:
    """[N] domain numbers. A column wins over a rule of the same name."""
    column = next((values for key, values in graph.columns.items() if header_key(key) == header_key(name)), None)
    if column is not None:
        if empty := column.count(""):
            raise TagpipeError(
                f"{empty} node(s) have no {name!r}, such as {graph.ids[column.index('')]!r}. Fill them in."
            )
        domains = np.unique(np.array(column, object), return_inverse=True)[1]
    elif name == "degree":
        domains = quantile_groups(graph.degree)
    elif name == "words" and graph.texts is not None:
        domains = quantile_groups(np.array([len(text.split()) for text in graph.texts]))
    else:
        raise unknown("domain column or rule", name, [*graph.columns, "degree", *(["words"] if graph.texts else [])])
    if domains.max() == 0:
        raise TagpipeError(f"By {name}, every node of {graph.name} is in one domain. Choose other --domains.")
    return domains


def quantile_groups(values: np.ndarray) -> np.ndarray:
    """Up to five groups of similar size. Nodes with one value are always in one group."""
    _, value_of, counts = np.unique(values, return_inverse=True, return_counts=True)
    middles = (counts.cumsum() - counts / 2) / len(values)
    return np.unique((middles * GROUPS).astype(int), return_inverse=True)[1][value_of]
