"""One suite over every architecture. The references use transformers and sentence-transformers directly."""

import functools

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from transformers import AutoModel, AutoTokenizer

from tagpipe.config.model_spec import ModelSpec
from tagpipe.features import inspection
from tagpipe.features.blocks import encode_nodes
from tagpipe.runtime.errors import TagpipeError
from tests.helpers import ARCHITECTURES, WORDS, text_graph, tiny_checkpoint, tiny_tokenizer, vectors

TEXTS = ["red wing", " ".join((WORDS * 2)[:40]), "the old river", "a", "green leaf of a small tree, 7 graph"]
REAL = ["smollm2-135m", "minilm", "e5-small"]
PREFIXES = {"minilm": "", "e5-small": "query: "}
CPU = torch.device("cpu")
LIMIT = 48


@functools.cache
def reference(name):
    """For each text, alone and unpadded, all of its hidden states."""
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name, dtype=torch.float32).eval()
    model = model.get_encoder() if model.config.is_encoder_decoder else model
    with torch.no_grad():
        inputs = [torch.tensor([tokenizer(text, truncation=True, max_length=LIMIT)["input_ids"]]) for text in TEXTS]
        return [model(input_ids=ids, output_hidden_states=True).hidden_states for ids in inputs]


def assert_close(actual, expected, tolerance=1e-4):
    assert actual.dtype == np.float32
    assert (np.linalg.norm(actual - expected, axis=1) <= tolerance * np.linalg.norm(expected, axis=1)).all()


@pytest.fixture(params=[*ARCHITECTURES, *REAL])
def model(request, tiny, real):
    return tiny(request.param) if request.param in ARCHITECTURES else real(request.param)


def test_a_batch_equals_hidden_states_of_one_text_at_a_time(model):
    states = reference(model)
    depth = len(states[0]) - 1
    causal = not any(name in model.lower() for name in ("bert", "t5", "minilm", "e5-"))
    poolings = {"mean": lambda rows: rows.mean(0), "last": lambda rows: rows[-1]} | (
        {} if causal else {"cls": lambda rows: rows[0]}
    )
    # In SmolLM2's last layer, float32 alone puts one of the texts 7e-5 from its vector in float64.
    tolerance = 3e-4 if "smollm2" in model.lower() else 1e-4
    for layers in ([0, 2, depth], [1]):
        specs = [
            ModelSpec(name=model, layer=k, pooling=pooling, max_length=LIMIT, prompt_name="none")
            for k in layers
            for pooling in poolings
        ]
        for spec, block in zip(specs, encode_nodes(text_graph(TEXTS), specs, CPU), strict=True):
            assert_close(block.x, np.stack([poolings[spec.pooling](each[spec.layer][0]) for each in states]), tolerance)
    if causal:
        with pytest.raises(TagpipeError, match="first token has seen no text"):
            vectors(text_graph(TEXTS), model, pooling="cls")


def test_the_users_own_check_passes_and_empty_texts_are_finite(model):
    graph = text_graph([*TEXTS, "", "  "])
    for layer in (None, 2):
        checks = inspection.conformance(graph, [ModelSpec(name=model, layer=layer, max_length=LIMIT)], CPU)
        assert len(checks) == 3
        assert all(check.passed for check in checks)


@pytest.mark.parametrize("name", PREFIXES)
def test_a_real_repository_equals_its_library(name, real):
    texts = [*TEXTS, "", "Long text. " * 400, "with [SEP] inside"]
    block, library = vectors(text_graph(texts), real(name)), SentenceTransformer(real(name), device="cpu")
    np.testing.assert_allclose(block.x, library.encode(texts, prompt=PREFIXES[name]), atol=1e-4)
    assert (block.recipe["max_length"], block.truncated) == (library.max_seq_length, 1)


@pytest.mark.parametrize(
    ("architecture", "mode", "include_prompt"),
    [("bert", "cls", True), ("bert", "mean", False), ("qwen3", "lasttoken", True), ("t5", "mean", True)],
)
def test_a_repository_keeps_its_pooling_dense_layer_prompt_and_limit(
    tiny, tmp_path, caplog, architecture, mode, include_prompt
):
    caplog.set_level("INFO", "tagpipe")
    parts = [
        modules.Transformer(tiny(architecture), max_seq_length=12),
        modules.Pooling(16, mode, include_prompt=include_prompt),
        modules.Dense(16, 5),
        modules.Normalize(),
    ]
    prompts = {"query": "one {word} ", "document": "the old text of "}
    SentenceTransformer(modules=parts, prompts=prompts, default_prompt_name="query").save(str(tmp_path / "st"))
    library = SentenceTransformer(str(tmp_path / "st"))
    for name, prompt in [(None, None), ("document", prompts["document"]), ("none", "")]:
        block = vectors(text_graph(TEXTS), str(tmp_path / "st"), prompt_name=name)
        np.testing.assert_allclose(block.x, library.encode(TEXTS, prompt=prompt), atol=1e-4)
    assert "in its own way" not in caplog.text
    middle = vectors(text_graph(TEXTS), str(tmp_path / "st"), layer=1)
    assert (middle.x.shape[1], middle.recipe["pooling"]) == (16, mode.removesuffix("token"))


def test_a_repository_with_no_transformer_runs_through_its_library(tmp_path):
    static = modules.StaticEmbedding(tiny_tokenizer().backend_tokenizer, embedding_dim=6)
    SentenceTransformer(modules=[static]).save(str(tmp_path / "static"))
    expected = SentenceTransformer(str(tmp_path / "static")).encode(TEXTS)
    np.testing.assert_allclose(vectors(text_graph(TEXTS), str(tmp_path / "static")).x, expected, atol=1e-6)


def test_a_repository_that_wraps_texts_in_a_chat_template_still_equals_its_library(tmp_path):
    model, tokenizer = tiny_checkpoint(tmp_path / "chat"), tiny_tokenizer(pad="<pad>")
    tokenizer.chat_template = "{% for message in messages %}<s> order {{ message.content }} price{% endfor %}"
    tokenizer.save_pretrained(model)
    SentenceTransformer(model).save(str(tmp_path / "st"))
    texts, library = TEXTS[2:], SentenceTransformer(str(tmp_path / "st"))
    assert library.preprocess(["a"])["input_ids"].shape == (1, 4)
    np.testing.assert_allclose(vectors(text_graph(texts), str(tmp_path / "st")).x, library.encode(texts), atol=1e-4)


def test_a_bfloat16_checkpoint_runs_in_float32_on_a_cpu(tmp_path):
    model = tiny_checkpoint(tmp_path / "half", edit=lambda network: network.bfloat16())
    block = vectors(text_graph(TEXTS), model)
    assert block.recipe["dtype"] == "float32"
    assert_close(block.x, np.stack([each[-1][0].mean(0) for each in reference(model)]))
    assert_close(vectors(text_graph(TEXTS), model, dtype="bfloat16").x, block.x, 0.1)


def test_the_check_catches_a_wrong_vector(tiny, monkeypatch):
    from tagpipe.features.encoders.transformer import TransformerEncoder

    monkeypatch.setattr(TransformerEncoder, "_pool", lambda self, recipe, states, mask, batch: states.mean(1))
    checks = inspection.conformance(text_graph(TEXTS), [ModelSpec(name=tiny())], CPU)
    assert [check.name for check in checks if check.passed] == ["the tokens are those of tokenizer.json"]
