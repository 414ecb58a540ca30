"""What `tagpipe label` costs, from cached features: Cora as a whole command, and a generated graph of 100,000 nodes."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

NODES, CLASSES, COLUMNS, WORDS = 100_000, 10, 384, 20_000


def measured(*arguments):
    """The command's summary, CPU seconds, wall seconds, and peak memory in GB."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "tagpipe", "label", *map(str, arguments), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        summary, (_, _, usage) = json.load(process.stdout), os.wait4(process.pid, 0)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    return summary, usage.ru_utime + usage.ru_stime, time.perf_counter() - started, peak


def cora(folder):
    source = Path(os.environ["TAGPIPE_DATA"]) / "tables" / "cora"
    nodes = pd.read_csv(source / "nodes.csv", dtype=str, keep_default_na=False)
    nodes.loc[nodes.sample(frac=0.9, random_state=0).index, "label"] = ""
    nodes.to_csv(folder / "cora.csv", index=False)
    return folder / "cora.csv", "--edges", source / "edges.csv"


def generated(folder):
    """As wide as the default model: 384 columns that stand for MiniLM's, and TF-IDF of 40 words a node."""
    random, y = np.random.default_rng(0), np.arange(NODES) % CLASSES
    source, target = random.integers(NODES, size=(2, 5 * NODES))
    target = np.where(random.random(5 * NODES) < 0.6, target - y[target] + y[source], target)
    pd.DataFrame({"source": source, "target": target}).to_csv(folder / "edges.csv", index=False)
    words = random.zipf(1.2, (NODES, 40)) % WORDS
    words[:, :2] = y[:, None] * 50 + random.integers(100, 250, (NODES, 2))
    texts = [" ".join(f"w{word}" for word in row) for row in words.tolist()]
    labels = np.where(random.permutation(NODES) < 1000, y.astype(str), "")
    pd.DataFrame({"id": range(NODES), "text": texts, "label": labels}).to_csv(folder / "nodes.csv", index=False)
    means = 1.5 * np.linalg.qr(random.normal(size=(COLUMNS, CLASSES)))[0].T.astype(np.float32)
    np.save(folder / "x.npy", random.standard_normal((NODES, COLUMNS), np.float32) + means[y])
    return folder, "--features", folder / "x.npy", "--features-in-order", "--model", "given+tfidf"


if __name__ == "__main__":
    for make in (each for each in (cora, generated) if each.__name__ in (sys.argv[1:] or [each.__name__])):
        with tempfile.TemporaryDirectory() as name:
            arguments = make(Path(name))
            if make is cora:
                measured(*arguments, "--out", Path(name) / "fills-the-cache")
            summary, cpu, wall, peak = measured(*arguments, "--out", Path(name) / "run")
        print(
            f"{summary['nodes']:,} nodes, {summary['labelled']:,} labels: {cpu:.0f} CPU seconds, {wall:.0f} s, "
            f"{peak:.1f} GB; estimated accuracy {summary['accuracy']['mean']:.0%}",
            flush=True,
        )
