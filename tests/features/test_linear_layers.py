import numpy as np
import pandas as pd
import pytest
import torch

import tagpipe
from tagpipe.config.model_spec import ModelSpec
from tagpipe.features.blocks import encode_nodes
from tagpipe.features.encoders import int8_damage, linear_layers
from tagpipe.runtime.errors import TagpipeError
from tagpipe.runtime.products import HAS_ONEDNN
from tests.helpers import ARCHITECTURES, text_graph, topic_graph, vectors, write_tables

pytestmark = pytest.mark.skipif(not HAS_ONEDNN, reason="oneDNN needs an x86 processor")
TEXTS = ["red wing", "the old river runs by a small green tree", "a", "green leaf of a small tree, 7 graph"]
CPU = torch.device("cpu")


def cosines(left, right):
    return torch.cosine_similarity(torch.tensor(left), torch.tensor(right)).numpy()


@pytest.mark.parametrize("kind", [linear_layers.Int8Linear, linear_layers.OneDnnInt8Linear])
@pytest.mark.parametrize("bias", [True, False])
def test_a_layer_is_the_product_of_rounded_tokens_and_rounded_weights(bias, kind):
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(70, 9, bias=bias), torch.randn(2, 5, 70) * torch.logspace(-3, 3, 5)[:, None]
    layer.weight.data[0], layer.weight.data[1], x[0, 0], x[0, 1] = 1, 0, 1, 0  # the largest sums, and empty rows

    def rounded(rows, levels):
        scales = rows.double().abs().amax(-1, keepdim=True).clamp(min=1e-30) / levels
        return (rows / scales).round() * scales

    expected = rounded(x, 127) @ rounded(layer.weight.data, 63).T + (layer.bias.data if bias else 0)
    found = kind(layer.weight, layer.bias)(x)
    assert ((found - expected).norm(dim=-1) <= 1e-5 * expected.norm(dim=-1)).all()


@pytest.mark.parametrize("tokens", [1, 5, 700])
def test_a_float32_layer_has_the_product_and_the_weight_of_the_plain_one(tokens):
    torch.manual_seed(0)
    plain, x = torch.nn.Linear(70, 9), torch.randn(tokens, 2, 70).transpose(0, 1)
    layer = linear_layers.Float32Linear(plain.weight, plain.bias)
    torch.testing.assert_close(layer(x), plain(x))
    assert torch.equal(layer.weight, plain.weight)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_int8_is_close_to_float32_under_a_key_of_its_own(tiny, architecture):
    graph, model = text_graph(TEXTS), tiny(architecture)
    exact = vectors(graph, model).x
    (block,) = encode_nodes(graph, [ModelSpec(name=model, dtype="int8")], CPU)
    assert (block.encoded, block.recipe["dtype"]) == (len(TEXTS), "int8")
    assert cosines(block.x, exact).min() > 0.97
    assert not np.array_equal(block.x, exact)
    assert np.array_equal(vectors(graph, model).x, exact)


@pytest.mark.parametrize("name", ["minilm", "smollm2-135m"])
def test_the_check_reports_the_cosine_to_float32(cli, real, tmp_path, name):
    graph, model = text_graph(TEXTS, [(0, 1)]), real(name)
    folder = write_tables(graph, tmp_path / "graph")
    done = cli("encode-features", folder, "--model", model, "--dtype", "int8", "--check", "--json")
    (cosine,) = (check["cosine"] for check in done.json["checks"] if check["cosine"])
    scaled = [tagpipe.encode(graph, model, dtype=dtype).x.numpy() for dtype in ("int8", "float32")]
    assert done.status == 0
    assert cosine == pytest.approx(cosines(*scaled).mean(), abs=0.01)


def test_int8_is_checked_once_and_refused_where_it_damages_the_vectors(cli, tiny, folder, monkeypatch):
    graph, checks, likeness = tagpipe.load(folder), [], int8_damage.likeness
    monkeypatch.setattr(int8_damage, "likeness", lambda *pair: checks.append(likeness(*pair)) or checks[-1])
    for part in (graph.only(np.arange(40)), graph):
        assert vectors(part, tiny(), dtype="int8", layer=1).encoded
    assert len(checks) == 1
    assert 0.99 < checks[0] < 1
    monkeypatch.setattr(
        linear_layers.Int8Linear, "forward", lambda self, x: torch.randn(*x.shape[:-1], self.out_features)
    )
    for _ in range(2):
        with pytest.raises(TagpipeError, match=r"int8 damages .* layer 2 .* --dtype float32"):
            vectors(graph, tiny(), dtype="int8", layer=2)
    assert cli("encode-features", folder, "--model", tiny(), "--dtype", "int8", "--check").status == 1
    screened = tagpipe.screen(graph, [tiny()], dtype="int8", pooling="mean", sample=30)
    assert [each.layer for each in screened.candidates] == [0]


def test_a_pipeline_saved_in_int8_predicts_on_another_processor(tiny, tmp_path, monkeypatch, caplog):
    graph, new = topic_graph(60), pd.DataFrame({"id": list("abcd"), "text": TEXTS})
    tagpipe.train(graph, f"{tiny()}:dtype=int8", method="ppr", seeds=1, out=tmp_path / "run")
    expected = tagpipe.predict(tmp_path / "run", new)
    assert "x86" not in caplog.text
    monkeypatch.setattr(linear_layers, "HAS_ONEDNN", False)
    monkeypatch.setenv("TAGPIPE_CACHE", str(tmp_path / "other-cache"))
    found = tagpipe.predict(tmp_path / "run", new)
    assert (found.encoded, found.labels) == (len(TEXTS), expected.labels)
    np.testing.assert_allclose(found.embeddings, expected.embeddings, atol=1e-4)
    assert "fast only on x86" in caplog.text


def test_int8_is_refused_with_a_device_map(tiny):
    with pytest.raises(TagpipeError, match="cannot be used with --device-map"):
        encode_nodes(text_graph(TEXTS), [ModelSpec(name=tiny(), dtype="int8", device_map="cpu")], CPU)
