"""A checkpoint runs whole and as its author declared, or it is refused, and no vector of a wrong load is served."""

import json
import shutil
from pathlib import Path

import numpy as np
import peft
import pytest
import safetensors.torch
import torch
import transformers
from sentence_transformers import SentenceTransformer

import tagpipe
from tagpipe.features import cache
from tagpipe.features.encoders import loading, tokenizer_files
from tagpipe.features.prompts import Piece
from tagpipe.features.recipe import ModelCard
from tagpipe.runtime.errors import TagpipeError
from tests.helpers import edit_config, text_graph, tiny_checkpoint, tiny_tokenizer, topic_graph, vectors

GRAPH = text_graph(["red wing", "the old river of fish", "green leaf of a tree"])


@torch.no_grad()
def states(folder, ids, layer=-1):
    model = transformers.AutoModel.from_pretrained(folder)
    return model(input_ids=torch.tensor([ids]), output_hidden_states=True).hidden_states[layer][0].numpy()


def edit_weights(folder, edit):
    path = Path(folder, "model.safetensors")
    weights = {name: weight.clone() for name, weight in safetensors.torch.load_file(path).items()}
    edit(weights)
    safetensors.torch.save_file(weights, path, {"format": "pt"})


def cached_by_an_earlier_release(folder, **options):
    """Store a vector of ones for each text, under the key and the card that the model had before it was audited."""
    from tagpipe.features.encoders.repository import locate

    fields = {"pooling": "mean", "layer": 3, "max_length": 64, "dtype": "float32"} | options
    recipe = cache.Recipe(model=folder, revision=locate(folder).revision, template="{text}", **fields)
    entry = cache.CacheEntry(recipe, ModelCard(layers=3, causal=True, saved_dtype="float32", positions=64))
    row = cache.CachedRow(np.ones(16, np.float32), False, cache.Work(1.0))
    entry.write({cache.prompt_key((Piece(text, True),)): row for text in GRAPH.texts})


@pytest.mark.parametrize(("frame", "asked"), [("<s> $A", {}), ("$A", {"add_bos_token": True})])
def test_the_tokens_that_only_the_tokenizers_config_asks_for_are_added(tmp_path, frame, asked):
    model, tokenizer = tiny_checkpoint(tmp_path / "m"), tiny_tokenizer(frame)
    tokenizer.save_pretrained(model)
    edit_config(model, "tokenizer_config.json", add_eos_token=True, **asked)
    cached_by_an_earlier_release(model, pooling="last")
    words = tiny_tokenizer()(GRAPH.texts)["input_ids"]
    expected = [states(model, [1, *ids, 2])[-1] for ids in words]
    np.testing.assert_allclose(vectors(GRAPH, model, pooling="last").x, expected, atol=1e-5)
    cut = vectors(GRAPH, model, pooling="last", max_length=3).x
    np.testing.assert_allclose(cut, [states(model, [1, ids[0], 2])[-1] for ids in words], atol=1e-5)


def test_the_check_sees_a_lost_end_token_and_a_load_that_differs(tmp_path, monkeypatch):
    def failed():
        return [each["name"] for each in tagpipe.encode(GRAPH, model, check=True)["checks"] if not each["passed"]]

    model = tiny_checkpoint(tmp_path / "m", "gemma", edit=lambda network: network.bfloat16())
    edit_config(model, "tokenizer_config.json", add_eos_token=True)
    assert failed() == []
    with monkeypatch.context() as patch:
        patch.setattr(tokenizer_files, "add_declared_tokens", lambda *_: False)
        assert failed() == ["each text ends with the end token that tokenizer_config.json asks for"]
    monkeypatch.setattr(loading, "restore_constants", lambda network: network.norm.weight.data.add_(1))
    assert failed() == ["mean of layer 3 equals that of transformers' hidden_states[3]"]


def test_a_pipeline_that_was_trained_without_the_end_token_does_not_predict_with_it(tmp_path):
    graph, model = topic_graph(40), tiny_checkpoint(tmp_path / "m")
    edit_config(model, "tokenizer_config.json", add_eos_token=True)
    tagpipe.train(graph, model, "raw", seeds=1, split="30/30/40", out=tmp_path / "run")
    path = tmp_path / "run" / "model.json"
    path.write_text(path.read_text().replace('"as_declared": true', '"as_declared": null'))
    with pytest.raises(TagpipeError, match="no longer gives the vectors that this run was trained on"):
        tagpipe.predict(tmp_path / "run", topic_graph(41))


