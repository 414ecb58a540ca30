"""Checkpoints with an unusual tokenizer, limit or layout. The references use transformers and peft directly."""

import json
import shutil
from pathlib import Path

import huggingface_hub as hub
import numpy as np
import peft
import pytest
import torch
import transformers

import tagpipe
from tagpipe.config.model_spec import ModelSpec
from tagpipe.features import inspection
from tagpipe.features.encoders.cards import card_from_config
from tagpipe.features.encoders.loading import load_tokenizer
from tagpipe.features.encoders.repository import locate
from tagpipe.features.encoders.tokens import PromptTokenizer
from tagpipe.features.prompts import Piece
from tagpipe.pipeline.featurizer import pinned_specs
from tagpipe.runtime.errors import TagpipeError
from tests.helpers import WORDS, text_graph, tiny_checkpoint, tiny_tokenizer, topic_graph, vectors

GRAPH = text_graph(["red wing", "the old river of fish", "green leaf of a tree"])
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}


def saved(folder, architecture, tokenizer=None, **sizes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(architecture, **SIZES | {"vocab_size": 64} | sizes)
    model, tokenizer = transformers.AutoModel.from_config(config), tokenizer or tiny_tokenizer("<s> $A </s>", "<pad>")
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder), model.eval(), tokenizer


@torch.no_grad()
def means(model, tokenizer, texts=GRAPH.texts, limit=64):
    """The mean of the last layer, for each text alone."""
    ids = (torch.tensor([tokenizer(text, truncation=True, max_length=limit)["input_ids"]]) for text in texts)
    return np.stack([model(input_ids=each, output_hidden_states=True).hidden_states[-1][0].mean(0) for each in ids])


@pytest.mark.parametrize(("architecture", "limit"), [("roberta", 16), ("xlm-roberta", 16), ("mpnet", 18), ("bert", 20)])
def test_reserved_positions_are_not_used(tmp_path, architecture, limit):
    folder, model, tokenizer = saved(tmp_path / "m", architecture, max_position_embeddings=20, pad_token_id=3)
    texts = ["red wing " * 20, "red"]
    for options in ({}, {"max_length": 20}):  # the second is what an older pipeline has pinned
        block = vectors(text_graph(texts), folder, **options)
        assert (block.recipe["max_length"], block.truncated) == (limit, 1)
        np.testing.assert_allclose(block.x, means(model, tokenizer, texts, limit), atol=1e-5)


def test_a_pad_token_needs_no_embedding_and_a_word_does(tmp_path):
    tokenizer = tiny_tokenizer()
    rows = len(tokenizer)
    tokenizer.add_special_tokens({"pad_token": "[PAD]"})
    tokenizer.add_tokens(["novel"])
    folder, model, _ = saved(tmp_path / "m", "llama", tokenizer, vocab_size=rows)
    x = vectors(text_graph([*GRAPH.texts, ""]), folder).x
    np.testing.assert_allclose(x[:3], means(model, tokenizer), atol=1e-5)
    with pytest.raises(TagpipeError, match="'novel', for which the model has no embedding"):
        vectors(text_graph(["a novel"]), folder)


def test_a_tokenizer_without_offsets_still_cuts_only_the_text(tmp_path):
    folder, model, tokenizer = saved(tmp_path / "m", "bert", transformers.ByT5Tokenizer(), vocab_size=384)
    block = vectors(GRAPH, folder, max_length=12)
    np.testing.assert_allclose(block.x, means(model, tokenizer, limit=12), atol=1e-5)
    prompt = (
        Piece("A: ", False),
        Piece("x" * 20, True),
        Piece(" B: ", False),
        Piece("y" * 20, True),
        Piece("!", False),
    )
    (tokens,) = PromptTokenizer(tokenizer, 15)([prompt])
    assert (tokenizer.decode(tokens.ids), tokens.last_field, block.truncated) == ("A: xxx B: yyy!</s>", 10, 2)


@pytest.mark.parametrize(
    ("architecture", "sizes", "cause"),
    [
        ("clip", {"text_config": SIZES | {"vocab_size": 64}, "vision_config": SIZES}, "does not run on text alone"),
        ("vit", {}, "does not run on text alone"),
    ],
)
def test_a_model_that_is_no_text_encoder_gets_one_line(tmp_path, architecture, sizes, cause):
    folder, *_ = saved(tmp_path / "m", architecture, **sizes)
    with pytest.raises(TagpipeError, match=f"is not supported: .*{cause}") as refusal:
        vectors(GRAPH, folder)
    assert "\n" not in str(refusal.value)
    assert inspection.plan(GRAPH, [ModelSpec(name=folder)], torch.device("cpu"))["to_encode"] == 3


