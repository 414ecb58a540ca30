"""What `tagpipe label` costs from cached features, and what a refit of its head costs.

Usage: cost.py [PART...]. `cora` and `generated` are whole commands. `refit`, `large_refit` and `many_classes` time the
head alone, so run them with OMP_NUM_THREADS=1.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp

from tagpipe.heads.base import Labels
from tagpipe.labelling.ensemble import Ensemble
from tagpipe.labelling.ensemble.feature_views import EnsembleEmbeddings
from tagpipe.runtime.arrays import unit_rows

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


def whole_command(make):
    with tempfile.TemporaryDirectory() as name:
        arguments = *make(Path(name)), "--labels-are-random"
        if make is cora:
            measured(*arguments, "--out", Path(name) / "fills-the-cache")
        summary, cpu, wall, peak = measured(*arguments, "--out", Path(name) / "run")
    print(
        f"{summary['nodes']:,} nodes, {summary['labelled']:,} labels: {cpu:.0f} CPU seconds, {wall:.0f} s, "
        f"{peak:.1f} GB; estimated accuracy {summary['accuracy']['mean']:.0%}",
        flush=True,
    )


def generated_embeddings(nodes, classes):
    """Return noisy classes with names, words and links, as wide as the default model's and method's embeddings."""
    random = np.random.default_rng(0)
    y, centres = random.integers(classes, size=nodes), random.standard_normal((classes, 640), np.float32)
    centres[:, :8] *= 10  # a few broad topics, as real texts have
    x = unit_rows(centres[y] + 8 * random.standard_normal((nodes, 640), np.float32))
    order, sources = np.argsort(y), random.integers(nodes - 10, size=5 * nodes)
    near, anywhere = sources + random.integers(1, 10, len(sources)), random.integers(nodes, size=len(sources))
    ends = order[np.stack([sources, np.where(random.random(len(sources)) < 0.6, near, anywhere)])]
    edges = np.unique(np.sort(ends[:, ends[0] != ends[1]], axis=0), axis=1)
    links = sp.csr_array((np.ones(edges.shape[1], np.float32), edges), (nodes, nodes))
    learned = x + (links + links.T) @ x
    places = np.repeat(np.arange(nodes), 40), random.zipf(1.2, 40 * nodes) % WORDS
    words = sp.csr_array((np.full(40 * nodes, 0.1, np.float32), places), (nodes, WORDS))
    more = {"words": words, "auxiliary": learned[:, 256:512], "class_names": centres}
    return EnsembleEmbeddings({"learned": learned[:, :256]}.get, ["learned"], x, edges, **more), y


def refits(nodes, classes, counts):
    """Time a fit for each count of labels, after a first fit has computed all that needs no label."""
    embeddings, y = generated_embeddings(nodes, classes)
    first = Ensemble(Ensemble.Settings()).fit(embeddings, Labels.of_split(y, y[:0], y[:0], False))
    if not first.link_trust:
        raise SystemExit("The generated links are not trusted, so a refit would not weigh them.")
    for count in counts:
        started = time.process_time()
        Ensemble(Ensemble.Settings()).fit(embeddings, Labels.of_split(y, np.arange(count), y[:0], False))
        seconds = time.process_time() - started
        print(f"Refit of {nodes:,} nodes, {classes} classes, {count:,} labels: {seconds:.2f} CPU seconds", flush=True)


PARTS = {
    "cora": lambda: whole_command(cora),
    "generated": lambda: whole_command(generated),
    "refit": lambda: refits(10_000, 15, [30, 100, 500]),
    "large_refit": lambda: refits(100_000, 15, [30, 100, 500]),
    "many_classes": lambda: refits(10_000, 300, [3000, 3001]),
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
