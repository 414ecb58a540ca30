"""Measure `tagpipe label` on the six graphs in $TAGPIPE_DATA/tables. It goes on where it stopped.

Usage: run.py FOLDER [EXPERIMENT...]. HALF=development scores the half of the nodes that ideas are tried on, and
SETS=N uses N label sets in every experiment. With no experiment named, it ends by writing FOLDER/report.md.
"""

import os
import sys
import time
import warnings
from pathlib import Path

import pandas as pd
from draw_tables import page
from experiments import EXPERIMENTS

if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Sparse")  # torch calls its CSR tensors a beta
    folder, wanted = Path(sys.argv[1]), sys.argv[2:]
    folder.mkdir(parents=True, exist_ok=True)
    for experiment, (graphs, sets) in EXPERIMENTS.items():
        for graph in graphs if not wanted or experiment.__name__ in wanted else ():
            if not (path := folder / f"{experiment.__name__} {graph}.csv").exists():
                rows = [(*row[:3], round(float(row[3]), 4)) for row in experiment(graph, int(os.getenv("SETS", sets)))]
                table = pd.DataFrame(rows, columns=["budget", "labels", "measure", "value"])
                table.assign(experiment=experiment.__name__, graph=graph).to_csv(path, index=False)
                print(f"{path.stem}: {time.process_time():.0f} CPU seconds so far", flush=True)
    if not wanted:
        (folder / "report.md").write_text(page(folder), encoding="utf-8")
