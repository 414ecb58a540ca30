"""A generated graph of texts, for the benchmarks: generated_graph.py FOLDER NODES [LABELS]."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

CLASSES, HOMOPHILY, VOCABULARY, WORDS, ON_TOPIC = 10, 0.6, 20_000, 60, 0.05


def planted_edges(y: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Five edges a node, 60% of them drawn inside a class. Node i is of class i mod 10."""
    source, target = random.integers(len(y), size=(2, 5 * len(y)))
    return np.stack([source, np.where(random.random(len(source)) < HOMOPHILY, target - y[target] + y[source], target)])


def generated_tables(nodes: int, labels: int | None = None) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Words follow Zipf's law. One in twenty comes from 200 words, which a class shares in part with its neighbours."""
    random, y = np.random.default_rng(0), np.arange(nodes) % CLASSES
    vocabulary, texts = np.array([f"w{word}" for word in range(VOCABULARY)], object), []
    for classes in np.array_split(y[:, None], 1 + nodes // 50_000):
        shape = len(classes), WORDS
        topical = 100 + 50 * classes + random.integers(200, size=shape)
        words = np.where(random.random(shape) < ON_TOPIC, topical, random.zipf(1.2, shape) % VOCABULARY)
        texts += map(" ".join, vocabulary[words].tolist())
    label = np.where(random.permutation(nodes) < (labels or nodes), y.astype(str), "")
    source, target = planted_edges(y, random)
    return (
        pd.DataFrame({"id": range(nodes), "text": texts, "label": label}),
        pd.DataFrame({"source": source, "target": target}),
    )


def write_generated(folder: Path, nodes: int, labels: int | None = None) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in zip(("nodes", "edges"), generated_tables(nodes, labels), strict=True):
        table.to_parquet(folder / f"{name}.parquet", index=False)
    return folder


if __name__ == "__main__":
    write_generated(Path(sys.argv[1]), *map(int, sys.argv[2:]))
