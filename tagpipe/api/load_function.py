"""`load`. It does not wait for torch."""

from typing import Any

from tagpipe.api.keywords import reading_of
from tagpipe.config.reading import Reading
from tagpipe.data.graph import TextGraph
from tagpipe.data.sources import load_graph
from tagpipe.runtime.arguments import checks_arguments


@checks_arguments(Reading)
def load(data: Any, edges: Any = None, **options: Any) -> TextGraph:
    """Read a graph. A column that is not named is found by its usual names.

    Args:
        data: A catalogue name, a path, a table of nodes (a DataFrame or a `datasets.Dataset`), a PyG `Data`, a
            networkx graph, a list of pairs, or a SciPy adjacency matrix.
        edges: The edges that go with a table of nodes: a path, a table, a list of pairs or a SciPy matrix.

    Example:
        >>> import pandas as pd
        >>> nodes = pd.DataFrame({"id": ["a", "b"], "text": ["one paper", "another"], "label": ["x", "y"]})
        >>> tagpipe.load(nodes, [("a", "b")])
        TextGraph('graph', nodes=2, edges=1, classes=2)
    """
    reading, in_memory = reading_of(options | {"edges": edges})
    return load_graph(data, Reading.parse(reading, "option"), in_memory)
