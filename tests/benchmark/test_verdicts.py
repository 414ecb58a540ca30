"""Verdicts on made-up cells, whose accuracy on each node is under the test's control."""

import numpy as np
import pytest

from tagpipe.benchmark.verdicts import conclude
from tagpipe.config.plan import Plan
from tests.made_up import cell


@pytest.mark.parametrize(
    ("second", "margin", "expected"),
    [
        ({"accuracy": 0.7}, 1, ("better", None)),
        ({"accuracy": 0.8, "luck": 1}, 1, ("as good", None)),
        ({"accuracy": 0.74, "spread": 0.03}, 1, ("undecided", 10)),
        ({"accuracy": 0.7, "seeds": 1}, 1, ("undecided", 5)),
    ],
)
def test_the_three_answers_and_what_would_settle_the_third(second, margin, expected):
    (found,) = conclude(Plan(margin=margin), [cell("a", "ppr", 0.8), cell("b", "ppr", **second)]).differences
    assert (found.answer, found.seeds_needed) == expected


def test_training_is_held_against_the_same_pipeline_and_no_epochs_is_not_training():
    methods = ["gca", "gca:hidden=8", "dgi", "gca:epochs=0", "ppr"]
    differences = conclude(Plan(), [cell("m", method, 0.8) for method in methods]).differences
    assert [(each.first[1], each.second[1]) for each in differences if each.family == "training"] == [
        ("gca", "gca:epochs=0")
    ]


def test_a_network_with_no_epochs_is_never_recommended():
    assert conclude(Plan(), [cell("m", "gca:epochs=0", 0.9), cell("m", "ppr", 0.8)]).recommended[0].method == "ppr"


def test_the_optimism_of_the_choice_is_measured():
    def result(luck):
        return conclude(Plan(), [cell(m, "ppr", 0.7, nodes=200, seeds=10, noise=1, luck=luck) for m in "abcde"])

    results = [result(luck) for luck in range(20)]
    leaders = [each.cells["abcde".index(each.recommended[0].model)].summary().mean for each in results]
    optimism = [each.recommended[0].optimism for each in results]
    assert np.mean(leaders) > 0.71  # all five are right 70% of the time
    assert np.mean(leaders) - np.mean(optimism) == pytest.approx(0.7, abs=0.01)


def test_graphs_share_one_ranking_with_a_range_of_places():
    models = {"weak": (0.6, 1), "big": (0.801, 100), "small": (0.8, 10)}
    cells = [
        cell(model, method, score - loss, data=data, cost=cost)
        for data in "ghijk"
        for model, (score, cost) in models.items()
        for method, loss in [("raw", 0.1), ("ppr", 0)]
    ]
    ranks = {rank.model: rank for rank in conclude(Plan(), cells).ranking}
    places = {model: (rank.method, rank.best_place, rank.worst_place) for model, rank in ranks.items()}
    assert places == {"big": ("ppr", 1, 2), "small": ("ppr", 1, 2), "weak": ("ppr", 3, 3)}
    assert ranks["weak"].low < -0.2 < ranks["weak"].high
    two = conclude(Plan(), [each for each in cells if each.data in "gh"]).ranking
    assert {(rank.low, rank.best_place, rank.worst_place) for rank in two} == {(None, 1, 3)}
