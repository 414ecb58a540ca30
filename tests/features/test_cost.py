import time

import pytest
import transformers

import tagpipe
from tagpipe.features.encoders import transformer
from tests.helpers import text_graph, topic_graph

GRAPH = topic_graph(60)


def costs(models, graph=GRAPH, **options):
    result = tagpipe.compare(graph, models, "raw", **{"controls": False, "seeds": 1, "device": "cpu"} | options)
    assert all(cell.encoding_seconds == cell.cost.seconds for cell in result.cells)
    return [cell.cost for cell in result.cells]


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_hit_reports_the_cost_of_the_work_as_an_earlier_runs(tiny, dtype):
    models = [tiny(), "tfidf", f"{tiny()}+tfidf"]
    first = model, tfidf, joined = costs(models, max_length=5, dtype=dtype)
    assert model.parameters == transformers.AutoModel.from_pretrained(tiny()).num_parameters()
    assert (model.width, model.tokens, model.truncated_share, model.clock) == (16, 5 * 60, 1, "cpu")
    assert (tfidf.parameters, tfidf.tokens, tfidf.clock) == (None, None, "cpu")
    assert (joined.parameters, joined.tokens, joined.width) == (model.parameters, model.tokens, 16 + tfidf.width)
    assert joined.seconds == pytest.approx(model.seconds + tfidf.seconds)
    assert [cost.earlier_share for cost in first] == [0, 0, 0]
    assert costs(models, max_length=5, dtype=dtype) == [cost.updated(earlier_share=1) for cost in first]


def test_a_shared_pass_and_an_earlier_look_are_this_commands_work(tiny):
    assert [cost.earlier_share for cost in costs([f"{tiny()}:layer=1", f"{tiny()}:layer=2"], seeds="auto")] == [0, 0]


def test_seconds_are_the_processors_and_equal_texts_are_paid_for_once(tiny, monkeypatch):
    clock, pool = [0.0], transformer.TransformerEncoder.pool

    def one_second_a_text(encoder, batch):
        clock[0] += len(batch)
        return pool(encoder, batch)

    monkeypatch.setattr(time, "process_time", lambda: clock[0])
    monkeypatch.setattr(transformer.TransformerEncoder, "pool", one_second_a_text)
    tagpipe.encode(text_graph(GRAPH.texts[:15]), tiny(), device="cpu")
    (cost,) = costs([tiny()], text_graph(GRAPH.texts * 2, GRAPH.edges.T, labels=list("abc") * 40))
    assert (cost.seconds, cost.earlier_share, cost.tokens) == (60, 0.25, 60 * 9)


def test_of_a_function_only_the_wall_time_is_known():
    (cost,) = costs([lambda texts: [[len(text), text.count("e")] for text in texts]])
    assert (cost.clock, cost.parameters, cost.tokens, cost.peak_bytes) == ("wall", None, None, None)
