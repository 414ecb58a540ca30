"""Run models on the six development graphs, keep each one's result, and write docs/leaderboard.md from them all."""

import json
import os
import re
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from stored_results import FOLDER, SUFFIX, concluded, read, store

from tagpipe.benchmark.results import Result
from tagpipe.config.model_spec import model_label, parse_model, split_name
from tagpipe.report.layout import ranking_tables, scores_table
from tagpipe.report.markup import escape_markdown, markdown_table
from tagpipe.report.sentences import across_graphs

GRAPHS = ("cora", "citeseer", "debian", "buildroot", "wikispeedia", "vispub")
MAX_LENGTH = 64
GRID = {"methods": "ppr,raw", "controls": False, "splits": "shots:5,10/10/80", "seeds": 10, "max_length": MAX_LENGTH}
TITLES = {"shots:5": "Five labels a class", "10/10/80": "10% of the labels"}
RESULTS, RUNS = FOLDER / "leaderboard", Path("runs/leaderboard")
COSTS = RESULTS / "costs.json"
INTRODUCTION = """\
# Leaderboard

Which model suits a graph with text? These are ranked over six graphs, reading at most 64 tokens of a text; TF-IDF reads
it all. Each has 10 seeds of `ppr` (smoothing) and of `raw` (no edges), so no training is involved.
[Comparing](comparing.md#reading-the-verdict) explains the places and the marks.

The cost is the CPU time of `tagpipe encode-features` on all six graphs (23,736 texts), on one thread of a two-core
x86-64 machine. It includes starting the command six times. A join costs the sum of its parts.
"""
ENDING = """\
## The graphs

| graph | nodes | classes | text | edges | label | source |
|---|---:|---:|---|---|---|---|
| `cora` | 2,708 | 7 | Title and abstract | Citations | Topic | McCallum et al. (2000) |
| `citeseer` | 3,186 | 6 | Title and abstract | Citations | Topic | Giles et al. (1998) |
| `debian` | 8,079 | 15 | A package's summary | Dependencies | Section | Debian 12's package index |
| `buildroot` | 2,721 | 16 | A package's help | Dependencies | Menu | Buildroot's sources |
| `wikispeedia` | 4,598 | 14 | An article's start | Links | Subject | West and Leskovec (2012) |
| `vispub` | 2,444 | 3 | Title and abstract | Citations | Track | Isenberg et al. (2017) |

tagpipe's defaults were developed on these graphs. It does not distribute them as tables.

## Adding a model

    scripts/leaderboard qwen2.5-0.5b:layer=12

That runs the one model, keeps its result in `docs/results/leaderboard/`, and writes this page and
`runs/leaderboard/report.html`. Naming a model that is there measures it again, as after a change to its recipe. The
script reads each graph's `nodes.csv` and `edges.csv` from `$TAGPIPE_DATA/tables/GRAPH/`, and refuses a copy that
differs from the one that the other models ran on.
"""


def parts_of(model: str) -> list[str]:
    return [model_label([spec]) for spec in parse_model(split_name(model)[0], {"max_length": MAX_LENGTH})]


def encoding_cost(part: str, folder: Path) -> float:
    """Encode into an empty cache on one thread, and return the CPU seconds. The vectors then join the usual cache."""
    from tagpipe.runtime.files import cache_folder

    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"TAGPIPE_CACHE": cache, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
        command = [sys.executable, "-m", "tagpipe", "encode-features", folder, "--model", part, "--device", "cpu"]
        subprocess.run(command, env=environment, check=True)
        shutil.copytree(cache, cache_folder(), dirs_exist_ok=True)
    return round(resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before, 1)


def add(model: str) -> None:
    import tagpipe

    folders = [Path(os.environ.get("TAGPIPE_DATA", "data"), "tables", name) for name in GRAPHS]
    graphs, others = [tagpipe.load(folder) for folder in folders], sorted(RESULTS.glob(f"*{SUFFIX}"))
    known = {cell.data: cell.data_fingerprint for path in others[:1] for cell in read(path).cells}
    if changed := [graph.name for graph in graphs if known.get(graph.name, graph.fingerprint) != graph.fingerprint]:
        sys.exit(f"{changed[0]} is not the graph that the other models ran on. Restore it, or empty {RESULTS}.")
    costs = json.loads(COSTS.read_text())
    for part in parts_of(model):
        for folder in folders:
            if folder.name not in costs.setdefault(part, {}):
                costs[part][folder.name] = encoding_cost(part, folder)
                COSTS.write_text(json.dumps(costs, indent=1) + "\n")
    result = tagpipe.compare(graphs, [model], out=RUNS, **GRID)
    if failed := [cell for cell in result.cells if cell.error]:
        sys.exit(f"{model} failed on {failed[0].data}: {failed[0].error}")
    cells = [
        cell.updated(encoding_seconds=sum(costs[part][cell.data] for part in parts_of(model))) for cell in result.cells
    ]
    name = re.sub(r"[^\w.+]+", "-", result.cells[0].model.replace(f":max_length={MAX_LENGTH}", ""))
    store(result.updated(cells=cells), RESULTS / f"{name}{SUFFIX}")


def board() -> Result:
    """Join the models' results, with the cheapest first."""
    stored = sorted(map(read, RESULTS.glob(f"*{SUFFIX}")), key=lambda each: each.cells[0].encoding_seconds)
    return concluded(stored[0], [cell for each in stored for cell in each.cells])


def page(result: Result) -> str:
    parts = [INTRODUCTION.strip()]
    for (split, ranks), table in zip(result.rankings().items(), ranking_tables(result), strict=True):
        parts += [f"## {TITLES[split]}", escape_markdown(" ".join(across_graphs(result, ranks))), markdown_table(table)]
    return "\n\n".join([*parts, "## Graph by graph", markdown_table(scores_table(result)), ENDING])


if __name__ == "__main__":
    from tagpipe.report.export_formats import formatted

    for each in sys.argv[1:]:
        add(each)
    whole = board()
    (FOLDER.parent / "leaderboard.md").write_text(page(whole), encoding="utf-8")
    RUNS.mkdir(parents=True, exist_ok=True)
    (RUNS / "report.html").write_text(formatted(whole, "html"), encoding="utf-8")
