"""No answer is replaced or withdrawn unless the user saw it, and the files say what the log holds."""

import random
import signal
import sqlite3
from collections import Counter

import pytest

import tagpipe
from tests.helpers import TOPICS
from tests.labelling.user import TRUTH, UNLINKED, fill_in, rows

NODES = 4  # so few that the clients often meet


def test_random_answers_undos_reloads_and_kills_agree_with_a_stack_for_each_node(review, tmp_path):
    project, chance, outcomes = tmp_path / "project", random.Random(0), Counter()
    tagpipe.label(UNLINKED, "tfidf", classes=TOPICS, labels={"n0": "birds", "n1": "fish"}, out=project)
    server = review(project)
    # An answer is its label and the step that gave it. A client knows the card that it saw, and the answer under that.
    stacks = [[("birds", -1)], [("fish", -1)], [], []]
    views, given = [None, None], [[], []]

    def see(client, card):
        stack = stacks[card["node"]]
        assert ["skip"] * card["skipped"] + card["given"] == [label for label, _ in stack[-1:]]
        views[client] = card["node"], card.get("entry"), stack[-1:]

    for step in range(240):
        client = chance.randrange(2)
        action = chance.choice(["answer", "answer", "undo", "take back", "reload"]) if views[client] else "reload"
        if step % 100 == 99:
            server.stop(signal.SIGKILL)
            server = review(project)
        if action == "reload" or (action == "undo" and not given[client]):
            see(client, server.ask("node", node=chance.randrange(NODES))["card"])
            continue
        node, entry, seen = given[client].pop() if action == "undo" else views[client]
        label = chance.choice([*TOPICS, "none", "skip"])
        if action == "answer":
            response = server.post("answer", node=node, seen=entry, labels=[label])
        else:
            response = server.post("undo", node=node, seen=entry)
        is_current = stacks[node][-1:] == seen
        assert response.status_code == (200 if is_current else 409)
        outcomes[action, is_current] += 1
        if is_current and action == "answer":
            stacks[node].append((label, step))
            given[client].append((node, response.json()["entry"], stacks[node][-1:]))
        elif is_current:
            del stacks[node][-1:]
        see(client, response.json()["card"])

    assert len(outcomes) == 6
    assert server.stop() == 0
    expected = {f"n{node}": stack[-1][0] for node, stack in enumerate(stacks) if stack and stack[-1][0] != "skip"}
    assert {row["id"]: row["label"] for row in rows(project / "labels.csv")} == expected


def test_a_full_disk_is_not_blamed_on_a_filled_in_file(tmp_path, monkeypatch):
    project, connect = tmp_path / "project", sqlite3.connect
    tagpipe.label(UNLINKED, "tfidf", classes=TOPICS, out=project)
    typed = fill_in(project / "to-audit.csv")

    def without_space(*arguments, **options):
        database = connect(*arguments, **options)
        database.execute("PRAGMA max_page_count = 1")  # which is as many as it has
        return database

    with monkeypatch.context() as patch, pytest.raises(tagpipe.TagpipeError, match="disk is full") as caught:
        patch.setattr(sqlite3, "connect", without_space)
        tagpipe.label(UNLINKED, "tfidf", out=project)
    assert "to-audit" not in str(caught.value) and "new project" not in str(caught.value)
    labels = tagpipe.label(UNLINKED, "tfidf", out=project).labels
    assert dict(zip(labels.id, labels.label, strict=True)) == {node: TRUTH[node] for node in typed}


def test_export_warns_of_a_misspelt_class_in_a_filled_in_file(review, tmp_path):
    tagpipe.label(UNLINKED, "tfidf", classes=TOPICS, out=tmp_path / "project")
    server = review(tmp_path / "project")
    fill_in(tmp_path / "project" / "to-label.csv", lambda _: "fsh")
    assert any("misspelling of 'fish'" in each for each in server.ask("export")["warnings"])
