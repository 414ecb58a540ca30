from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

import tagpipe
from tagpipe.graph.inputs import Inputs
from tagpipe.graph.methods.neighbour import Neighbour
from tagpipe.ops.adjacency import Adjacency
from tests.helpers import resolved, text_graph, topic_graph

EDGES = torch.from_numpy(topic_graph(39).edge_index)  # node 39 is isolated
X = torch.randn(40, 6, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
DOMAINS = torch.arange(40) % 3


@pytest.mark.parametrize("anchors", [10, 40])
@pytest.mark.parametrize("name", ["neighbour", "neighbour+ifl", "neighbour+nap", "neighbour+ifl+nap"])
def test_the_loss_and_its_gradient_equal_the_equations(name, anchors):
    settings = resolved(name, nodes=40, dropout=0, batch_size=anchors, ifl_budget=3, nap_warmup=0, nap_ratio=0.2)
    method = Neighbour(6, settings.method).double()
    weight = torch.nn.init.normal_(method.backbone.weight, std=0.3, generator=torch.Generator())
    method.start(Inputs(X, Adjacency(EDGES, 40, torch.float64), X.numpy(), DOMAINS), 0)
    actual = method.loss(0)

    a = torch.zeros(40, 40).double().index_put_(tuple(EDGES), torch.ones(1).double())
    loops = a + torch.eye(40)
    h = mean = a @ X / a.sum(1, keepdim=True).clamp(min=1)
    for _ in range(10):
        h = 0.8 * (loops / torch.outer(loops.sum(1), loops.sum(1)).sqrt()) @ h + 0.2 * mean
    nodes = method._order[: 2 * anchors]
    assert 39 not in nodes
    u, v = normalize(X + X @ weight)[nodes[:anchors]], normalize(normalize(h) - normalize(h)[:39].mean(0))[nodes]
    s, positive = (u @ v.T / 0.3).exp(), torch.eye(len(u), len(v), dtype=torch.bool)
    p, paired = s / s.sum(1, keepdim=True), positive
    if "nap" in name:
        crossing = DOMAINS[nodes[:anchors], None] != DOMAINS[nodes]
        paired = positive | (crossing & (s >= s[crossing].topk(round(0.2 * int(crossing.sum()))).values[-1]))
    expected = -(p * paired).sum(1).log().mean()
    if "ifl" in name:
        values, other = (s - s.min()).masked_fill(positive, -1).detach().topk(3)
        expected = expected - 3 * (values / values.sum(1, keepdim=True) * p.gather(1, other).log()).sum(1).mean()
    torch.testing.assert_close(actual, expected, atol=1e-6, rtol=1e-6)
    torch.testing.assert_close(
        *(torch.autograd.grad(each, weight) for each in (actual, expected)), atol=1e-6, rtol=1e-5
    )


def test_it_falls_back_where_the_edges_follow_something_else_and_says_so():
    """Links follow a place more than a class, as an encyclopaedia's do."""
    random = np.random.default_rng(0)
    y, place = np.arange(600) % 4, random.integers(6, size=600)
    x = np.hstack([1.5 * np.eye(4)[y], np.eye(6)[place]]) + 0.5 * random.normal(size=(600, 10))
    by_class = random.random(3000) < 0.05
    edges = [
        (n, random.choice(np.flatnonzero(y == y[n] if alike else place == place[n])))
        for n, alike in zip(np.arange(3000) % 600, by_class, strict=True)
    ]
    graph = replace(text_graph(["-"] * 600, edges, labels=list(map(str, y))), x=x.astype(np.float32))
    methods = "neighbour,neighbour:readout=smoothed,neighbour:epochs=0"
    options = {"split": "shots:5", "seeds": 2, "controls": False, "settings": {"learning_rate": 0.05}}
    chosen, forced, untrained = tagpipe.compare(graph, "given", methods, **options).cells
    assert chosen.summary().mean >= untrained.summary().mean > forced.summary().mean + 0.03
    assert all("with no training" in run.warnings[0] for run in chosen.runs)


def test_a_graph_without_edges_is_refused():
    with pytest.raises(tagpipe.TagpipeError, match="learns from the edges"):
        tagpipe.pretrain(text_graph(topic_graph(30).texts), "tfidf", "neighbour")