@pytest.mark.parametrize("setting", ["chat template", "lower case"])
def test_a_repository_prepares_its_input_under_any_pooling_and_layer(tmp_path, setting):
    model, tokenizer, folder = tiny_checkpoint(tmp_path / "m"), tiny_tokenizer(pad="<pad>"), str(tmp_path / "st")
    if setting == "chat template":
        tokenizer.chat_template = "{% for m in messages %}<s> order of the old {{ m.content }} price{% endfor %}"
    tokenizer.save_pretrained(model)
    SentenceTransformer(model).save(folder)
    if setting == "lower case":
        edit_config(folder, "sentence_bert_config.json", do_lower_case=True)
    graph = text_graph([*GRAPH.texts, "RED Wing"])
    ids = [SentenceTransformer(folder).preprocess([text])["input_ids"][0].tolist() for text in graph.texts]
    assert ids[-1] != tokenizer(graph.texts[-1])["input_ids"]
    cached_by_an_earlier_release(folder)
    for layer in (1, 3):
        expected = [states(folder, each, layer).mean(axis=0) for each in ids]
        np.testing.assert_allclose(vectors(graph, folder, pooling="mean", layer=layer).x, expected, atol=1e-5)


def quantised(weights):
    weights["model.layers.1.mlp.up_proj.weight_scale"] = torch.ones(1)


FAULTS = {
    "missing": (lambda m: edit_weights(m, lambda w: w.pop(min(k for k in w if "layers.2" in k))), "would be random"),
    "scales": (lambda m: edit_weights(m, quantised), "up_proj.weight_scale. It is quantised"),
    "biases": (
        lambda m: edit_weights(m, lambda w: w.update({"model.layers.0.self_attn.q_proj.bias": torch.ones(16)})),
        "would go unused",
    ),
    "scaled table": (
        lambda m: edit_weights(m, lambda w: w.update({"model.embed_tokens.weight_scale": torch.ones(1)})),
        "would go unused",
    ),
    "own class": (lambda m: edit_config(m, architectures=["LlamaBiModel"]), "saved from LlamaBiModel"),
    "own head": (lambda m: edit_config(m, architectures=["LlamaBiForMNTP"]), "saved from LlamaBiForMNTP"),
    "other family": (lambda m: edit_config(m, architectures=["GemmaModel"]), "saved from GemmaModel"),
}


