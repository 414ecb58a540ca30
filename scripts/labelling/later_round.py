"""What a later round of `label` costs as a whole process, against a round that embeds the graph from cached features.

Usage: later_round.py [CHECKOUT]. With another release's checkout, that release's round is timed too.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
from protocol import folder_of


def cpu_seconds(*arguments, checkout=None):
    environment = os.environ | ({"PYTHONPATH": checkout} if checkout else {})
    command = [sys.executable, "-P", "-m", "tagpipe", "label", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=environment) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed.")
    return usage.ru_utime + usage.ru_stime


for name in ("peps", "cora", "debian"):
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        nodes = pd.read_csv(folder_of(name) / "nodes.csv", dtype=str, keep_default_na=False)
        nodes[["id", "text"]].to_csv(folder / "nodes.csv", index=False)
        labels = nodes.query("label != ''").sample(160, random_state=0)[["id", "label"]]
        labels[:130].to_csv(folder / "first.csv", index=False)
        labels[130:].to_csv(folder / "more.csv", index=False)
        first = folder, "--edges", folder_of(name) / "edges.csv", "--labels", folder / "first.csv"
        both = *first, "--labels", folder / "more.csv"
        cpu_seconds(*first, "--out", folder / "project")  # which fills the cache too
        later = cpu_seconds(*both, "--out", folder / "project")
        others = {"a first round": cpu_seconds(*both, "--out", folder / "new")}
        for checkout in sys.argv[1:]:
            cpu_seconds(*first, "--out", folder / "warm", checkout=checkout)
            others["the other release"] = cpu_seconds(*both, "--out", folder / "other", checkout=checkout)
    ratios = "; ".join(f"{other} {seconds:.1f} ({seconds / later:.1f} times)" for other, seconds in others.items())
    print(f"{name}: a later round takes {later:.1f} CPU seconds; {ratios}", flush=True)
