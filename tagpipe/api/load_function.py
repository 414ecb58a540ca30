"""`load`. It does not wait for torch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tagpipe.api.keywords import reading_of
from tagpipe.config.reading import Reading
from tagpipe.data.graph import TextGraph
from tagpipe.data.sources import load_graph
from tagpipe.runtime.arguments import checks_arguments


@checks_arguments()
def load(
    data: Any,
    edges: Any = None,
    *,
    features: str | Path | None = None,
    features_in_order: bool = False,
    id_column: str | None = None,
    text_column: str | Sequence[str] | None = None,
    label_column: str | None = None,
    multi_label: bool = False,
    split_column: str | None = None,
    neighbours_column: str | None = None,
    source_column: str | None = None,
    target_column: str | None = None,
    encoding: str | None = None,
    drop_unknown_edges: bool = False,
    trust_pickle: bool = False,
) -> TextGraph:
    """Read a graph. A column that is not named is found by its usual names.

    Args:
        data: A catalogue name, a path, a table of nodes (a DataFrame or a `datasets.Dataset`), a PyG `Data`, a
            networkx graph, a list of pairs, or a SciPy adjacency matrix.
        edges: The edges that go with a table of nodes: a path, a table, a list of pairs or a SciPy matrix.
        features: A file of features made elsewhere, with ids. They become the model `given`.
        features_in_order: Declare that a feature file without ids is in the node table's order.
        id_column: By default, `id`.
        text_column: One or several. By default, `text`.
        label_column: By default, `label`.
        multi_label: Read a cell such as `a;b`, `a|b` or a list as several labels.
        split_column: For `split="given"`. By default, `split`.
        neighbours_column: A column that lists each node's neighbours, in place of a table of edges.
        source_column: By default, `source`.
        target_column: By default, `target`.
        encoding: Of text files that are not UTF-8, UTF-16 or Windows-1252.
        drop_unknown_edges: Leave out edges that name an id which is no node.
        trust_pickle: Let a .pt file run any code as it loads.

    Example:
        >>> import pandas as pd
        >>> nodes = pd.DataFrame({"id": ["a", "b"], "text": ["one paper", "another"], "label": ["x", "y"]})
        >>> tagpipe.load(nodes, [("a", "b")])
        TextGraph('graph', nodes=2, edges=1, classes=2)
    """
    options, in_memory = reading_of(locals())
    return load_graph(data, Reading.parse(options, "option"), in_memory)
