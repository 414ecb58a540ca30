"""GGUF files, made from SmolLM2's first two blocks."""

import copy
import json
import shutil
from types import SimpleNamespace

import gguf
import huggingface_hub as hub
import numpy as np
import pytest
import torch
import transformers

import tagpipe
from scripts.write_gguf import write_gguf
from tagpipe.features.encoders.repository import locate
from tagpipe.runtime.errors import TagpipeError
from tests.helpers import text_graph, vectors

GRAPH = text_graph(["A red wing, 1234 times.", "the old river of fish " * 6, "Grüne Blätter"])
VOCABULARY = 2000


@pytest.fixture(scope="module")
def source(real):
    """The network and the tokenizer, with the first of the tokens only, since a GGUF vocabulary is slow to parse."""
    name = real("smollm2-135m")
    network = transformers.AutoModel.from_pretrained(name, num_hidden_layers=2, dtype=torch.float32)
    network.resize_token_embeddings(VOCABULARY)
    whole = transformers.AutoTokenizer.from_pretrained(name)
    saved = json.loads(whole.backend_tokenizer.to_str())
    vocabulary = saved["model"]["vocab"] = {token: i for token, i in saved["model"]["vocab"].items() if i < VOCABULARY}
    saved["model"]["merges"] = [pair for pair in saved["model"]["merges"] if "".join(pair) in vocabulary]
    backend = type(whole.backend_tokenizer).from_str(json.dumps(saved))
    ends = {"bos_token": whole.bos_token, "eos_token": whole.eos_token}
    return network.eval(), transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **ends)


@pytest.mark.parametrize(("kind", "tolerance"), [("F32", 1e-4), ("Q8_0", 0.05)])
def test_a_file_has_the_vectors_of_its_checkpoint_at_any_layer_and_pooling(source, tmp_path, kind, tolerance):
    write_gguf(*source, tmp_path / "a+b.gguf", kind)
    options = {"layer": [1, 2], "pooling": ["mean", "last"], "scaled": False}
    pairs = zip(*(tagpipe.encode(GRAPH, model, **options) for model in (tmp_path / "a+b.gguf", source)), strict=True)
    for found, expected in pairs:
        assert ((found.x - expected.x).norm(dim=1) <= tolerance * expected.x.norm(dim=1)).all()
    assert vectors(GRAPH, shutil.copy(tmp_path / "a+b.gguf", tmp_path / "copy.gguf"), layer=1).encoded == 0


def test_llama_3s_rotary_factors_and_an_embedding_models_pooling_are_applied(source, tmp_path):
    factors, network = np.linspace(1, 32, 32, dtype=np.float32), copy.deepcopy(source[0])

    def edit(writer):
        writer.add_tensor("rope_freqs.weight", factors)
        writer.add_pooling_type(gguf.PoolingType.LAST)

    write_gguf(*source, tmp_path / "m.gguf", "F32", edit)
    network.rotary_emb.inv_freq /= torch.tensor(factors)
    expected = vectors(GRAPH, (network, source[1]), pooling="last").x
    np.testing.assert_allclose(vectors(GRAPH, tmp_path / "m.gguf").x, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda writer: writer.add_tensor("blk.0.attn_q.bias", np.ones(576, np.float32)), "reads only"),
        (lambda writer: writer.add_causal_attention(False), "both directions"),
        (lambda writer: writer.add_string("llama.rope.scaling.type", "yarn"), "scaled rotary positions"),
    ],
)
def test_a_file_that_transformers_would_misread_is_refused(source, tmp_path, edit, message):
    write_gguf(*source, tmp_path / "m.gguf", "F16", edit)
    with pytest.raises(TagpipeError, match=message):
        vectors(GRAPH, tmp_path / "m.gguf")


def test_a_broken_or_absent_file_and_its_folder_get_a_message(tmp_path):
    (tmp_path / "m.gguf").write_bytes(b"half a download")
    for model, message in [
        ("m.gguf", "not a whole GGUF"),
        ("other.gguf", "There is no file"),
        ("", "such as .*m.gguf"),
    ]:
        with pytest.raises(TagpipeError, match=message):
            vectors(GRAPH, tmp_path / model)


def test_each_file_of_a_hub_repository_is_a_model_of_its_own(source, tmp_path, monkeypatch):
    commit = "c" * 40
    snapshot = tmp_path / "hub" / "models--owner--name" / "snapshots" / commit
    snapshot.mkdir(parents=True)
    for kind in ("F32", "Q8_0"):
        write_gguf(*source, snapshot / f"{kind}.gguf", kind)
    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", True)
    exact, rounded = (vectors(GRAPH, f"owner/name/{kind}.gguf") for kind in ("F32", "Q8_0"))
    assert (exact.encoded, rounded.encoded, rounded.recipe["revision"]) == (3, 3, f"{commit}+Q8_0.gguf")
    np.testing.assert_allclose(exact.x, vectors(GRAPH, source).x, atol=1e-3)
    assert vectors(GRAPH, "owner/name/F32.gguf", revision=exact.recipe["revision"]).encoded == 0
    info = SimpleNamespace(gated=False, sha=commit, siblings=[SimpleNamespace(rfilename="F32.gguf")])
    monkeypatch.setattr(hub, "model_info", lambda *_, **__: info)
    with pytest.raises(TagpipeError, match=r"Its GGUF files are: F32\.gguf"):
        locate("owner/name/F16.gguf")
