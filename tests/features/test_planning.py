"""Planning a run, and moving its features to another machine."""

import huggingface_hub as hub
import numpy as np
import pytest
import torch
import transformers

import tagpipe
from tagpipe.features import estimates, jobs
from tagpipe.report.export_formats import formatted
from tagpipe.runtime.errors import TagpipeError
from tagpipe.runtime.processes import ProcessGroup
from tests.helpers import text_graph, tiny_tokenizer, topic_graph

GRAPH = topic_graph(60)


@pytest.fixture
def offline(tmp_path, monkeypatch):
    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


def plan(graph, model, **options):
    return tagpipe.encode(graph, model, dry_run=True, **options)["plans"][0]


@pytest.mark.parametrize(
    ("model", "millions"),
    [("llama-3.2-1b", 1236), ("llama-3.2-3b", 3213), ("qwen2.5-0.5b", 494), ("qwen2.5-1.5b", 1544)],
)
def test_the_papers_models_are_planned_offline_and_still_refused_for_a_run(offline, model, millions):
    assert round(plan(GRAPH, model)["parameters"] / 1e6) == millions
    with pytest.raises(TagpipeError, match="HF_HUB_OFFLINE is set"):
        tagpipe.encode(GRAPH, model)


def test_a_plan_for_an_absent_gpu_states_its_rate(offline, cli, folder):
    shown = cli("encode-features", folder, "--model", "llama-3.2-3b", "--device", "cuda", "--dry-run").out
    assert all(words in shown for words in ("bfloat16", "assumed 60 TFLOP/s", "known shape"))
    grid = ["compare", folder, "--models", "llama-3.2-1b", "--methods", "ppr", "--no-controls", "--device", "cuda"]
    assert "assumed to run at 60 TFLOP/s" in cli(*grid, "--dry-run").out
    assert "not available here" in cli(*grid).err


def test_a_plan_counts_the_layers_that_run_int8s_weights_and_attention(offline, monkeypatch):
    monkeypatch.setattr(estimates, "_measured_rate", lambda *_: 1e9)
    block = 60_821_504  # weights of one of the model's 16
    whole, early, rounded = (
        plan(GRAPH, "llama-3.2-1b", **o) for o in ({}, {"layer": 4}, {"layer": 4, "dtype": "int8"})
    )
    assert (whole["mapped_bytes"], early["mapped_bytes"]) == (2 * 16 * block, 2 * 4 * block)
    assert whole["estimated_bytes"] == early["estimated_bytes"] == rounded["estimated_bytes"] - 4 * block < 1e9
    assert whole["estimated_seconds"] == pytest.approx(4 * early["estimated_seconds"])
    short, long = (plan(text_graph(["a" * 10**5]), "llama-3.2-1b", max_length=n) for n in (1000, 10_000))
    assert long["estimated_seconds"] > 15 * short["estimated_seconds"]


def test_a_plan_counts_dense_modules_and_only_the_active_experts(tiny, tmp_path, monkeypatch):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    monkeypatch.setattr(estimates, "_measured_rate", lambda *_: 1e9)
    parts = [modules.Transformer(tiny("bert")), modules.Pooling(16), modules.Dense(16, 5)]
    SentenceTransformer(modules=parts).save(str(tmp_path / "st"))
    assert plan(GRAPH, tmp_path / "st")["dim"] == 5
    seconds = []
    for experts in (2, 16):
        sizes = {"hidden_size": 64, "intermediate_size": 512, "num_attention_heads": 8, "num_hidden_layers": 1}
        transformers.MixtralConfig(num_local_experts=experts, **sizes).save_pretrained(tmp_path / "moe")
        tiny_tokenizer().save_pretrained(tmp_path / "moe")
        seconds.append(plan(GRAPH, tmp_path / "moe")["estimated_seconds"])
    assert seconds[1] == pytest.approx(seconds[0], rel=0.01)


def test_a_list_of_layers_gives_a_graph_for_each_but_a_models_own_layer_wins(tiny):
    first, second = tagpipe.encode(GRAPH, tiny(), layer=[1, 2], scaled=False)
    assert torch.equal(second.x, tagpipe.encode(GRAPH, tiny(), layer=2, scaled=False).x)
    assert not torch.equal(first.x, second.x)
    recipes = tagpipe.encode(GRAPH, f"{tiny()}:layer=3", layer="1,2", summary=True)["recipes"]
    assert [recipe["layer"] for recipe in recipes] == [3]


def test_out_is_written_after_a_check_that_passes_and_not_in_a_dry_run(cli, folder, tiny, tmp_path):
    arguments = ["encode-features", folder, "--model", tiny(), "--out", tmp_path / "x.npy"]
    assert "was not written" in cli(*arguments, "--dry-run").out
    assert not (tmp_path / "x.npy").exists()
    shown = cli(*arguments, "--check").out
    assert "passed" in shown
    assert "Wrote" in shown
    assert np.load(tmp_path / "x.npy").shape == (150, 16)


@pytest.mark.parametrize("way", ["model", "features", "data"])
def test_exported_features_keep_their_models_name_recipe_and_cost(tiny, tmp_path, monkeypatch, way):
    model, path = f"{tiny()}:layer=2:max_length=5", tmp_path / "x.pt"
    tagpipe.encode(GRAPH, model, scaled=False, out=path)
    expected = tagpipe.train(GRAPH, model, "raw", seeds=1).cells[0]
    monkeypatch.setenv("TAGPIPE_CACHE", str(tmp_path / "laptop"))
    data, source, options = {
        "model": (GRAPH, path, {}),
        "features": (GRAPH, "given", {"features": path}),
        "data": (path, "given", {}),
    }[way]
    result = tagpipe.compare(data, [source, "tfidf"], "raw", seeds=1, controls=False, **options)
    found = result.cells[0]
    assert (found.model_name, found.cost) == (model, expected.cost)
    assert found.runs[0].features[0]["exported"]["recipes"] == expected.runs[0].features
    assert "made elsewhere" not in formatted(result, "markdown")


def test_a_device_map_is_refused_among_several_processes(tiny, monkeypatch):
    monkeypatch.setattr(jobs, "process_group", lambda: ProcessGroup(0, 2))
    with pytest.raises(TagpipeError, match="takes a GPU of its own"):
        tagpipe.encode(GRAPH, tiny(), device_map="auto")
