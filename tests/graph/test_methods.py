"""The contract that every method keeps, and the fixed definitions of the controls."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch

from tagpipe.core.devices import choose_device
from tagpipe.core.errors import TagpipeError
from tagpipe.core.presets import resolve_settings
from tagpipe.core.settings import CONTRASTIVE, CONTROLS, MethodName
from tagpipe.features.tfidf import Tfidf
from tagpipe.graph.inputs import Inputs
from tagpipe.graph.loop import METHODS, embed, pretrain
from tagpipe.graph.scaling import Scaler
from tests.helpers import topic_graph

GRAPH = topic_graph(90)
X = Tfidf.fit(GRAPH.texts).encode(GRAPH.texts)
X = Scaler.fit([X], [False])([X])
NAMES = [*METHODS, *(f"{base}+{added}" for base in CONTRASTIVE for added in ("ifl", "nap", "ifl+nap"))]
ACCELERATOR = choose_device()


def inputs(x=X, device="cpu"):
    return Inputs.on(torch.device(device), x, GRAPH.edge_index, np.arange(90) % 2)


def run(name, preset="paper", seed=0, given=None, **changes):
    method = MethodName.parse(name)
    settings = resolve_settings(
        preset, method, "", 90, {"epochs": 12, "hidden": 8, "checkpoints": 3, "ifl_threshold": 1e-4}, changes
    )
    return list(pretrain(given or inputs(), method, settings, seed)), settings


def test_every_name_has_a_method():
    assert set(METHODS) == {*CONTRASTIVE, *CONTROLS}


@pytest.mark.parametrize("preset", ["paper", "default"])
@pytest.mark.parametrize("name", NAMES)
def test_contract(name, preset):
    state = torch.random.get_rng_state()
    snapshots, settings = run(name, preset)
    last, method = snapshots[-1], MethodName.parse(name)
    embeddings = last.embeddings["learned"]
    assert torch.equal(state, torch.random.get_rng_state())
    assert len(embeddings) == 90
    assert embeddings.std(axis=0).max() > 0
    assert np.array_equal(embeddings, run(name, preset)[0][-1].embeddings["learned"])
    assert set(last.pairs) == set(method.corrections)
    assert all(count > 0 for count in last.pairs.values())

    restored = METHODS[method.base](method, settings, X.shape[1])
    restored.load_state_dict(last.weights)
    assert np.array_equal(embed(restored, inputs(), ["learned"])["learned"], embeddings)
    assert [each.epoch for each in snapshots] == ([4, 8, 12] if restored.trains else [0])
    if restored.trains:
        assert not np.array_equal(embeddings, snapshots[0].embeddings["learned"])
        assert not np.array_equal(embeddings, run(name, preset, seed=1)[0][-1].embeddings["learned"])
    from_sparse = run(name, preset, given=inputs(sp.csr_array(X)), epochs=1)[0][-1].embeddings["learned"]
    np.testing.assert_allclose(from_sparse, run(name, preset, epochs=1)[0][-1].embeddings["learned"], atol=1e-4)


@pytest.mark.parametrize("name", CONTRASTIVE)
def test_training_lowers_the_loss(name):
    losses = run(name, epochs=60, learning_rate=0.01)[0][-1].losses
    assert np.mean(losses[-10:]) < np.mean(losses[:10]) - 0.2


def test_a_correction_changes_nothing_before_its_warm_up_ends():
    plain, corrected = (run(name, ifl_warmup=8, nap_warmup=8)[0][-1].losses for name in ("gca", "gca+ifl+nap"))
    assert plain[:8] == corrected[:8]
    assert plain[8] != corrected[8]


def test_mined_pairs_are_of_one_class_far_more_often_than_chance():
    first, second = GRAPH.y[run("gca+ifl", "default", ifl_budget=4)[0][-1].mined]
    assert (first == second).mean() > 0.8


def test_the_controls_equal_their_definitions():
    a = np.eye(90)
    a[tuple(GRAPH.edge_index)] = 1
    a /= np.sqrt(np.outer(a.sum(1), a.sum(1)))
    h = X
    for _ in range(10):
        h = 0.8 * a @ h + 0.2 * X
    for name, expected in {"raw": X, "sgc": a @ a @ X, "ppr": h}.items():
        np.testing.assert_allclose(run(name)[0][0].embeddings["learned"], expected, atol=1e-6)
    assert np.array_equal(*(run(name, epochs=0)[0][0].embeddings["learned"] for name in ("untrained", "grace")))


def test_a_loss_that_is_not_finite_stops_and_names_the_epoch():
    with pytest.raises(TagpipeError, match="loss is not finite at epoch 2"):
        run("grace", learning_rate=1e30)


def test_scaling_tames_a_huge_column_and_weighs_blocks_equally():
    random = np.random.default_rng(0)
    loud = (random.normal(size=(50, 8)) * [1e4, 1, 1, 1, 1, 1, 1, 0] + 100.1).astype(np.float32)
    blocks = [loud, random.normal(size=(50, 3)).astype(np.float32)]
    x = Scaler.fit(blocks, [True, False])(blocks)
    np.testing.assert_allclose(np.square(x[:, :8]).sum(1), 0.5, rtol=1e-5)
    assert x[:, 0].std() < 1.5 * x[:, 1].std()
    assert not x[:, 7].any()


def test_a_device_that_is_absent_is_refused_and_not_replaced():
    with pytest.raises(TagpipeError, match="not available"):
        choose_device("cuda:99")


@pytest.mark.parametrize(("cuda", "mps", "chosen"), [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")])
def test_the_best_device_is_chosen(monkeypatch, cuda, mps, chosen):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert (choose_device().type, choose_device("cpu").type) == (chosen, "cpu")


@pytest.mark.skipif(ACCELERATOR.type == "cpu", reason="needs a CUDA or MPS device")
@pytest.mark.parametrize("preset", ["paper", "default"])
def test_an_accelerator_agrees_with_the_cpu(preset):
    losses = [run("gca+ifl+nap", preset, given=inputs(device=device))[0][-1].losses for device in ("cpu", ACCELERATOR)]
    np.testing.assert_allclose(*losses, rtol=2e-2)
