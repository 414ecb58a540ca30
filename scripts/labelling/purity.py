"""The purity of `label --groups`, against k-means on the sentence encoder's rows. It prints a Markdown table."""

import warnings

import pandas as pd
from protocol import GRAPHS, folder_of
from sklearn.cluster import KMeans

import tagpipe
from tagpipe.labelling.embedded import EmbeddedGraph
from tagpipe.labelling.groups import STARTS, cluster

SEEDS = 3

if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Sparse")  # torch calls its CSR tensors a beta
    rows = []
    for name in (*GRAPHS, "peps"):
        graph = tagpipe.load(folder_of(name))
        embedded = EmbeddedGraph.compute(graph, {"model": None, "model_options": None, "seed": 0, "device": "cpu"})
        sentences, known = tagpipe.encode(graph, "minilm", scaled=False).x, graph.y >= 0
        for groups, count in (("one a class", len(graph.classes)), ("12", 12)):
            for seed in range(SEEDS):
                found = {
                    "k-means on MiniLM": KMeans(count, n_init=STARTS, random_state=seed).fit_predict(sentences),
                    "tagpipe": cluster(embedded.feature_views, count, seed)[0],
                }
                for method, members in found.items():
                    purity = pd.crosstab(members[known], graph.y[known]).max(axis=1).sum() / known.sum()
                    rows.append({"groups": groups, "method": method, "graph": name, "purity": 100 * purity})
    table = pd.DataFrame(rows).pivot_table("purity", ["groups", "method"], "graph", sort=False)
    table.insert(len(GRAPHS), "mean", table[list(GRAPHS)].mean(axis=1))
    print(table.reset_index().to_markdown(index=False, floatfmt=".1f"))
