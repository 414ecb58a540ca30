import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

from tagpipe.features.encoders import generation
from tagpipe.features.prompts import load_template, render, spelled
from tagpipe.runtime.errors import TagpipeError
from tests.helpers import text_graph, tiny_checkpoint, tiny_tokenizer, topic_graph, vectors

SHIPPED = sorted(path.stem for path in (Path(__file__).parents[2] / "prompts").glob("*.toml"))
GRAPH = text_graph(
    ["Red wing. A bird.", "Old fin", "Green leaf\nof a tree", "Bark"],
    [(0, 1), (0, 2)],
    labels=["a", "b", "a", "b"],
    columns={"year": ["1", "1", "2", "3"], "category": ["A", "B", "A", "B"]},
)


def prompts(template, graph=GRAPH):
    return [spelled(prompt) for prompt in render(template, graph, range(len(graph)))]


@pytest.mark.parametrize("text", ["{text}", "{{ 7*7 }}", "%s", "{0} {label} }{"])
def test_a_nodes_text_stays_text(text):
    assert prompts("{{a}} {text} %s {text}", text_graph([text])) == [f"{{a}} {text} %s {text}"]


def test_columns_titles_and_neighbours_are_fields():
    assert prompts("{year}|{title}|{neighbours}") == [
        "1|Red wing.|Old fin; Green leaf",
        "1|Old fin|Red wing.",
        "2|Green leaf|Red wing.",
        "3|Bark|",
    ]


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{text} {label}", "labels never enter"),
        ("{text} {category}", "repeats the labels"),
        ("{text.__class__}", "Unknown prompt field"),
        ("{text!r}", "plain name"),
        ("{text", "literal brace"),
        ("hello", "no field"),
    ],
)
def test_bad_templates_are_refused(template, message):
    with pytest.raises(TagpipeError, match=message):
        prompts(template)


@pytest.mark.parametrize("name", SHIPPED)
def test_every_shipped_prompt_runs_and_ignores_labels(tiny, name):
    options = {"prompt": name} | ({"generator": tiny("t5")} if load_template(name).generate else {})
    graph = topic_graph(6)
    assert vectors(graph, tiny(), **options).x.shape == (6, 16)
    assert vectors(replace(graph, y=graph.y[::-1]), tiny(), **options).encoded == 0


def test_a_prompt_that_quotes_neighbours_follows_the_edges(tiny):
    vectors(GRAPH, tiny(), prompt="neighbours")
    assert vectors(replace(GRAPH, edges=GRAPH.edges[:, :1]), tiny(), prompt="neighbours").encoded == 2


def test_echo_pools_the_second_copy(tiny):
    ids = AutoTokenizer.from_pretrained(tiny())("Rewrite the text: red wing\nRewritten text: red wing")["input_ids"]
    with torch.no_grad():
        expected = AutoModel.from_pretrained(tiny())(torch.tensor([ids]))[0][0, -2:].mean(0)
    np.testing.assert_allclose(vectors(text_graph(["red wing"]), tiny(), prompt="echo").x[0], expected, atol=1e-5)


def test_generated_text_is_greedy_cached_readable_and_then_encoded(tiny, tmp_path, cache, monkeypatch):
    writer = tiny_checkpoint(tmp_path / "writer", seed=3)
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = "<s> order {{ messages[0].content }} price"
    tokenizer.save_pretrained(writer)
    own = tmp_path / "own.toml"
    own.write_text(
        f'template = "{{generated}}"\n[generate]\nmodel = "{writer}"\ninstruction = "{{text}}"\nmax_new_tokens = 5'
    )
    texts = ["red wing", "the old river of a small fin", "leaf"]
    model, answers = AutoModelForCausalLM.from_pretrained(writer), []
    for text in texts:
        ids = torch.tensor([tokenizer(f"<s> order {text} price")["input_ids"]])
        written = model.generate(ids, max_new_tokens=5, do_sample=False)[0, ids.shape[1] :]
        answers.append(tokenizer.decode(written, skip_special_tokens=True).strip())

    vectors(text_graph(texts[:2]), tiny(), prompt=str(own))
    block = vectors(text_graph(texts), tiny(), prompt=str(own))
    stored = [json.loads(line)["text"] for path in cache.rglob("*.jsonl") for line in path.read_text().splitlines()]
    assert sorted(stored) == sorted(answers)
    assert any(answers)
    np.testing.assert_allclose(block.x, vectors(text_graph(answers), tiny()).x, atol=1e-5)
    monkeypatch.setattr(generation.Generator, "__init__", lambda *_: pytest.fail("generated again"))
    assert vectors(text_graph(texts), tiny("bert"), prompt=str(own)).encoded == len(set(answers))
