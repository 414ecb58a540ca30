"""What `--fast` chooses, saves and costs in accuracy, on samples of the development graphs.

Run it as `scripts/measure fast-recipes`, or name a model and some graphs after this file.
"""

import os
import sys
from pathlib import Path

import numpy as np
import scipy.sparse as sp

import tagpipe

TABLES = Path(os.environ.get("TAGPIPE_DATA", "data"), "tables")
SIZES = {"debian": 1500, "buildroot": 800, "cora": 500, "vispub": 500, "wikispeedia": 500, "citeseer": 500}
GRAPHS = {"smollm2-135m": list(SIZES), "smollm2-360m": ["debian", "buildroot", "cora"]}
SPLITS, SEEDS, WALK = ["shots:5", "10/10/80"], 20, 20


def walked(graph: tagpipe.TextGraph, size: int) -> tagpipe.TextGraph:
    """Return the subgraph of the first `size` nodes that short random walks visit."""
    random = np.random.default_rng(0)
    ends = graph.edge_index
    adjacency = sp.csr_array((np.ones(ends.shape[1], bool), tuple(ends)), (len(graph), len(graph)))
    seen: dict[int, None] = {}
    while len(seen) < size:
        node = int(random.integers(len(graph)))
        for _ in range(WALK):
            around = adjacency.indices[adjacency.indptr[node] : adjacency.indptr[node + 1]]
            if not len(around):
                break
            seen[node] = None
            node = int(random.choice(around))
    return graph.only(np.sort(list(seen)[:size]))


def row(model: str, name: str) -> list[str]:
    graph, models = walked(tagpipe.load(TABLES / name), SIZES[name]), [model, f"{model}:fast=true"]
    result = tagpipe.compare(graph, models, "ppr", splits=SPLITS, seeds=SEEDS, controls=False, device="cpu")
    full, fast = ([cell for cell in result.cells if cell.model == each] for each in models)
    recipe = fast[0].runs[0].features[0]
    work = fast[0].cost.tokens * recipe["layer"] / (full[0].cost.tokens * full[0].runs[0].features[0]["layer"])
    means = [
        (100 * first.summary().mean, 100 * second.summary().mean) for first, second in zip(full, fast, strict=True)
    ]
    scores = [f"{first:.1f}, {second - first:+.1f}" for first, second in means]
    return [model, name, f"{recipe['layer']}, {recipe['max_length']}, {recipe['dtype']}", f"{work:.0%}", *scores]


if __name__ == "__main__":
    print(f"| model | graph | layer, length, type | tokens × layers | {' | '.join(SPLITS)} |")
    print("|---|---|---|---:|---:|---:|")
    for model, names in ({sys.argv[1]: sys.argv[2:]} if sys.argv[1:] else GRAPHS).items():
        for name in names:
            print(f"| {' | '.join(row(model, name))} |", flush=True)
