"""What `screen` costs: against one plain pass, against encoding the whole graph, and beside TransformerRanker."""

import csv
import importlib.util
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from bench_tools import command, medians, report, timed

import tagpipe
from tagpipe.config.model_spec import ALIASES
from tagpipe.data.splits import untested_nodes
from tagpipe.pipeline.screening import Sample

LENGTH, SHORT = 64, 32  # tokens
TABLES = Path(os.environ.get("TAGPIPE_DATA", "data"), "tables")
RANKER = """
import csv, sys, datasets, transformer_ranker
rows = datasets.Dataset.from_list(list(csv.DictReader(open(sys.argv[1], encoding="utf-8"))))
ranker = transformer_ranker.TransformerRanker(rows, text_column="text", label_column="label")
print(ranker.run(sys.argv[2:], layer_aggregator="bestlayer", device="cpu"))
"""


def write_nodes(path: Path, texts: list[str], labels: list[str]) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("id", "text", "label"), *zip(range(len(texts)), texts, labels, strict=True)])
    return path


def sample_of(name: str) -> tagpipe.TextGraph:
    graph = tagpipe.load(TABLES / name)
    return graph.only(np.sort(Sample.draw(graph, untested_nodes(graph)).nodes))


def screening_pass() -> None:
    """The plain pass is tagpipe's own, for one layer and pooling. Both sides load the model."""
    graph = sample_of("cora")

    def run(function: Callable[..., object], model: str) -> float:
        with tempfile.TemporaryDirectory() as empty:
            os.environ["TAGPIPE_CACHE"] = empty
            return timed(partial(function, graph, model, max_length=LENGTH, device="cpu"), time.process_time)

    run(tagpipe.encode, "minilm")  # for the imports
    for model, rounds in (("minilm", 3), ("smollm2-135m", 1)):
        jobs = {"ours": partial(run, tagpipe.screen, model), "plain": partial(run, tagpipe.encode, model)}
        took = medians(jobs, rounds)
        detail = f"{took['ours']:.1f} s against {took['plain']:.1f} s"
        report(f"Screening {model}, over one plain pass", detail, took["ours"] / took["plain"], "×")


def screening_share() -> None:
    graphs = [tagpipe.load(TABLES / name) for name in ("cora", "citeseer", "wikispeedia")]
    texts = [text for graph in graphs for text in graph.texts][:10_000]
    labels = [graph.classes[code] for graph in graphs for code in graph.y][:10_000]
    with tempfile.TemporaryDirectory() as folder:
        nodes, models = write_nodes(Path(folder, "nodes.csv"), texts, labels), ["tfidf", "minilm", "e5-small"]
        run = partial(command, cache=Path(folder, "screened"))
        screened = run("screen", nodes, "--models", ",".join(models), "--max-length", SHORT).cpu_seconds
        run = partial(command, cache=Path(folder, "whole"))
        whole = sum(
            run("encode-features", nodes, "--model", each, "--max-length", SHORT).cpu_seconds for each in models
        )
    report(
        "Screening 10,000 texts, over encoding them", f"{screened:.0f} s against {whole:.0f} s", screened / whole, "×"
    )


def screening_ranker() -> None:
    """Whole processes, on graphs whose texts are short enough that neither side cuts them much."""
    if importlib.util.find_spec("transformer_ranker") is None:
        sys.exit("This part needs `pip install transformer-ranker`.")
    models = ["minilm", "e5-small", "smollm2-135m"]
    for graph in map(sample_of, ("debian", "buildroot")):
        with tempfile.TemporaryDirectory() as folder:
            nodes = write_nodes(Path(folder, "nodes.csv"), graph.texts, [graph.classes[code] for code in graph.y])
            ours = command("screen", nodes, "--models", ",".join(models), cache=Path(folder))
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            line = [sys.executable, "-c", RANKER, nodes, *map(ALIASES.get, models)]
            ranked = subprocess.run(line, env=os.environ | {"OMP_NUM_THREADS": "1"}, stdout=subprocess.PIPE, check=True)
            theirs = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        print(
            graph.name, list(dict.fromkeys(each["model"] for each in ours.facts["candidates"])), ranked.stdout.decode()
        )
        detail = f"{ours.cpu_seconds:.0f} s against {theirs:.0f} s"
        report(f"Speed over TransformerRanker on {graph.name}", detail, theirs / ours.cpu_seconds, "×")
