from dataclasses import replace

import numpy as np
import pytest

import tagpipe
from tagpipe.features import batches
from tagpipe.features.encoders import transformer
from tagpipe.pipeline import fast_recipe
from tagpipe.runtime.errors import TagpipeError
from tagpipe.runtime.products import HAS_ONEDNN
from tests.helpers import text_graph, tiny_checkpoint, topic_graph

SHORT = topic_graph(120, on_topic=0.8)
# What follows the first 32 tokens says nothing, or what comes before them says nothing.
OPENING_TELLS = replace(SHORT, texts=[f"{text} " * 4 + "the " * 25 for text in SHORT.texts])
END_TELLS = replace(SHORT, texts=["the " * 32 + f"{text} " * 3 for text in SHORT.texts])


@pytest.fixture(scope="module")
def idle_model(tmp_path_factory):
    """A decoder whose blocks change nothing, so that its first layer is as good as its last."""

    def silence(network):
        for block in network.model.layers:
            block.self_attn.o_proj.weight.zero_()
            block.mlp.down_proj.weight.zero_()

    return tiny_checkpoint(tmp_path_factory.mktemp("idle"), edit=silence)


def chosen(graph, model, **options):
    (recipe,) = tagpipe.encode(graph, model, fast=True, summary=True, **options)["recipes"]
    return recipe["layer"], recipe["max_length"], recipe["dtype"]


@pytest.mark.parametrize("has_edges", [True, False])
@pytest.mark.parametrize(("graph", "length"), [(OPENING_TELLS, 32), (END_TELLS, 64), (SHORT, 64)])
def test_it_takes_the_cheapest_layer_and_length_that_lose_nothing(idle_model, caplog, graph, length, has_edges):
    caplog.set_level("INFO", "tagpipe")
    dtype = "int8" if HAS_ONEDNN else "float32"
    assert chosen(graph if has_edges else replace(graph, edges=graph.edges[:, :0]), idle_model) == (1, length, dtype)
    assert f"--fast chose layer 1 at {length} tokens, in {dtype}" in caplog.text


def test_it_keeps_the_last_layer_where_that_alone_mixes_the_tokens(tmp_path):
    def loud_last_block(network):
        network.model.embed_tokens.weight.mul_(0.01)
        for block in network.model.layers[:2]:
            block.self_attn.o_proj.weight.zero_()
            block.mlp.down_proj.weight.zero_()

    # The last token is the same in every text, so until a block attends there is nothing to tell them apart by.
    graph = replace(SHORT, texts=[f"{text} word" for text in SHORT.texts])
    assert chosen(graph, tiny_checkpoint(tmp_path / "m", edit=loud_last_block), pooling="last")[0] == 3


def test_what_the_user_names_stays_and_int8_must_be_close(idle_model, monkeypatch):
    assert chosen(OPENING_TELLS, idle_model, layer=2, dtype="float32") == (2, 32, "float32")
    monkeypatch.setattr(fast_recipe, "likeness", lambda *_: 0.9)
    assert chosen(OPENING_TELLS, idle_model, max_length=50) == (1, 50, "float32")


def test_one_choice_serves_every_seed_and_any_labels_and_a_rerun_loads_no_model(idle_model, monkeypatch, tmp_path):
    first = tagpipe.train(OPENING_TELLS, f"{idle_model}:fast=true", "ppr", seeds=3, out=tmp_path / "run").cells[0]
    assert first.model == f"{idle_model}:fast=true"
    monkeypatch.setattr(transformer.TransformerEncoder, "__init__", lambda *_: pytest.fail("loaded a model"))
    relabelled = replace(OPENING_TELLS, y=np.random.default_rng(0).permutation(SHORT.y))
    (second,) = tagpipe.compare(relabelled, idle_model, "raw", fast=True, seeds=2, controls=False).cells
    assert all(run.features == first.runs[0].features for run in [*first.runs, *second.runs])
    monkeypatch.setattr(fast_recipe, "_draw", lambda _: pytest.fail("chose again"))
    assert len(tagpipe.predict(tmp_path / "run", OPENING_TELLS).labels) == len(SHORT)


def test_predicting_links_chooses_without_any_edge(idle_model, caplog):
    caplog.set_level("INFO", "tagpipe")
    tagpipe.train(OPENING_TELLS, idle_model, "raw", fast=True, task="links", seeds=2)
    assert caplog.text.count("--fast chose") == caplog.text.count("no edges to judge by") == 1


def test_it_refuses_what_it_cannot_choose(tiny):
    with pytest.raises(TagpipeError, match="chooses the layer itself"):
        tagpipe.encode(SHORT, tiny(), fast=True, layer="auto")
    with pytest.raises(TagpipeError, match="needs 20 distinct texts"):
        tagpipe.encode(text_graph(["red", "old"]), tiny(), fast=True)
    with pytest.raises(TagpipeError, match="which --fast would choose"):
        tagpipe.encode(SHORT, lambda texts: [[len(text)] for text in texts], fast=True)


def test_a_long_run_of_the_full_recipe_says_what_it_may_save(tiny, caplog, monkeypatch):
    caplog.set_level("INFO", "tagpipe")
    graph = topic_graph(400)
    monkeypatch.setattr(batches, "FORECAST_AFTER", 0)
    tagpipe.encode(graph, tiny())
    monkeypatch.setattr(batches, "LONG_RUN", 0)
    tagpipe.encode(graph, tiny(), layer=1)
    assert "--fast" not in caplog.text
    tagpipe.encode(graph, tiny(), pooling="last")
    assert caplog.text.count("With --fast") == 1
