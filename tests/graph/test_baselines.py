"""Backbones against PyG's layers, and the other methods' losses against their equations."""

import numpy as np
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cosine_similarity, cross_entropy
from torch_geometric.nn import GATConv, GCNConv, SAGEConv

from tagpipe.config.registry import METHODS
from tagpipe.graph.inputs import Inputs
from tagpipe.graph.nn.views import View
from tagpipe.ops import ppr
from tagpipe.ops.adjacency import Adjacency
from tests.helpers import resolved, topic_graph

EDGES = torch.from_numpy(topic_graph(39).edge_index)  # node 39 is isolated
X = torch.randn(40, 6, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
INPUTS = Inputs(X, Adjacency(EDGES, 40, torch.float64), X.numpy())


def settings(name, **changes):
    return resolved(name, nodes=40, hidden=8, sketch=10, **changes).method


def assert_same(actual, expected, parameters):
    torch.testing.assert_close(actual, expected)
    gradients = [torch.autograd.grad(each.square().sum(), parameters, retain_graph=True) for each in (actual, expected)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("kind", ["gcn", "sage", "gat"])
def test_a_backbone_equals_pygs_layers_on_a_view(kind):
    torch.manual_seed(0)
    ours, adjacency = METHODS["grace"](6, settings("grace", backbone=kind)).backbone.double(), INPUTS.adjacency
    keep, columns = torch.rand(len(adjacency.source)) > 0.3, torch.tensor([1, 0, 1, 1, 0, 1]).double()
    edges, h = torch.stack([adjacency.source, adjacency.target])[:, keep & adjacency.is_edge], X * columns
    for layer, (weight, bias) in enumerate(zip(ours.weights, ours.biases, strict=True)):
        shape = h.shape[1], len(bias)
        if kind == "gcn":
            conv, weights = GCNConv(*shape), {"lin.weight": weight.T, "bias": bias}
        elif kind == "sage":
            own, others = weight.T.chunk(2)
            conv, weights = SAGEConv(*shape), {"lin_r.weight": own, "lin_l.weight": others, "lin_l.bias": bias}
        else:
            target, source = ours.attention[layer][:, None]
            conv = GATConv(shape[0], shape[1] // 4, heads=4)
            weights = {"lin.weight": weight.T, "bias": bias, "att_dst": target, "att_src": source}
        h = torch.func.functional_call(conv, weights, (h, edges)).relu()
    assert_same(ours(X, View(adjacency.normalised(keep), columns)), h, list(ours.parameters()))


def as_dense(sparse):
    return sparse @ torch.eye(40, dtype=torch.float64)


def test_the_diffusion_is_the_largest_entries_of_the_pagerank_matrix(monkeypatch):
    monkeypatch.setattr(ppr, "BLOCK_ROWS", 16)
    monkeypatch.setattr(ppr, "ENTRIES_PER_NODE", 5)
    exact = 0.2 * torch.linalg.inv(torch.eye(40) - 0.8 * as_dense(INPUTS.adjacency.whole))
    kept = as_dense(ppr.ppr_matrix(INPUTS.adjacency.whole))
    assert (kept > 0).sum(1).tolist() == [5] * 39 + [1]
    torch.testing.assert_close(kept, exact * (kept > 0), atol=0.01, rtol=0)
    torch.testing.assert_close(kept.sum(1), exact.topk(5).values.sum(1), atol=0.01, rtol=0)


def told_apart(real, corrupt, weight, summarised):
    scores = torch.cat([real, corrupt]) @ weight @ summarised.mean(0).sigmoid()
    return binary_cross_entropy_with_logits(scores, (torch.arange(80) < 40).double())


def dgi(method):
    view, order = View(INPUTS.adjacency.whole), torch.randperm(40, generator=method.generator)
    real = method.backbone(X, view)
    return told_apart(real, method.backbone(X[order], view), method.bilinear, real)


def mvgrl(method):
    order, adjacency = torch.randperm(40, generator=method.generator), INPUTS.adjacency
    near = [method.backbone(x, View(adjacency.whole)) for x in (X, X[order])]
    far = [method.diffused(x, View(adjacency.diffusion)) for x in (X, X[order])]
    return (told_apart(*near, method.bilinear, far[0]) + told_apart(*far, method.bilinear, near[0])) / 2


def bgrl(method):
    first, second = method.views.draw()
    return sum(
        (1 - cosine_similarity(method.predictor(method.backbone(X, one)), method.target(X, other).detach())).mean()
        for one, other in ((first, second), (second, first))
    )


def gbt(method):
    u, v = (method.backbone(X, view) for view in method.views.draw())
    gaps = (torch.corrcoef(torch.cat([u, v], dim=1).T)[:8, 8:] - torch.eye(8)).square()
    return (gaps * torch.where(torch.eye(8) == 1, 1, 1 / 8)).sum()


def costa(method):
    u, v = (method.backbone(X, view) for view in method.views.draw())
    sketch = torch.randn(10, 40, generator=method.generator).double() / np.sqrt(10)
    logits = cosine_similarity(method.projector(sketch @ u)[:, None], method.projector(sketch @ v), dim=2) / 0.4
    return (cross_entropy(logits, torch.arange(10)) + cross_entropy(logits.T, torch.arange(10))) / 2


def started(name):
    torch.manual_seed(0)
    method = METHODS[name](6, settings(name)).double()
    method.start(INPUTS, 0)
    return method


@pytest.mark.parametrize("equation", [dgi, mvgrl, bgrl, gbt, costa])
def test_a_loss_equals_its_equation(equation):
    method = started(equation.__name__)
    state, actual = method.generator.get_state(), method.loss(0)
    method.generator.set_state(state)
    assert_same(actual, equation(method), [each for each in method.parameters() if each.requires_grad])


def test_bgrls_target_follows_slowly():
    method = started("bgrl")
    before = method.target.weights[0].clone()
    method.backbone.weights[0].data += 1
    method.loss(0)
    torch.testing.assert_close(method.target.weights[0], before + 0.01)