@pytest.mark.parametrize("options", [{}, {"device_map": "auto"}, {"layer": 1}])
@pytest.mark.parametrize("is_repository", [False, True])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_load_is_refused(tmp_path, fault, is_repository, options):
    model, (damage, message) = tiny_checkpoint(tmp_path / "m"), FAULTS[fault]
    if is_repository:
        modules = [
            {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for index, (path, kind) in enumerate([("", "Transformer"), ("pool", "Pooling")])
        ]
        Path(model, "modules.json").write_text(json.dumps(modules))
        Path(model, "pool").mkdir()
        edit_config(model, "pool/config.json", word_embedding_dimension=16, pooling_mode_mean_tokens=True)
    damage(model)
    with pytest.raises(TagpipeError, match=message):
        vectors(GRAPH, model, **options)


@pytest.mark.parametrize("fault", FAULTS)
def test_the_cached_vectors_of_a_wrong_load_are_never_served(tmp_path, fault):
    model, (damage, message) = tiny_checkpoint(tmp_path / "m"), FAULTS[fault]
    damage(model)
    cached_by_an_earlier_release(model)
    with pytest.raises(TagpipeError, match=message):
        vectors(GRAPH, model)
    assert cache.stored_entries() == []


def test_the_cached_vectors_of_a_right_load_stay_hits_and_are_audited_once(tiny, monkeypatch):
    cached_by_an_earlier_release(tiny())
    assert (vectors(GRAPH, tiny()).x == 1).all()
    monkeypatch.setattr(loading, "load_network", lambda *_: pytest.fail("loaded a model"))
    assert (vectors(GRAPH, tiny()).x == 1).all()


def test_a_head_and_old_constants_among_the_weights_are_no_fault(tiny, tmp_path):
    model = tiny_checkpoint(tmp_path / "m")
    names = ["score.weight", "model.layers.0.self_attn.rotary_emb.inv_freq", "model.layers.3.mlp.up_proj.weight"]
    edit_weights(model, lambda weights: weights.update({name: torch.ones(4) for name in names}))
    edit_config(model, architectures=["LLaMAForRanking"])
    assert np.array_equal(vectors(GRAPH, model).x, vectors(GRAPH, tiny()).x)


@pytest.mark.parametrize(
    ("file", "declared"),
    [
        ("config.json", {"auto_map": {"AutoModel": "bidirectional.LlamaEncoderModel"}}),
        ("adapter_config.json", {"auto_mapping": {"base_model_class": "LlamaEncoderModel"}}),
    ],
)
def test_an_adapter_for_another_network_than_its_base_models_is_refused(tiny, tmp_path, file, declared):
    peft.get_peft_model(transformers.AutoModel.from_pretrained(tiny()), peft.LoraConfig()).save_pretrained(
        tmp_path / "a"
    )
    edit_config(tmp_path / "a", file, **declared)
    for trust in (False, True):
        with pytest.raises(TagpipeError, match="LlamaEncoderModel"):
            vectors(GRAPH, tmp_path / "a", trust_remote_code=trust)


def test_declared_attention_in_both_directions_is_applied_or_refused(tiny, tmp_path):
    model = tiny_checkpoint(tmp_path / "m")
    edit_config(model, is_causal=False)
    first = vectors(text_graph(["red wing", "red fin"]), model, pooling="cls").x
    assert np.abs(first[0] - first[1]).max() > 1e-2
    edit_config(model, is_causal=True, use_bidirectional_attention=True)  # which Llama's code does not read
    with pytest.raises(TagpipeError, match="runs it as a causal decoder"):
        vectors(GRAPH, model)


def test_generation_is_greedy_whatever_the_model_prefers(tiny, tmp_path):
    def written(generator):
        template = tmp_path / "t.toml"
        template.write_text(f'template = "{{generated}}"\n[generate]\nmodel = "{generator}"\ninstruction = "{{text}}"')
        block = vectors(GRAPH, tiny(), prompt=str(template))
        return block.x, block.recipe["generator"].get("as_declared")

    penalised = shutil.copytree(tiny(), tmp_path / "m")
    edit_config(penalised, "generation_config.json", repetition_penalty=5.0, no_repeat_ngram_size=1)
    (expected, plain_key), (found, own_key) = written(tiny()), written(penalised)
    assert np.array_equal(found, expected)
    assert (plain_key, own_key) == (None, True)


def test_a_folder_from_the_hubs_cache_is_the_snapshot_of_main(tiny, tmp_path):
    folder = tmp_path / "models--owner--name"
    shutil.copytree(tiny(), folder / "snapshots" / "aaa")
    expected = vectors(GRAPH, tiny()).x
    assert np.array_equal(vectors(GRAPH, folder).x, expected)
    tiny_checkpoint(folder / "snapshots" / "bbb", seed=1)
    with pytest.raises(TagpipeError, match="holds 2 revisions"):
        vectors(GRAPH, folder)
    (folder / "refs").mkdir()
    (folder / "refs" / "main").write_text("aaa")
    assert np.array_equal(vectors(GRAPH, folder).x, expected)


def reads(count):
    def encoder(texts):
        return [[len(text[:count]), text[:count].count("e"), 1] for text in texts]

    return encoder


def test_a_function_that_changes_only_on_long_texts_is_a_miss():
    short, long = ["red", "the old river"], ["green leaf " * 30, "wing " * 70]
    graph = text_graph(short + long)
    for count, encoded in [(100, 4), (100, 0), (400, 4), (100, 0), (400, 0)]:
        block = vectors(graph, reads(count))
        assert (block.x.tolist(), block.encoded) == (reads(count)(graph.texts), encoded)


def test_an_entry_that_two_versions_of_a_function_filled_is_not_served():
    first, second = ["fee " * (40 + index) for index in range(20)], ["tree " * (90 + index) for index in range(20)]
    vectors(text_graph(first), reads(100))
    vectors(text_graph(second), reads(400))
    assert vectors(text_graph(first + second), reads(400)).x.tolist() == reads(400)(first + second)


def test_screen_scores_each_of_two_lambdas():
    models = [lambda texts, word=word: [[text.count(word), len(text)] for text in texts] for word in ("wing", "fin")]
    candidates = tagpipe.screen(topic_graph(60), models).candidates
    assert len({each.spec for each in candidates}) == len({each.score for each in candidates}) == 2
