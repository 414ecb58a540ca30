import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
import torch
from torch_geometric.nn import GCNConv

from tagpipe.config.registry import METHODS
from tagpipe.features.scaling import Scaler
from tagpipe.graph.backbones.gcn import GCN
from tagpipe.graph.inputs import Inputs
from tagpipe.graph.methods.gca import drop_rates, node_centrality
from tagpipe.ops.adjacency import Adjacency
from tests.helpers import resolved

KARATE = nx.Graph(list(nx.karate_club_graph().edges))
CENTRALITIES = ["degree", "pagerank", "eigenvector"]


def edge_index(graph):
    return torch.tensor(list(graph.to_directed().edges)).reshape(-1, 2).T.long()


def sampler(graph, x, centrality, p=0.3, standardised=False):
    adjacency = Adjacency(edge_index(graph), len(x) if isinstance(x, torch.Tensor) else x.shape[0], torch.float64)
    name = "gca" if centrality else "grace"
    settings = resolved(name, edge_drop=p, column_drop=p, centrality=centrality)
    inputs = Inputs(x, adjacency, features=None, standardised=standardised)
    return adjacency, METHODS[name].view_sampler(inputs, settings.method, torch.Generator().manual_seed(0))


def drawn_rates(adjacency, views, draws=400):
    drawn = [view for _ in range(draws) for view in views.draw()]
    edges = torch.stack([view.adjacency.values == 0 for view in drawn]).double().mean(0)
    assert not edges[~adjacency.is_edge].any()
    return edges[adjacency.is_edge], 1 - torch.stack([view.columns for view in drawn]).mean(0)


@pytest.mark.parametrize("activation", ["relu", "prelu"])
@pytest.mark.parametrize("sparse", [False, True])
def test_the_gcn_on_a_view_equals_gcnconv_on_copied_features_and_kept_edges(sparse, activation):
    x = torch.randn(34, 6, dtype=torch.float64).relu()
    features = Inputs.on(torch.device("cpu"), sp.csr_array(x.numpy()), np.zeros((2, 0), int)).x if sparse else x
    adjacency, views = sampler(KARATE, features, "degree")
    view = views.draw()[0]
    ours = GCN(6, resolved("gca", hidden=4, activation=activation).method.backbone_settings).double()
    kept = torch.stack([adjacency.source, adjacency.target])[:, (view.adjacency.values > 0) & adjacency.is_edge]

    h = x * view.columns
    for weight, bias in zip(ours.weights, ours.biases, strict=True):
        torch.nn.init.normal_(bias, std=0.1)
        h = ours.activation(
            torch.func.functional_call(GCNConv(*weight.shape), {"lin.weight": weight.T, "bias": bias}, (h, kept))
        )
    actual = ours(features, view)
    torch.testing.assert_close(actual, h)
    torch.testing.assert_close(
        *(torch.autograd.grad(out.square().sum(), list(ours.parameters())) for out in (actual, h))
    )


def test_the_product_without_csr_kernels_is_the_same():
    matrix, x = Adjacency(edge_index(KARATE), 34).whole, torch.randn(34, 3)
    torch.testing.assert_close(matrix.multiply_by_scatter(x, chunk=50), matrix @ x)


@pytest.mark.parametrize("kind", CENTRALITIES)
def test_centralities_equal_networkx(kind):
    reference = {"degree": nx.degree_centrality, "pagerank": nx.pagerank, "eigenvector": nx.eigenvector_centrality}[
        kind
    ](KARATE)
    expected = np.array([reference[node] for node in range(34)])
    actual = node_centrality(Adjacency(edge_index(KARATE), 34), kind).numpy()
    np.testing.assert_allclose(actual / actual.sum(), expected / expected.sum(), rtol=1e-3)


def test_drop_rates_follow_the_formula():
    rates = drop_rates(torch.tensor([0.0, 1.0, 3.0, 4.0]).exp(), 0.4)
    torch.testing.assert_close(rates, torch.tensor([0.7, 0.6, 0.2, 0.0]))


@pytest.mark.parametrize("centrality", [None, *CENTRALITIES])
def test_dense_features_are_dropped_at_about_the_rate_asked_for(centrality):
    x = torch.randn(34, 40, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) * torch.linspace(1, 3, 40)
    edges, columns = drawn_rates(*sampler(KARATE, x, centrality))
    assert edges.mean() == pytest.approx(0.3, abs=0.02)
    assert columns.mean() == pytest.approx(0.3, abs=0.02)
    assert (columns[:10].mean() > columns[-10:].mean() + 0.2) == (centrality is not None)


@pytest.mark.parametrize("centrality", CENTRALITIES)
def test_ties_fall_back_to_the_uniform_rate(centrality):
    for rates in drawn_rates(*sampler(nx.cycle_graph(12), torch.ones(12, 5, dtype=torch.float64), centrality)):
        assert (rates - 0.3).abs().max() < 0.06


@pytest.mark.parametrize("centrality", CENTRALITIES)
@pytest.mark.parametrize("graph", [KARATE, nx.empty_graph(3)], ids=["isolated nodes", "no edges"])
def test_zero_columns_and_isolated_nodes_do_not_break_the_formula(graph, centrality):
    x = torch.rand(36, 30, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    x[:, 0] = 0
    _, columns = drawn_rates(*sampler(graph, x, centrality), draws=200)
    assert columns.mean() == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize("kind", ["language model", "centred noise", "bag of words"])
def test_column_rates_are_uniform_unless_importance_means_something(kind):
    """On features as the scaler leaves them."""
    random = np.random.default_rng(0)
    block = {
        "language model": random.standard_t(5, (400, 60)) * random.lognormal(size=60) + 1,
        "centred noise": random.normal(size=(400, 60)),
        "bag of words": random.random((400, 60)) < np.linspace(0.02, 0.6, 60),
    }[kind].astype(np.float32)
    scaler = Scaler.fit([block], [kind != "centred noise"])
    x = torch.from_numpy(scaler([block])).double()
    rates = sampler(nx.barabasi_albert_graph(400, 2, 0), x, "degree", 0.3, scaler.standardised)[1]._column_rates[0]
    if kind == "bag of words":
        assert rates[:10].mean() > 0.6 > 0.1 > rates[-10:].mean()
    else:
        assert (rates == 0.3).all()