@pytest.mark.parametrize(("attention", "causal"), [(None, True), ("vision", True), ("all", False)])
def test_gemma_4_is_causal_unless_all_its_attention_goes_both_ways(attention, causal):
    config = transformers.AutoConfig.for_model("gemma4_text", use_bidirectional_attention=attention)
    assert card_from_config("gemma", config, 512).causal == causal


def test_a_chat_template_does_not_see_todays_date(tmp_path):
    folder, tokenizer = tiny_checkpoint(tmp_path / "m"), tiny_tokenizer()
    tokenizer.chat_template = "{{ strftime_now('%d %b %Y') }}: {{ messages[0].content }}"
    tokenizer.save_pretrained(folder)
    message = [{"role": "user", "content": "red"}]
    assert load_tokenizer(locate(folder)).apply_chat_template(message, tokenize=False) == "26 Jul 2024: red"


def test_unknown_tokens_get_a_warning_on_a_cache_hit_too(tiny, caplog):
    vectors(text_graph([*WORDS, " ".join(WORDS) + " ไทย"]), tiny())
    assert "cannot read" not in caplog.text
    for encoded in (2, 0):
        caplog.clear()
        assert vectors(text_graph(["red", "ภาษาไทยภาษาไทย red", "中文"]), tiny()).encoded == encoded
        assert "cannot read 2 of the 3 texts" in caplog.text
        assert "multilingual-minilm" in caplog.text


def lora(base, head, task, **options):
    torch.manual_seed(1)
    model = getattr(transformers, head).from_pretrained(base)
    config = peft.LoraConfig(task_type=task, init_lora_weights=False, **options)
    return peft.get_peft_model(model, config).eval()


@pytest.mark.parametrize(
    ("architecture", "head", "task", "options"),
    [
        ("llama", "AutoModelForCausalLM", "CAUSAL_LM", {"target_modules": r"model\.layers.*v_proj|lm_head"}),
        ("llama", "AutoModel", "FEATURE_EXTRACTION", {"use_dora": True}),
        ("bert", "AutoModelForSequenceClassification", "SEQ_CLS", {"target_modules": "all-linear"}),
        ("t5", "AutoModelForSeq2SeqLM", "SEQ_2_SEQ_LM", {}),
    ],
)
def test_an_adapter_is_applied_whatever_head_it_was_trained_with(tiny, tmp_path, architecture, head, task, options):
    model, tokenizer = lora(tiny(architecture), head, task, **options), load_tokenizer(locate(tiny(architecture)))
    model.save_pretrained(tmp_path / "adapter")
    expected = means(model.get_encoder() if architecture == "t5" else model, tokenizer)
    assert np.abs(expected - vectors(GRAPH, tiny(architecture)).x).max() > 1e-2
    for source in (str(tmp_path / "adapter"), model):
        np.testing.assert_allclose(vectors(GRAPH, source).x, expected, atol=1e-4)


def test_an_adapter_brings_its_added_tokens(tiny, tmp_path):
    base, tokenizer = transformers.AutoModelForCausalLM.from_pretrained(tiny()), tiny_tokenizer("<s> $A")
    tokenizer.add_tokens([f"new{index}" for index in range(40)])
    base.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    model = peft.get_peft_model(base, peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False)).eval()
    model.save_pretrained(tmp_path / "adapter", save_embedding_layers=True)
    tokenizer.save_pretrained(tmp_path / "adapter")
    x = vectors(text_graph(["red new39"]), str(tmp_path / "adapter")).x
    np.testing.assert_allclose(x, means(model, tokenizer, ["red new39"]), atol=1e-4)


def test_an_adapter_in_a_repository_equals_its_library(tiny, tmp_path):
    from sentence_transformers import SentenceTransformer

    library = SentenceTransformer(tiny("bert"))
    library.add_adapter(peft.LoraConfig(init_lora_weights=False))
    library.save(str(tmp_path / "st"))
    np.testing.assert_allclose(vectors(GRAPH, str(tmp_path / "st")).x, library.encode(GRAPH.texts), atol=1e-4)


