"""The contract that every method keeps, and the fixed definitions of the controls."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch

from tagpipe.config.presets import resolve_settings
from tagpipe.config.settings import CONTRASTIVE, CONTROLS, SUPERVISED, MethodName
from tagpipe.config.settings import NAMES as BASES
from tagpipe.features.encoders.tfidf import Tfidf
from tagpipe.features.scaling import Scaler
from tagpipe.graph import checkpoint as checkpoints
from tagpipe.graph.inputs import Inputs
from tagpipe.graph.trainer import METHODS, embed, pretrain, restored
from tagpipe.runtime.devices import choose_device
from tagpipe.runtime.errors import TagpipeError
from tests.helpers import topic_graph

GRAPH = topic_graph(90)
X = Tfidf.fit(GRAPH.texts).encode(GRAPH.texts)
X = Scaler.fit([X], [False])([X])
NAMES = [*METHODS, *(f"{base}+{added}" for base in CONTRASTIVE for added in ("ifl", "nap", "ifl+nap"))]
NAMES += ["gca+ifl:ifl_form=linear", "gca+ifl:ifl_search=approximate", "gca:removed_share=0.5", "dgi:backbone=smooth"]
NAMES += ["gca+ifl+nap:batch_size=32", "grace:precision=bfloat16"]
NAMES += [f"{name}:backbone={kind}" for name in ("mvgrl", "gca+ifl:batch_size=32") for kind in ("sage", "gat")]
TRAINED = [name for name in METHODS if name not in CONTROLS]
ACCELERATOR = choose_device()


def inputs(x=X, device="cpu"):
    return Inputs.on(torch.device(device), x, GRAPH.edge_index, np.arange(90) % 2)


def run(name, preset="paper", seed=0, given=None, checkpoint=None, **changes):
    method = MethodName.parse(name)
    settings = resolve_settings(
        preset, method, "", 90, {"epochs": 12, "hidden": 8, "checkpoints": 3, "ifl_threshold": 1e-4}, changes
    )
    labels = np.where(np.arange(90) < 30, GRAPH.y, -1) if method.base in SUPERVISED else None
    return list(pretrain(given or inputs(), method, settings, seed, labels=labels, checkpoint=checkpoint)), settings


def test_every_name_has_a_method():
    assert set(METHODS) == set(BASES)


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
    assert set(last.mining.pairs) == set(method.corrections)
    assert all(count > 0 for count in last.mining.pairs.values())

    assert np.array_equal(
        embed(restored(method, settings, X.shape[1], last.weights), inputs(), ["learned"])["learned"], embeddings
    )
    assert [each.epoch for each in snapshots] == ([4, 8, 12] if method.base in TRAINED else [0])
    if method.base in TRAINED:
        assert not np.array_equal(embeddings, snapshots[0].embeddings["learned"])
        assert not np.array_equal(embeddings, run(name, preset, seed=1)[0][-1].embeddings["learned"])
    from_sparse = run(name, preset, given=inputs(sp.csr_array(X)), epochs=1)[0][-1].embeddings["learned"]
    from_dense = run(name, preset, epochs=1)[0][-1].embeddings["learned"]
    np.testing.assert_allclose(
        from_sparse, from_dense, atol=0.02 if "bfloat16" in name or settings.batch_norm else 1e-4
    )


@pytest.mark.parametrize("name", [*TRAINED, "gca:batch_size=32"])
def test_training_lowers_the_loss(name):
    losses = run(name, epochs=60, learning_rate=0.01)[0][-1].losses
    assert np.mean(losses[-10:]) < np.mean(losses[:10]) - 0.1


@pytest.mark.parametrize("name", [*TRAINED, "gca+ifl+nap", "gca+ifl+nap:batch_size=32"])
def test_a_run_goes_on_from_a_checkpoint_to_the_same_result(name, monkeypatch):
    monkeypatch.setattr(checkpoints, "EVERY_SECONDS", 0)
    changes = {"ifl_warmup": 2, "ifl_interval": 3, "nap_warmup": 2}
    whole, _ = run(name, **changes)

    class Killed(checkpoints.CheckpointFile):
        def save(self, state):
            super().save(state)
            if len(state["losses"]) == (20 if "batch" in name else 7):  # between two rounds, and within a pass
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(name, checkpoint=Killed("key"), **changes)
    resumed, _ = run(name, checkpoint=Killed("key"), **changes)
    for one, other in zip(whole, resumed, strict=True):
        assert (one.losses, one.mining.pairs) == (other.losses, other.mining.pairs)
        assert np.array_equal(one.embeddings["learned"], other.embeddings["learned"])


def test_a_damaged_checkpoint_is_noticed(monkeypatch, cache, caplog):
    monkeypatch.setattr(checkpoints, "EVERY_SECONDS", 0)
    losses = run("grace", checkpoint=checkpoints.CheckpointFile("key"))[0][-1].losses
    (path,) = (cache / "checkpoints").iterdir()
    path.write_bytes(path.read_bytes()[:-9])
    assert run("grace", checkpoint=checkpoints.CheckpointFile("key"))[0][-1].losses == losses
    assert "damaged" in caplog.text


@pytest.mark.parametrize(
    "name",
    [
        "grace",
        "costa",
        "gat",
        "dgi",
        "mvgrl",
        "gbt:batch_norm=false",
        "bgrl:batch_norm=false",
        "grace+ifl+nap:batch_size=32",
    ],
)
def test_the_loss_sees_the_anchors_only(name):
    """With no edges between the halves, the other half's features must change nothing."""
    edges = GRAPH.edge_index[:, (GRAPH.edge_index < 45).sum(0) != 1]
    changed = np.where(np.arange(90)[:, None] < 45, X, -3 * X[::-1])
    graphs = [Inputs.on(torch.device("cpu"), x, edges, np.arange(45) % 2, np.arange(45)) for x in (X, changed)]
    np.testing.assert_allclose(*(run(name, given=graph)[0][-1].losses for graph in graphs), rtol=1e-5)


def test_a_correction_changes_nothing_before_its_warm_up_ends():
    plain, corrected = (run(name, ifl_warmup=8, nap_warmup=8)[0][-1].losses for name in ("gca", "gca+ifl+nap"))
    assert plain[:8] == corrected[:8]
    assert plain[8] != corrected[8]


def test_mined_pairs_are_of_one_class_far_more_often_than_chance():
    first, second = GRAPH.y[run("gca+ifl", "default", ifl_budget=4)[0][-1].mining.mined]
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
@pytest.mark.parametrize("name", [*TRAINED, "gca+ifl+nap", "gca:precision=bfloat16"])
def test_an_accelerator_agrees_with_the_cpu(name, preset):
    losses = [run(name, preset, given=inputs(device=device))[0][-1].losses for device in ("cpu", ACCELERATOR)]
    np.testing.assert_allclose(*losses, rtol=2e-2)
