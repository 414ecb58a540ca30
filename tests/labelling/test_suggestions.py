import subprocess
import sys

import numpy as np
import pytest

from tagpipe.labelling import suggestions
from tagpipe.labelling.suggestions import NOISE, doubt_of, greedy_design, next_to_label, posterior_covariance
from tagpipe.runtime.arrays import unit_rows

GROUP = np.repeat(np.arange(4), [120, 60, 40, 20])
ROWS = (np.eye(16)[GROUP] + np.random.default_rng(0).normal(0, 0.1, (240, 16))).astype(np.float32)
EVEN = np.full((240, 2), 0.5)
NODES = np.arange(240)


def suggest(count, labelled=NODES[:0], probabilities=EVEN, rows=ROWS, multi_label=False, seed=0):
    candidates = np.setdiff1d(NODES, labelled)
    return next_to_label(rows, probabilities, labelled, candidates, count, multi_label=multi_label, seed=seed)


def test_the_design_equals_trying_each_node_in_a_new_process():
    random = np.random.default_rng(1)
    rows, labelled = np.split(unit_rows(random.normal(size=(35, 5))), [30])
    weights, picks = random.random(30), []

    def variance_left(pick):
        seen = np.vstack([labelled, rows[[*picks, pick]]])
        across, among = np.exp(3 * (rows @ seen.T - 1)), np.exp(3 * (seen @ seen.T - 1))
        return weights @ (1 - np.diag(across @ np.linalg.inv(among + NOISE * np.eye(len(seen))) @ across.T))

    for _ in range(12):
        picks.append(min(set(range(30)) - set(picks), key=variance_left))
    assert greedy_design(posterior_covariance(rows, labelled), weights, 12).tolist() == picks


def test_the_first_suggestions_cover_the_groups_from_the_largest_down():
    assert GROUP[suggest(3)].tolist() == [0, 1, 2] and 3 in GROUP[suggest(6)]


def test_a_group_without_a_label_comes_first():
    assert GROUP[suggest(1, np.flatnonzero(GROUP < 3)[::10])] == 3


def test_a_short_list_is_the_top_of_a_long_one():
    assert suggest(2, NODES[::50]).tolist() == suggest(30, NODES[::50])[:2].tolist()


@pytest.mark.parametrize("multi_label", [False, True])
def test_nodes_in_doubt_are_preferred_once_there_is_a_label(multi_label):
    probabilities = np.where(GROUP[:, None] == 2, [0.55, 0.45], [0.999, 0.001])
    assert (GROUP[suggest(5, NODES[::20], probabilities, multi_label=multi_label)] == 2).all()
    assert suggest(5, probabilities=probabilities, multi_label=multi_label).tolist() == suggest(5).tolist()


def test_no_predicted_class_takes_more_than_its_share_of_the_doubt():
    probabilities = np.random.default_rng(0).dirichlet([5, 1, 1], 200)
    answers = probabilities.argmax(axis=1)
    assert np.bincount(answers, doubt_of(probabilities, False)) == pytest.approx(np.bincount(answers))


@pytest.mark.parametrize("rows", [ROWS, np.ones_like(ROWS), np.zeros_like(ROWS)], ids=["groups", "equal", "zero"])
@pytest.mark.parametrize("limit", [20, 1000])
@pytest.mark.parametrize("count", [0, 1, 50, 200, 500])
def test_there_are_as_many_as_were_asked_for(monkeypatch, rows, limit, count):
    for name in ("MAX_CANDIDATES", "MAX_LABELS", "MAX_PICKS"):
        monkeypatch.setattr(suggestions, name, limit)
    found = suggest(count, NODES[:40], np.eye(2)[GROUP % 2], rows)
    assert len(set(found)) == len(found) == min(count, 200) and (found >= 40).all()


def test_a_sample_of_the_candidates_still_finds_the_gap_and_follows_the_seed(monkeypatch):
    monkeypatch.setattr(suggestions, "MAX_CANDIDATES", 80)
    first, again, other = (suggest(5, np.flatnonzero(GROUP < 3)[::5], seed=seed).tolist() for seed in (0, 0, 1))
    assert first == again != other and GROUP[first[0]] == GROUP[other[0]] == 3


def test_suggestions_and_suspects_import_no_slow_library():
    code = "import sys, tagpipe.labelling.suggestions, tagpipe.labelling.suspects; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "sklearn", "pandas"} & set(modules)