def test_an_adapter_depends_on_its_base_model(tmp_path):
    base, adapter = tiny_checkpoint(tmp_path / "base"), str(tmp_path / "adapter")
    lora(base, "AutoModelForCausalLM", "CAUSAL_LM").save_pretrained(adapter)
    revision = vectors(GRAPH, adapter).recipe["revision"]
    assert vectors(GRAPH, adapter, revision=revision).encoded == 0
    tiny_checkpoint(tmp_path / "base", seed=1)
    assert vectors(GRAPH, adapter).encoded == 3
    path = Path(adapter, "adapter_config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"target_modules": ["q_proj", "k_proj"]}))
    with pytest.raises(TagpipeError, match="does not fit its base model"):
        vectors(GRAPH, adapter)


def test_a_loaded_model_runs_as_it_is_now(tiny):
    model = transformers.AutoModelForMaskedLM.from_pretrained(tiny("bert")).train()
    for options in ({}, {"layer": 1, "pooling": "cls", "prompt": "topic"}):
        expected = vectors(GRAPH, tiny("bert"), **options).x
        np.testing.assert_allclose(vectors(GRAPH, model, **options).x, expected, atol=1e-5)
    assert all(module.training for module in model.modules())
    assert vectors(GRAPH, model).encoded == 0
    model.bert.encoder.layer[0].output.dense.weight.data.mul_(2)
    np.testing.assert_allclose(vectors(GRAPH, model).x, means(model.eval(), tiny_tokenizer("<s> $A </s>")), atol=1e-5)


def test_a_loaded_model_chooses_its_layer_and_predicts_after_saving(tiny, tmp_path):
    graph, model = topic_graph(60), transformers.AutoModel.from_pretrained(tiny("bert"))
    tagpipe.train(graph, model, "ppr", layer="auto", seeds=1, split="30/30/40", out=tmp_path / "run")
    prediction = tagpipe.predict(tmp_path / "run", graph, encoder=model)
    np.testing.assert_allclose(prediction.embeddings, np.load(tmp_path / "run" / "embeddings.npy"), atol=1e-5)


def test_a_model_that_was_built_in_memory_needs_its_tokenizer(tmp_path):
    _, model, tokenizer = saved(tmp_path / "m", "bert")
    with pytest.raises(TagpipeError, match=r"Pass the pair \(model, tokenizer\)"):
        vectors(GRAPH, model)
    np.testing.assert_allclose(vectors(GRAPH, (model, tokenizer)).x, means(model, tokenizer), atol=1e-5)


@pytest.mark.parametrize("kind", ["DPRContextEncoder", "DPRQuestionEncoder"])
def test_both_of_dprs_encoders_give_their_own_vectors(tmp_path, kind):
    tokenizer = tiny_tokenizer("<s> $A </s>", "<pad>")
    model = getattr(transformers, kind)(transformers.DPRConfig(vocab_size=len(tokenizer), **SIZES)).eval()
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "m")
    expected = model(**tokenizer(GRAPH.texts, padding=True, return_tensors="pt")).pooler_output.detach()
    np.testing.assert_allclose(vectors(GRAPH, tmp_path / "m", pooling="cls").x, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "title", "prefix"),
    [
        ("e5-small-v2", "", "query: "),
        ("models--intfloat--multilingual-e5-large/snapshots/0dc5", "", "query: "),
        ("copy", "# E5-base-v2", "query: "),
        ("nomic_embed_text_v1.5", "", "classification: "),
        ("multilingual-e5-large-instruct", "", ""),
        ("e5-small-runs/bert", "# BERT", ""),
    ],
)
def test_a_folder_keeps_the_prefix_that_its_model_requires(tiny, tmp_path, name, title, prefix):
    folder = shutil.copytree(tiny("bert"), tmp_path / name)
    (folder / "README.md").write_text(f"---\ntags: []\n---\n{title}\n")
    assert vectors(GRAPH, folder).recipe["template"] == prefix + "{text}"
    assert vectors(GRAPH, folder, prompt_name="none").recipe["template"] == "{text}"


def test_e5_has_its_prefix_unless_a_stored_recipe_had_none(real):
    block = vectors(GRAPH, real("e5-small"))
    assert block.recipe["template"] == "query: {text}"
    for template in ("{text}", "query: {text}"):
        (spec,) = pinned_specs([ModelSpec(name="e5-small")], [block.recipe | {"template": template}])
        assert inspection.plan(GRAPH, [spec], torch.device("cpu"))["recipe"]["template"] == template


@pytest.mark.parametrize("has_reference", [True, False])
def test_a_model_that_was_downloaded_by_commit_works_offline(real, tmp_path, monkeypatch, has_reference):
    name, own = real("minilm"), tmp_path / "hub" / "models--sentence-transformers--all-MiniLM-L6-v2"
    expected = vectors(GRAPH, name)
    snapshot = Path(hub.constants.HF_HUB_CACHE, own.name, "snapshots", expected.recipe["revision"])
    shutil.copytree(snapshot, own / "snapshots" / snapshot.name)
    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(own.parent))
    if has_reference:  # it tells this download from a later one of another revision
        locate(name).record_download()
        shutil.copytree(snapshot, own / "snapshots" / ("f" * 40), copy_function=lambda _, new: Path(new).touch())
        (own / "snapshots" / ("f" * 40)).touch()
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setenv("TAGPIPE_CACHE", str(tmp_path / "empty"))
    block = vectors(GRAPH, name)
    assert (block.recipe, block.encoded) == (expected.recipe, 3)
    np.testing.assert_allclose(block.x, expected.x, atol=1e-5)
    with pytest.raises(TagpipeError, match="HF_HUB_OFFLINE is set"):
        vectors(GRAPH, "owner/other")
