"""A refit from stored evidence."""

import subprocess
import sys
from dataclasses import replace

import numpy as np

import tagpipe
from tagpipe.labelling.ensemble.view_cache import save_embeddings
from tests.helpers import TOPICS, topic_graph

REFIT = """
import sys
from dataclasses import replace
from pathlib import Path
import numpy as np
from tagpipe.heads.base import Labels
from tagpipe.labelling.ensemble import Ensemble
from tagpipe.labelling.ensemble.view_cache import load_embeddings
folder = Path(sys.argv[1])
embeddings = replace(load_embeddings(folder), class_names=np.load(folder / "names.npy"))
head = Ensemble(Ensemble.Settings()).fit(embeddings, Labels.all_of(np.load(folder / "y.npy")))
np.save(folder / "found.npy", head.predict_proba(embeddings))
assert not {"torch", "sklearn", "pandas"} & set(sys.modules)
"""


def test_a_refit_from_stored_evidence_is_a_whole_fit_and_imports_no_heavy_package(tmp_path):
    graph = topic_graph(300, on_topic=0.35)
    graph = replace(graph, y=np.where(np.arange(300) < 120, graph.y, -1), class_table=TOPICS)
    pipeline = tagpipe.Pipeline("tfidf", "gca+ifl:epochs=3", "ensemble").fit(graph)
    (folder := tmp_path / "evidence").mkdir()
    save_embeddings(pipeline.embeddings_, folder)
    np.save(folder / "y.npy", graph.y)
    np.save(folder / "names.npy", pipeline.embeddings_.class_names)
    subprocess.run([sys.executable, "-c", REFIT, folder], check=True)
    np.testing.assert_allclose(np.load(folder / "found.npy"), pipeline.prediction().probabilities, atol=1e-5)
