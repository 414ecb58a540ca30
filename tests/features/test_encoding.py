from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import huggingface_hub as hub
import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers
from transformers.models.llama.modeling_llama import LlamaDecoderLayer

from tagpipe.features import cache, resolve
from tagpipe.features.encoders import repository as checkpoints
from tagpipe.features.encoders.tokens import PromptTokenizer, Tokens, run_in_batches
from tagpipe.features.encoders.transformer import TransformerEncoder
from tagpipe.features.prompts import Piece
from tagpipe.features.recipe import ModelCard
from tagpipe.features.resolve import dtype_for
from tagpipe.runtime.errors import TagpipeError
from tests.helpers import edit_config, text_graph, tiny_checkpoint, tiny_tokenizer, topic_graph, vectors

GRAPH = text_graph(["red wing", "the old river of fish", "red wing", "green leaf"])


def test_equal_texts_are_encoded_once_and_the_mean_is_the_default(tiny):
    block = vectors(GRAPH, tiny())
    assert (block.encoded, block.recipe["pooling"], block.recipe["layer"]) == (3, "mean", 3)
    assert np.array_equal(block.x[0], block.x[2])


def test_layers_above_the_one_asked_for_do_not_run(tiny, monkeypatch):
    ran, forward = [], LlamaDecoderLayer.forward

    def spy(self, states, *arguments, **options):
        if len(states) > 1:  # not the one trial of the hooks
            ran.append(self.self_attn.layer_idx)
        return forward(self, states, *arguments, **options)

    monkeypatch.setattr(LlamaDecoderLayer, "forward", spy)
    vectors(GRAPH, tiny(), layer=2)
    assert ran == [0, 1]


def test_a_negative_layer_counts_from_the_end(tiny):
    vectors(GRAPH, tiny(), layer=2)
    assert vectors(GRAPH, tiny(), layer=-2).encoded == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layer": 4}, "no layer 4"),
        ({"layer": -5}, "no layer -5"),
        ({"max_length": 65}, "at most 64 tokens"),
        ({"max_length": 3, "prompt": "topic"}, "leaves none for the text"),
        ({"prompt": "topik"}, "Did you mean 'topic'"),
        ({"generator": "x"}, "generating prompt"),
        ({"prompt_name": "query"}, "Unknown prompt name 'query'"),
        ({"max_characters": 5}, "Use --max-length"),
    ],
)
def test_impossible_options_are_refused(tiny, options, message):
    with pytest.raises(TagpipeError, match=message):
        vectors(GRAPH, tiny(), **options)


def test_only_the_nodes_text_is_cut():
    tokenizer = tiny_tokenizer("<s> $A </s>")
    prompt = (Piece("the text ", False), Piece("wing " * 50, True), Piece(" one word", False))
    (tokens,) = PromptTokenizer(tokenizer, 8)([prompt])
    assert tokenizer.convert_ids_to_tokens(tokens.ids) == ["<s>", "the", "text", "wing", "wing", "one", "word", "</s>"]
    assert tokens.truncated


def test_long_fields_share_the_room_and_short_ones_stay():
    tokenizer = tiny_tokenizer()
    prompt = (Piece("wing " * 20, True), Piece("fin ", True), Piece("of ", False), Piece("leaf " * 20, True))
    (tokens,) = PromptTokenizer(tokenizer, 6)([prompt])
    assert tokenizer.convert_ids_to_tokens(tokens.ids) == ["wing", "wing", "fin", "of", "leaf", "leaf"]
    assert tokens.last_field == 4


def test_a_text_that_spells_a_special_token_stays_text(tiny):
    x = vectors(text_graph(["red </s> wing", "red </ s > wing"]), tiny()).x
    np.testing.assert_allclose(x[0], x[1], atol=1e-6)


def test_batches_are_sorted_and_within_the_budget():
    prompts = [(Piece("x" * length, True),) for length in np.random.default_rng(0).integers(1, 30, 100)]

    def to_tokens(some):
        return [Tokens([0] * len(prompt[0].text), 0, False) for prompt in some]

    batches = list(run_in_batches(prompts, to_tokens, lambda batch: [len(each.ids) for each in batch], 60))
    lengths = [length for _, _, batch in batches for length in batch]
    assert lengths == sorted(lengths, reverse=True)
    assert all(len(batch) * batch[0] <= 60 for _, _, batch in batches)
    assert sorted(position for positions, _, _ in batches for position in positions) == list(range(100))


@pytest.mark.parametrize("most", [3, 0])
def test_the_batch_halves_when_memory_runs_out(tiny, monkeypatch, tmp_path, caplog, most):
    graph, pool = topic_graph(20), TransformerEncoder.pool
    expected = vectors(graph, tiny()).x
    monkeypatch.setenv("TAGPIPE_CACHE", str(tmp_path / "other"))

    def small_device(self, batch):
        if len(batch) > most:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate")
        return pool(self, batch)

    monkeypatch.setattr(TransformerEncoder, "pool", small_device)
    if most:
        np.testing.assert_allclose(vectors(graph, tiny()).x, expected, atol=1e-5)
        assert "Out of memory" in caplog.text
    else:
        with pytest.raises(TagpipeError, match="single text"):
            vectors(graph, tiny())


