"""Neighbour sampling, the search for similar rows, and mini-batches against the whole graph."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tagpipe import IFL
from tagpipe.graph.inputs import Inputs
from tagpipe.graph.losses import mini_batch
from tagpipe.graph.losses.mining import Bank
from tagpipe.graph.methods.grace import GRACE
from tagpipe.graph.nn.views import View
from tagpipe.ops.linalg import unit_rows
from tagpipe.ops.sampling import NeighbourSampler
from tagpipe.ops.search import Search, top_k
from tests.helpers import resolved, topic_graph

X = np.random.default_rng(0).normal(size=(61, 6)).astype(np.float32)
INPUTS = Inputs.on(torch.device("cpu"), X, topic_graph(60).edge_index, np.arange(61) % 2)  # node 60 is isolated
WHOLE = INPUTS.adjacency.whole


def settings_of(name, **changes):
    return resolved(name, nodes=61, hidden=8, **changes).method


@pytest.mark.parametrize("kind", ["gcn", "sage", "gat", "smooth"])
def test_with_every_neighbour_a_batch_gets_the_whole_graphs_rows(kind):
    backbone, nodes, columns = (
        GRACE(6, settings_of("grace", backbone=kind)).backbone,
        torch.tensor([60, 7, 3]),
        torch.ones(6),
    )
    backbone.initialise(INPUTS)
    needed, hops = NeighbourSampler(INPUTS.adjacency, [99] * (4 if kind == "smooth" else 2)).sample(nodes, 0)
    rows = backbone(INPUTS.x[needed], View([hop.of(WHOLE) for hop in hops], columns))
    torch.testing.assert_close(rows, backbone(INPUTS.x, View(WHOLE, columns))[nodes])


def test_sampling_is_unbiased_keeps_to_the_fanout_and_ignores_the_rest_of_the_batch():
    sampler, nodes, total = NeighbourSampler(INPUTS.adjacency, [2]), torch.arange(61), 0
    for seed in range(1000):
        needed, (hop,) = sampler.sample(nodes, seed)
        total += hop.of(WHOLE) @ torch.eye(61)[needed]
    assert len(hop.entries.unique()) == len(hop.entries) == 60 * 3 + 1
    torch.testing.assert_close(total / 1000, WHOLE @ torch.eye(61), atol=0.04, rtol=0)
    assert torch.equal(sampler.sample(nodes[7:8], seed)[1][0].entries, hop.entries[hop.pattern.row == 7])


@settings(max_examples=30)
@given(st.integers(1, 9), st.integers(9, 3000), st.integers(0, 99))
def test_top_k_equals_torchs(count, width, seed):
    strip = torch.randn(5, width, generator=torch.Generator().manual_seed(seed)).round(decimals=2)
    values, columns = top_k(strip, count)
    assert torch.equal(values.sort(descending=True).values, strip.topk(count).values)
    assert torch.equal(strip.gather(1, columns), values)
    assert all(len(row.unique()) == count for row in columns)


def test_the_index_reports_its_true_recall():
    torch.manual_seed(0)
    rows = unit_rows(torch.randn(20, 16).repeat(200, 1) + torch.randn(4000, 16))
    search = Search(rows, 10, approximate=True)
    found, exact = search.nearest(rows)[1], (rows @ rows.T).topk(10).indices
    recall = (found[:, :, None] == exact[:, None]).any(2).float().mean().item()
    assert 0.88 < recall < 1
    assert search.recall == pytest.approx(recall, abs=0.03)


@pytest.mark.parametrize("ifl", [IFL(budget=5), IFL(threshold=0.6)])
def test_a_bank_holds_the_pairs_of_exact_mining(ifl):
    z = unit_rows(torch.randn(2, 50, 4, generator=torch.Generator(), dtype=torch.float64))
    both = Bank(z, 0.5, ifl.correction()).all_pairs(), ifl.correction().mine(z, 0.5, torch.arange(50))
    assert len(both[0].weight) > 100
    torch.testing.assert_close(
        *(z.new_zeros(100, 100).index_put_((each.anchor, each.other), each.weight) for each in both)
    )


def gradient(name, seed=0, **changes):
    plain = {"edge_drop": 0, "column_drop": 0, "fanouts": 99, "nap_warmup": 0, "ifl_warmup": 0, "ifl_budget": 4}
    torch.manual_seed(0)
    method = GRACE(6, settings_of(name, **plain, **changes))
    method.start(INPUTS, seed)
    loss = method.loss(0)
    return loss.detach(), torch.autograd.grad(loss, method.backbone.weights[0])[0]


@pytest.mark.parametrize("name", ["grace", "grace+nap:nap_ratio=0.1"])
def test_one_batch_of_all_nodes_has_the_whole_graphs_loss_and_gradient(name):
    both = gradient(name, batch_size=61), gradient(name)
    torch.testing.assert_close(*both, atol=1e-5, rtol=1e-3)


def test_drawing_one_of_ifls_pairs_is_right_on_average(monkeypatch):
    monkeypatch.setattr(mini_batch, "MIN_PAIRS", 40)
    draws = [gradient("grace+ifl", seed, batch_size=61) for seed in range(100)]
    loss, mean = (torch.stack(part).mean(0) for part in zip(*draws, strict=True))
    expected_loss, expected = gradient("grace+ifl")
    assert loss.item() == pytest.approx(expected_loss.item(), rel=0.005)
    assert (mean - expected).norm() < 0.1 * (expected - gradient("grace")[1]).norm()


def test_ifl_mines_beyond_the_batch():
    method = GRACE(6, settings_of("grace+ifl", batch_size=4, ifl_warmup=0, ifl_budget=9))
    method.start(INPUTS, 0)
    method.loss(0)
    anchors, others = map(set, method.mining().mined)
    assert len(anchors) <= 4 < len(others - anchors)
