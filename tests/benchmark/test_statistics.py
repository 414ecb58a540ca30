import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import f1_score

from scripts.simulate_intervals import called_different, graph, trials
from tagpipe.benchmark.communities import find_communities
from tagpipe.benchmark.outcomes import Outcomes
from tagpipe.benchmark.results import Run
from tagpipe.benchmark.statistics import Estimate, estimate, holm_divisor, paired_difference, pooled
from tagpipe.runtime.errors import TagpipeError


@pytest.mark.parametrize(
    ("split", "kind"),
    [("10%", "no edges"), ("60%", "no edges"), ("shots:5", "linked"), ("33%", "linked"), ("fixed 10%", "linked")],
)
def test_equal_methods_are_seldom_called_different(split, kind):
    assert called_different(500, 200, split, kind, seeds=(3, 20)).max() <= 0.06


def test_a_real_gap_is_found_at_a_large_training_share():
    assert called_different(1000, 300, "33%", "no edges", 1.3, seeds=(20,))[0] >= 0.45


def test_linked_nodes_would_be_called_different_without_their_communities(monkeypatch):
    y, walk, _ = graph(200)
    monkeypatch.setattr("scripts.simulate_intervals.graph", lambda _: (y, walk, None))
    assert called_different(200, 200, "10%", "linked", seeds=(20,))[0] > 0.15


def test_communities_follow_the_edges():
    cliques = np.array([(a, b) for a in range(400) for b in range(a + 1, a - a % 10 + 10)]).T
    communities = find_communities(400, cliques)
    assert (communities[cliques[0]] == communities[cliques[1]]).all()
    assert len(set(communities)) == 40


def test_holms_last_step_calls_what_the_textbook_procedure_calls():
    random = np.random.default_rng(0)
    for _ in range(100):
        family = [Estimate(mean, 5, 1e-4, 12) for mean in random.normal(0, 0.035, 6)]
        p = np.array([2 * stats.t.sf(abs(each.mean) / 0.01, 12) for each in family])
        passed = np.cumprod(np.sort(p) < 0.05 / np.arange(6, 0, -1)).astype(bool)
        called = [each.interval(holm_divisor(family)).excludes_zero for each in family]
        assert set(np.flatnonzero(called)) == set(np.argsort(p)[passed])


def test_pooling_keeps_the_level_and_narrows_the_interval():
    estimates = [row[0] for row in trials(900, 200, "10%", "no edges", seeds=(5,))]
    means = [pooled(estimates[at : at + 3]) for at in range(0, 900, 3)]
    assert np.mean([each.interval().excludes_zero for each in means]) <= 0.06
    assert np.mean([each.variance for each in means]) == pytest.approx(np.mean([e.variance for e in estimates]) / 3)


def test_the_projection_to_more_seeds_is_near_what_they_give():
    few, many = zip(*trials(200, 200, "shots:1", "no edges", seeds=(5, 20)), strict=True)
    projected = np.mean([each.with_seeds(20).variance for each in few])
    assert projected == pytest.approx(np.mean([each.variance for each in many]), rel=0.2)


def run_of(seed, truth, predicted, fingerprint="a"):
    nodes = np.arange(len(truth))
    outcomes = Outcomes.pack(len(truth), nodes, truth == predicted, np.stack([truth, predicted]))
    sizes = {"train": 10**9, "val": 0, "test": len(truth)}
    fields = {"train_seconds": 0, "epoch": 0, "readout": "learned", "split_sizes": sizes}
    return Run(seed=seed, outcomes=outcomes, split_fingerprint=fingerprint, **fields)


def test_macro_f1_has_the_mean_of_scikit_learn_and_the_variance_of_the_bootstrap():
    random = np.random.default_rng(0)
    truth = random.choice(4, 800, p=[0.6, 0.2, 0.15, 0.05])
    first, second = (np.where(random.random(800) < right, truth, random.integers(4, size=800)) for right in (0.7, 0.6))

    def gap(nodes):
        return np.subtract(*(f1_score(truth[nodes], each[nodes], average="macro") for each in (first, second)))

    found = paired_difference(*([run_of(seed, truth, each) for seed in (0, 1)] for each in (first, second)), "macro-f1")
    assert found.mean == pytest.approx(gap(np.arange(800)), abs=1e-6)
    assert found.variance**0.5 == pytest.approx(np.std([gap(random.integers(800, size=800)) for _ in range(150)]), 0.15)


def test_one_seed_gives_no_interval():
    assert estimate(np.array([[1.0, 0, 0, 1]]), 1, 10).interval() == (0.5, None, None)


def test_agreement_on_a_few_nodes_does_not_prove_equality():
    assert estimate(np.zeros((3, 40)), 100, 200).interval().high > 0.04


def test_runs_on_different_splits_are_never_paired():
    first, second = (run_of(0, np.arange(4), np.arange(4), name) for name in "ab")
    with pytest.raises(TagpipeError, match="different splits"):
        paired_difference([first], [second])
