import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.preprocessing import normalize

import tagpipe
from tagpipe.config.component import Context
from tagpipe.config.registry import MethodName
from tagpipe.data.build import build_graph
from tagpipe.data.datasets.catalogue import CATALOGUE
from tagpipe.features import scaling
from tagpipe.features.scaling import Scaler
from tagpipe.pipeline.resolution import IFL_GRAPHS, resolve_settings
from tagpipe.pipeline.sizing import GraphSize, estimate
from tagpipe.runtime.arrays import dense
from tagpipe.runtime.devices import CPU

NODES, COLUMNS, REDUCED = 120, 90, 3


@pytest.fixture(autouse=True)
def low_limits(monkeypatch):
    monkeypatch.setattr(scaling, "MAX_COLUMNS", COLUMNS - 1)
    monkeypatch.setattr(scaling, "MAX_CELLS", NODES * (COLUMNS - 2))
    monkeypatch.setattr(scaling, "REDUCED_COLUMNS", REDUCED)


def wide_graph(name="wide", nodes=NODES):
    y = np.arange(NODES) % 3
    chances = np.where(np.arange(COLUMNS) % 3 == y[:, None], 0.6, 0.02)
    x = sp.csr_array(np.random.default_rng(0).random(chances.shape) < chances, dtype=np.float32)
    edges = np.stack([np.arange(nodes - 3), np.arange(3, nodes)])
    return build_graph(name, list(map(str, range(nodes))), edges, labels=list(map(str, y[:nodes])), x=x[:nodes])


@pytest.mark.parametrize("stored_as", [dense, sp.csr_array])
def test_a_wide_bag_becomes_its_centred_leading_components(stored_as):
    bag = wide_graph().x
    rows = normalize(dense(bag))
    expected = normalize((rows - rows.mean(0)) @ np.linalg.svd(rows)[2][:REDUCED].T)
    scaler = Scaler.fit([stored_as(bag)], [True])
    x = scaler([stored_as(bag)])
    assert x.shape == (NODES, scaler.in_channels) == (NODES, REDUCED)
    np.testing.assert_allclose(x @ x.T, expected @ expected.T, atol=1e-2)


@pytest.mark.parametrize(("rows", "columns", "asked"), [(100, 90, "auto"), (120, 89, "auto"), (120, 90, "unit")])
def test_a_bag_within_either_limit_or_under_unit_keeps_its_sparse_columns(rows, columns, asked):
    bag = wide_graph().x[:rows, :columns]
    x = Scaler.fit([bag], [True], asked)([bag])
    np.testing.assert_allclose(x.toarray(), normalize(bag.toarray()), rtol=1e-6)


def test_a_control_on_reduced_features_records_it_and_says_so():
    (cell,) = tagpipe.train(wide_graph(), method="ppr", seeds=1).cells
    assert cell.runs[0].features == [{"model": "given", "reduced_to": REDUCED}]
    assert any("reduced to their 3 leading components" in warning for warning in cell.warnings)
    assert cell.runs[0].val_accuracy == 1


def test_a_saved_pipeline_reduces_other_graphs_along_the_same_axes(tmp_path):
    graph, small = wide_graph(), wide_graph(nodes=12)
    pipeline = tagpipe.Pipeline(method="gca:epochs=2").fit(graph)
    pipeline.save(tmp_path / "run")
    loaded = tagpipe.Pipeline.load(tmp_path / "run")
    np.testing.assert_allclose(loaded.featurizer_.transform(small), pipeline.graph_.x[:12], atol=1e-6)
    np.testing.assert_allclose(loaded.predict_proba(graph), pipeline.prediction().probabilities, atol=1e-5)


@pytest.mark.parametrize("name", ["facebook100", "good-twitch", "good-cora", "good-cbas", "mine"])
def test_the_paper_preset_gives_unit_rows_to_all_but_the_ifl_papers_own_graphs(name):
    context = Context("paper", name, NODES, own_features=True)
    found = [resolve_settings(MethodName.parse(method), context).stages.scaling for method in ("grace+nap", "ppr")]
    assert found == ["unit", "auto"]


def test_the_paper_preset_trains_on_every_column_with_or_without_scaling():
    assert set(IFL_GRAPHS) <= CATALOGUE.keys()
    bag = dense(wide_graph().x)
    for name, expected in {"facebook100": normalize(bag), "planetoid-pubmed": bag}.items():
        pipeline = tagpipe.Pipeline(method="grace:epochs=1", preset="paper").fit(wide_graph(name).unlabelled())
        np.testing.assert_allclose(pipeline.graph_.x.toarray(), expected, rtol=1e-6)


def test_the_estimate_counts_a_dense_copy_only_where_a_readout_makes_one():
    size, dense_bytes = GraphSize(50_000, 0, 80_000, CPU, 0, entries=250_000), 4 * 50_000 * 80_000
    gcn, hops = (
        resolve_settings(MethodName.parse("grace"), Context("paper"), {"negatives": 256, "readout": readout})
        for readout in ("auto", "hops")
    )
    assert estimate(size, gcn) < dense_bytes / 10
    assert estimate(size, hops) > dense_bytes
