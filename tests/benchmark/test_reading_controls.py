import shutil
from dataclasses import replace

import pytest
import safetensors.numpy
import transformers

import tagpipe
from tagpipe.config.model_spec import ModelSpec
from tagpipe.features.cut_texts import cut_texts
from tagpipe.runtime.devices import CPU
from tagpipe.runtime.files import digest
from tests.helpers import tiny_checkpoint, topic_graph

GRAPH = topic_graph(60)


def opening(words):
    return [" ".join(text.split()[:words]) for text in GRAPH.texts]


def compare(models, **options):
    return tagpipe.compare(GRAPH, models, "raw", **{"seeds": 2} | options)


def controls(result):
    return [cell for cell in result.cells if cell.reads_like and cell.method == "raw"]


@pytest.mark.parametrize(("template", "words"), [("{text}", 7), ("wing nest {text} fin", 4), ("{text} fin {text}", 3)])
def test_the_cache_and_the_tokenizer_agree_on_what_was_read(tiny, tmp_path, monkeypatch, template, words):
    (tmp_path / "own.toml").write_text(f'template = "{template}"')
    options = {"prompt": str(tmp_path / "own.toml"), "max_length": 8}
    assert cut_texts(GRAPH, ModelSpec(name=tiny(), **options), CPU).texts == opening(words)
    tagpipe.encode(GRAPH, tiny(), layer=1, device="cpu", **options)
    monkeypatch.setattr(transformers.AutoTokenizer, "from_pretrained", lambda *_, **__: pytest.fail("loaded"))
    assert cut_texts(GRAPH, ModelSpec(name=tiny(), layer="auto", **options), CPU).texts == opening(words)


def test_a_limit_of_characters_is_a_cut():
    read = cut_texts(GRAPH, ModelSpec(name="own", max_characters=9), CPU, lambda texts: [[len(t)] for t in texts])
    assert (read.texts, read.is_cut.all()) == ([text[:9] for text in GRAPH.texts], True)


def test_models_that_cut_alike_share_a_control_which_equals_tfidf_on_the_cut_texts(tiny, tmp_path):
    short = [f"{tiny()}:layer={layer}:max_length=3" for layer in (1, 2)]
    result = compare([*short, tiny(), f"{tiny()}:max_length=4+tfidf", "tfidf"], out=tmp_path / "out")
    (control,) = controls(result)
    assert [control.reads_like, *control.also_reads_like] == short
    assert control.cost.truncated_share == 1
    rows = tagpipe.encode(replace(GRAPH, texts=opening(2)), "tfidf").x.numpy()
    expected = tagpipe.train(replace(GRAPH, x=rows), "given", "raw", seeds=2).cells[0]  # on the whole texts' splits
    whole = next(cell for cell in result.cells if (cell.model, cell.method) == ("tfidf", "raw"))
    assert control.summary() == expected.summary() != whole.summary()
    asked = [(each.first[0], each.second[0]) for each in result.differences if each.family == "reading"]
    assert asked == [(model, control.model) for model in short]


def test_a_control_needs_tfidf_and_controls_and_serves_links_too(tiny):
    model = f"{tiny()}:max_length=3"
    assert not controls(compare([model], seeds=1))
    assert not controls(compare([model, "tfidf"], controls=False))
    assert len(controls(compare([model, "tfidf"], task="links"))[0].runs) == 2


def test_a_cache_without_cuts_needs_the_tokenizer(tmp_path, cache):
    model = tiny_checkpoint(tmp_path / "gone" / "model")
    tagpipe.encode(GRAPH, model, max_length=3)
    for shard in list(cache.glob("features/*/*.safetensors")):
        data = safetensors.numpy.save(
            {k: v for k, v in safetensors.numpy.load(shard.read_bytes()).items() if k != "kept"}
        )
        shard.unlink()
        shard.with_stem(digest(data)).write_bytes(data)
    assert cut_texts(GRAPH, ModelSpec(name=model, max_length=3), CPU).texts == opening(2)
    shutil.rmtree(model)
    result = compare([model, "tfidf"], max_length=3, seeds=1)
    assert not controls(result)
    assert result.cells[0].runs
    assert any("has no TF-IDF control" in warning for warning in result.cells[0].warnings)
