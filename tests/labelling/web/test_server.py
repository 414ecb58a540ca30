"""The server of `tagpipe review`, without a browser."""

import asyncio
import mimetypes
import os
import signal
import socket
import time
from dataclasses import replace

import httpx
import numpy as np
import pytest

import tagpipe
from tagpipe.labelling.answers import Answers
from tagpipe.labelling.web.text_search import Query, Search
from tests.helpers import TOPICS
from tests.labelling.user import BARE, TRUTH, UNLINKED, fill_in, rows


@pytest.fixture
def project(tmp_path):
    tagpipe.label(UNLINKED, "tfidf", classes=TOPICS, out=tmp_path / "project")
    return tmp_path / "project"


def caught_up(server):
    for _ in range(1200):
        if (state := server.ask("state"))["summarised"] == state["changes"]:
            return state
        time.sleep(0.05)
    raise AssertionError("The model never caught up.")


def test_only_the_page_with_the_token_is_answered(review, project):
    server = review(project)
    get, own = server.client.get, {"token": server.token}
    assert server.origin.startswith("http://127.0.0.1:")
    for path in ("/", "/files/labels.csv"):
        assert [get(path, params=params).status_code for params in (own, {}, {"token": "é"})] == [200, 403, 403]
    assert [get(f"/static/{token}/main.js").status_code for token in (server.token, "other")] == [200, 403]
    assert get("/files/labels.sqlite", params=own).status_code == 404
    assert "default-src 'none'" in get("/", params=own).headers["content-security-policy"]
    for headers, status in [
        ({"host": "localhost:9000", "origin": "http://localhost:9000"}, 200),  # through `ssh -L`
        ({"host": "example.org"}, 403),
        ({"host": "127.0.0.1.example.org:80"}, 403),
        ({"origin": "http://example.org"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": "null"}, 403),
    ]:
        answer = {"node": int(status == 200), "labels": ["fish"]}
        assert server.client.post("/api/answer", params=own, headers=headers, json=answer).status_code == status
    assert server.ask("state")["labelled"] == 1


def test_a_killed_server_loses_no_answer_and_a_stopped_one_writes_the_files(review, project, cli):
    typed = fill_in(project / "to-audit.csv")
    server = review(project)
    assert "in use by another" in cli("review", project, "--no-browser").err
    node = server.ask("next", queue="label")["card"]["node"]
    server.ask("answer", node=node, labels=["none"], queue="label")
    server.stop(signal.SIGKILL)
    server = review(project)
    card = server.ask("node", node=BARE.positions[typed[0]])["card"]
    server.ask("answer", node=card["node"], seen=card["entry"], labels=["skip"])
    assert server.stop() == 0
    found = {row["id"]: (row["label"], row["source"]) for row in rows(project / "labels.csv")}
    assert found == {each: (TRUTH[each], "audit") for each in typed[1:]} | {BARE.ids[node]: ("none", "suggestion")}


def test_repeated_ctrl_c_writes_the_answers_of_a_killed_session_too(review, project, capfd):
    server = review(project)
    server.ask("answer", node=0, labels=["fish"])
    server.stop(signal.SIGKILL)
    server = review(project)
    server.process.send_signal(signal.SIGINT)
    time.sleep(0.05)
    server.stop()
    assert "Traceback" not in capfd.readouterr().err
    assert [row["label"] for row in rows(project / "labels.csv")] == ["fish"]


def test_closing_the_terminal_writes_the_files(review, project):
    window, terminal = os.openpty()
    server = review(project, stderr=terminal)
    server.ask("answer", node=0, labels=["fish"])
    os.close(terminal)
    os.close(window)
    assert server.stop(signal.SIGHUP) == -signal.SIGHUP
    assert [row["label"] for row in rows(project / "labels.csv")] == ["fish"]


def test_review_runs_in_an_event_loop_and_ignores_the_systems_media_types(project, monkeypatch):
    mimetypes.init()
    monkeypatch.setitem(mimetypes.types_map, ".js", "text/plain")

    def visit(address):
        origin, _, token = address.partition("/?token=")
        with httpx.Client(base_url=origin, params={"token": token}, trust_env=False, timeout=120) as client:
            assert client.get(f"/static/{token}/main.js").headers["content-type"].startswith("text/javascript")
            client.post("/api/answer", json={"node": 0, "labels": ["fish"]})
        signal.raise_signal(signal.SIGINT)

    async def cell():
        tagpipe.review(project, browser=False, on_ready=visit)

    asyncio.run(cell())
    assert [row["label"] for row in rows(project / "labels.csv")] == ["fish"]


def test_a_wrong_label_is_explained_as_the_picker_ranks_it_and_the_overview_has_no_readers_warning(review, tmp_path):
    wrong = next(label for label in TOPICS if label != TRUTH["n0"])
    labels = dict(list(TRUTH.items())[:30]) | {"n0": wrong}
    tagpipe.label(replace(UNLINKED, warnings=["Add --label-column."]), "tfidf", labels=labels, out=tmp_path / "project")
    server = review(tmp_path / "project")
    caught_up(server)
    for node in range(40):
        found = server.ask("node", node=node)
        assert found["why"]["label"] == found["card"]["classes"][0]["label"]
    assert server.ask("overview")["warnings"] == []


def test_search_ignores_accents_and_the_order_of_words():
    graph = replace(UNLINKED, texts=["Cre\u0300me Brûlée", "creme fraiche", *UNLINKED.texts[2:]])
    for words, expected in [("brulee CREME", [0]), ("crème", [0, 1]), ("fraîche", [1])]:
        assert Search(graph).find(Query(words=words), Answers(), None).tolist() == expected


def test_the_audit_shows_nothing_of_the_model(review, tmp_path):
    tagpipe.label(BARE, "tfidf", classes=TOPICS, out=tmp_path / "project")
    server = review(tmp_path / "project")
    caught_up(server)
    for expected in rows(tmp_path / "project" / "to-audit.csv")[:5]:
        card = server.ask("next", queue="audit")["card"]
        assert card["id"] == expected["id"] and [each["label"] for each in card["classes"]] == sorted(TOPICS)
        assert card["neighbours"] and not any(key in str(card) for key in ("predicted", "probability", "confidence"))
        server.ask("answer", node=card["node"], labels=[TRUTH[card["id"]]], queue="audit")
    chances = [each["probability"] for each in server.ask("next", queue="label")["card"]["classes"]]
    assert chances == sorted(chances, reverse=True)


def test_bad_requests_name_their_cause_and_change_nothing(review, project):
    server = review(project)
    server.ask("answer", node=0, labels=["birds"])
    for name, body, message in [
        ("answer", {"node": 1, "labels": ["fsh"]}, "Did you mean 'fish'"),
        ("answer", {"node": 1, "labels": [" "]}, "is empty"),
        ("answer", {"node": 1, "labels": ["fish", "birds"]}, "one label"),
        ("answer", {"node": 300, "labels": ["fish"]}, "no node number 300"),
        ("answer", {"node": -1, "labels": ["fish"]}, "node"),
        ("change_class", {"action": "add", "name": "FISH"}, "already"),
        ("change_class", {"action": "add", "name": "skip"}, "an answer of its own"),
        ("change_class", {"action": "remove", "label": "birds", "seen": TOPICS["birds"]}, "has labels"),
        ("change_class", {"action": "merge", "label": "birds", "name": "birds"}, "gone"),
        ("propose", {"count": 1}, "from 2 to"),
    ]:
        response = server.post(name, **body)
        assert response.status_code in (400, 409) and message in response.json()["error"]
    state = server.ask("state")
    assert (state["labelled"], state["classes"]) == (1, sorted(TOPICS))


def test_classes_that_the_model_cannot_read_are_labelled_until_it_can_learn(review, tmp_path):
    tagpipe.label(UNLINKED, "tfidf", groups=3, out=tmp_path / "project")
    server = review(tmp_path / "project")
    for name in ("c1", "c2"):
        server.ask("change_class", action="add", name=name)
    assert "say nothing" in caught_up(server)["problem"]
    for name in ("c1", "c2"):
        server.ask("answer", node=server.ask("next", queue="label")["card"]["node"], labels=[name], queue="label")
    assert not caught_up(server)["problem"] and server.ask("overview")["summary"]["labelled"] == 2


def test_a_folder_that_is_no_project_and_a_port_in_use_are_refused(cli, project, tmp_path):
    assert "is not a project" in cli("review", tmp_path / "nothing").err and not (tmp_path / "nothing").exists()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Choose another --port" in cli("review", project, "--port", taken.getsockname()[1]).err


def test_search_equals_filtering_the_table_of_predictions():
    labelling = tagpipe.label(UNLINKED, "tfidf", labels=dict(list(TRUTH.items())[:150]), labels_are_random=True)
    table, search, random = labelling.predictions.assign(text=BARE.texts), Search(UNLINKED), np.random.default_rng(0)
    sources = {"": True, "table": table.given, "audit": False, "predicted": ~table.given}
    sources |= {"accepted": table.accepted & ~table.given, "unaccepted": ~table.accepted}
    for _ in range(100):
        word, label, source = (str(random.choice(each)) for each in (["", "wing", "FIN"], ["", *TOPICS], list(sources)))
        query = Query(words=word, label=label, source=source, min_confidence=random.choice([0, 0.8]), order="unsure")
        kept = table.text.str.contains(word, case=False) & table.label.str.startswith(label) & sources[source]
        expected = table[kept & (table.confidence >= query.min_confidence)].sort_values("confidence", kind="stable")
        assert search.find(query, labelling.fit.answers, labelling.fit).tolist() == expected.index.tolist()
