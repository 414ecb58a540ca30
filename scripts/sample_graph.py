"""Write the graph on which prompts are measured: five subpackages of scipy-docs, small enough for a CPU."""

import sys
from pathlib import Path

import pandas as pd

import tagpipe

CLASSES = ["fft", "linalg", "ndimage", "optimize", "signal"]

graph = tagpipe.load("scipy-docs")
nodes = pd.DataFrame({"id": graph.ids, "text": graph.texts, "label": [graph.classes[code] for code in graph.y]})
edges = pd.DataFrame(nodes.id.to_numpy()[graph.edges.T], columns=["source", "target"])
nodes = nodes[nodes.label.isin(CLASSES)]

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
nodes.to_csv(folder / "nodes.csv", index=False)
edges[edges.isin(nodes.id.tolist()).all(axis=1)].to_csv(folder / "edges.csv", index=False)
