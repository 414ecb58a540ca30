import json

import numpy as np
import pytest
import torch

from tagpipe.features.encoders import endpoint
from tagpipe.runtime.errors import TagpipeError
from tests.helpers import text_graph, topic_graph, vectors

GRAPH = topic_graph(50)


def rows(texts, shift=0):
    return [[len(text) + shift, text.count("e"), text.count("a")] for text in texts]


def reply(embeddings):
    """In reverse, as a server may."""
    items = [{"index": index, "embedding": row} for index, row in enumerate(embeddings)]
    return 200, json.dumps({"data": items[::-1]}).encode()


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(endpoint, "FIRST_WAIT", 0)


@pytest.fixture
def server(serve):
    return lambda answer: serve(lambda request, body: answer(json.loads(body)["input"]))


@pytest.mark.parametrize("path", ["", "/v1", "/v1/", "/v1/embeddings"])
def test_replies_are_ordered_by_index_and_cached(serve, path):
    def answer(request, body):
        return reply(rows(json.loads(body)["input"])) if request.path == "/v1/embeddings" else (404, b"")

    address = serve(answer) + path
    assert vectors(GRAPH, "nomic:latest", endpoint=address).x.tolist() == rows(GRAPH.texts)
    assert vectors(GRAPH, "nomic:latest", endpoint=address).encoded == 0


@pytest.mark.parametrize("refusal", [(413, b""), (422, b"batch size 32 > maximum allowed batch size 5")])
def test_a_batch_that_is_too_large_is_halved(server, refusal):
    address = server(lambda texts: refusal if len(texts) > 5 else reply(rows(texts)))
    assert vectors(GRAPH, "m", endpoint=address).x.tolist() == rows(GRAPH.texts)


@pytest.mark.parametrize(
    "refusal", [(400, b"This model's maximum context length is 512 tokens"), (500, b"input is too large to process")]
)
def test_a_text_that_is_too_long_is_named_and_not_retried(server, refusal):
    long, asked = "long " * 100, []

    def answer(texts):
        asked.append(texts)
        return refusal if long in texts else reply(rows(texts))

    with pytest.raises(TagpipeError, match="node 'n2' is too long"):
        vectors(text_graph(["a", "b", long, "c"]), "m", endpoint=server(answer))
    assert asked.count([long]) == 1


def test_a_busy_server_is_retried_within_a_bound(server):
    statuses = [429, 503]
    address = server(lambda texts: (statuses.pop(), b"busy") if statuses else reply(rows(texts)))
    assert vectors(GRAPH, "m", endpoint=address).encoded == 50
    statuses += [429] * 100
    with pytest.raises(TagpipeError, match="failed 5 times"):
        vectors(GRAPH, "m", endpoint=address)
    assert len(statuses) == 95


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda good: reply(good[1:]), "one vector for each text"),
        (lambda good: reply([good[0][:2], *good[1:]]), "one vector for each text"),
        (lambda good: reply([row[:2] for row in good]), "one width"),
        (lambda good: reply([[float("nan")] * 3, *good[1:]]), "node 'n0' gave a vector that is not finite"),
        (lambda good: (200, b"<html>"), "OpenAI-compatible"),
        (lambda good: (404, b"no such model"), "no such model"),
    ],
)
def test_a_faulty_reply_is_never_cached(server, cache, fault, message):
    address = server(lambda texts: reply(rows(texts)) if len(texts) == 2 else fault(rows(texts)))
    with pytest.raises(TagpipeError, match=message):
        vectors(GRAPH, "m", endpoint=address)
    assert not list(cache.rglob("*.safetensors"))


def test_other_weights_behind_the_same_name_are_a_miss_but_rounding_is_not(server):
    shift = [0]
    address = server(lambda texts: reply(rows(texts, shift[0])))
    encoded = []
    for shift[0] in (0, 1e-3, 9, 0):
        encoded.append(vectors(GRAPH, "m", endpoint=address).encoded)
    assert encoded == [50, 0, 50, 0]


def test_the_key_is_sent_and_written_nowhere(serve, cli, folder, tmp_path, monkeypatch):
    def answer(request, body):
        sent = request.headers["Authorization"]
        return reply(rows(json.loads(body)["input"])) if sent == "Bearer s3cret" else (400, f"bad {sent}".encode())

    address = serve(answer)
    for key, status in [("s3cret-not", 2), ("s3cret", 0)]:
        monkeypatch.setenv("TAGPIPE_API_KEY", key)
        done = cli("train", folder, "--model", "m", "--endpoint", address, "--seeds", 1, "--out", tmp_path / "run")
        assert done.status == status
        assert "s3cret" not in done.out + done.err
    assert not any(b"s3cret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_bad_addresses_and_options_are_refused(closed_port):
    for options, message in [
        ({"endpoint": closed_port}, "Is the server running"),
        ({"endpoint": "nonsense"}, "full address"),
        ({"endpoint": closed_port.replace("//", "//me:pw@")}, "must not hold a password"),
        ({"endpoint": closed_port, "layer": 2}, "decides its own layer"),
    ]:
        with pytest.raises(TagpipeError, match=message):
            vectors(GRAPH, "m", **options)


def test_any_python_object_is_an_encoder_and_gets_the_cache():
    class Counter:
        def __init__(self, shift):
            self.shift = shift

        def encode(self, texts):
            return torch.tensor(rows(texts, self.shift))

    assert [vectors(GRAPH, Counter(shift)).encoded for shift in (0, 0, 5)] == [50, 0, 50]
    assert vectors(GRAPH, Counter(5)).x.tolist() == rows(GRAPH.texts, 5)
    with pytest.raises(TagpipeError, match="one row a text"):
        vectors(GRAPH, lambda texts: np.zeros(len(texts)))


def test_encoders_that_agree_on_the_fixed_texts_are_still_told_apart():
    def counter(word):
        return lambda texts: [[text.count(word), 1] for text in texts]

    for word in ("wing", "leaf"):
        assert vectors(GRAPH, counter(word)).x.tolist() == counter(word)(GRAPH.texts)