def test_float16_overflow_names_the_node_and_caches_nothing(tmp_path):
    model = tiny_checkpoint(tmp_path / "loud", "qwen2", edit=lambda m: m.model.layers[0].mlp.down_proj.weight.mul_(1e5))
    with pytest.raises(TagpipeError, match=r"node 'n\d'.*--dtype bfloat16"):
        vectors(GRAPH, model, dtype="float16")
    assert cache.stored_entries() == []
    assert np.isfinite(vectors(GRAPH, model).x).all()


def test_a_dispatched_model_is_not_moved(tiny, monkeypatch, tmp_path):
    expected = vectors(GRAPH, tiny()).x
    monkeypatch.setenv("TAGPIPE_CACHE", str(tmp_path / "other"))
    monkeypatch.setattr(transformers.PreTrainedModel, "to", lambda *_: pytest.fail("moved a dispatched model"))
    np.testing.assert_allclose(vectors(GRAPH, tiny(), device_map="auto").x, expected, atol=1e-4)


def test_the_number_type_follows_the_device_and_the_checkpoint(monkeypatch):
    current = []

    @contextmanager
    def selected(device):
        current.append(device.index)
        yield
        current.pop()

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device", selected)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: current == [1])
    half, full = (ModelCard(layers=1, causal=True, saved_dtype=dtype) for dtype in ("bfloat16", "float32"))
    cases = [("cuda:1", half), ("cuda:0", half), ("cuda:1", full), ("mps", half)]
    assert [dtype_for(torch.device(name), card) for name, card in cases] == ["bfloat16", *["float32"] * 3]


def test_remote_code_runs_only_behind_the_flag(tmp_path, monkeypatch):
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    model = tiny_checkpoint(tmp_path / "custom")
    edit_config(model, model_type="novel", auto_map={"AutoConfig": "novel.Config", "AutoModel": "novel.Model"})
    code = f"""
from transformers import LlamaConfig, LlamaModel
open({str(tmp_path / "ran")!r}, "w").close()
class Config(LlamaConfig):
    model_type = "novel"
class Model(LlamaModel):
    config_class = Config
"""
    Path(model, "novel.py").write_text(code)
    with pytest.raises(TagpipeError, match="--trust-remote-code"):
        vectors(GRAPH, model)
    assert not (tmp_path / "ran").exists()
    assert vectors(GRAPH, model, trust_remote_code=True, layer=1).x.shape == (4, 16)


def test_a_known_architecture_runs_without_its_own_code_and_is_cached_apart(tmp_path, caplog):
    model = tiny_checkpoint(tmp_path / "both")
    edit_config(model, auto_map={"AutoModelForCausalLM": "absent.Model"})
    assert [vectors(GRAPH, model, trust_remote_code=trust).encoded for trust in (False, True)] == [3, 3]
    assert "transformers' llama runs it" in caplog.text


def test_a_repository_with_missing_weights_is_refused(tiny, tmp_path):
    from sentence_transformers import SentenceTransformer

    SentenceTransformer(tiny("bert")).save(str(tmp_path / "st"))
    edit_config(tmp_path / "st", num_hidden_layers=4)
    with pytest.raises(TagpipeError, match="would be random"):
        vectors(GRAPH, str(tmp_path / "st"))


def drop_a_weight(folder):
    weights = safetensors.numpy.load_file(folder / "model.safetensors")
    del weights["model.layers.1.mlp.up_proj.weight"]
    safetensors.numpy.save_file(weights, folder / "model.safetensors", {"format": "pt"})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (drop_a_weight, "would be random"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"half"), "Cannot load"),
        (lambda folder: [path.unlink() for path in folder.glob("tokenizer*")], "tokenizer"),
        (lambda folder: (folder / "config.json").unlink(), "no config.json"),
        (lambda folder: edit_config(folder, model_type="yesterday"), "Run `pip install -U transformers`"),
    ],
)
def test_a_broken_checkpoint_is_never_run(tmp_path, damage, message):
    model = tiny_checkpoint(tmp_path / "broken")
    damage(Path(model))
    with pytest.raises(TagpipeError, match=message):
        vectors(GRAPH, model)


@pytest.mark.parametrize(
    ("name", "message"), [("llama-3.2-1b", "Llama-3.2-1B is gated"), ("owner/typo", "Check the spelling")]
)
def test_a_gated_or_misspelt_model_names_the_cause(monkeypatch, name, message):
    from types import SimpleNamespace

    def refuse(kind, status):
        raise kind("refused", response=SimpleNamespace(status_code=status, headers={}, request=None))

    def info(repository, **_):
        return (
            SimpleNamespace(gated="manual")
            if "Llama" in repository
            else refuse(hub.errors.RepositoryNotFoundError, 401)
        )

    monkeypatch.setattr(hub, "model_info", info)
    monkeypatch.setattr(hub, "auth_check", lambda _: refuse(hub.errors.GatedRepoError, 403))
    monkeypatch.setattr(checkpoints, "_snapshot", lambda *_: None)
    with pytest.raises(TagpipeError, match=message):
        vectors(GRAPH, name)


def test_a_card_from_a_partial_download_does_not_outlive_it(real, monkeypatch):
    whole = checkpoints.locate(real("minilm"))
    with monkeypatch.context() as patch:
        patch.setattr(resolve, "locate", lambda *_: replace(whole, files=whole.files - {"modules.json"}))
        assert vectors(GRAPH, "minilm").recipe["pooling"] == "mean"
    assert vectors(GRAPH, "minilm").recipe["pooling"] == "repository"
