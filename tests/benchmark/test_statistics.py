import numpy as np
import pytest
from scipy import stats

from tagpipe.benchmark.results import Run
from tagpipe.benchmark.statistics import interval, paired_difference
from tagpipe.runtime.errors import TagpipeError


def simulated_gaps(random, seeds, nodes=300, train=30, advantage=1.0):
    """A new data set, and two nearest-centroid learners on resampled splits of it.

    Each sees its own noisy features. With no advantage they are equal by symmetry, though on any one data set one
    of them is luckier: that luck is what overlapping splits keep counting again.
    """
    y = np.arange(nodes) % 2
    features = [random.normal(size=(nodes, 4)) + strength * y[:, None] for strength in (0.8 * advantage, 0.8)]
    gaps = np.full((seeds, nodes), np.nan)
    for seed in range(seeds):
        order = random.permutation(nodes)
        fit, test = order[:train], order[2 * train :]
        right = []
        for x in features:
            low, high = (x[fit][y[fit] == label].mean(0) for label in (0, 1))
            right.append(((x[test] - (low + high) / 2) @ (high - low) > 0) == y[test])
        gaps[seed, test] = right[0].astype(float) - right[1]
    return gaps


def differs(gaps, train_share=0.1, comparisons=1):
    _, low, high = interval(gaps, train_share, comparisons)
    return low > 0 or high < 0


@pytest.mark.filterwarnings("ignore:Precision loss")  # in the plain t-test
@pytest.mark.parametrize(("seeds", "train"), [(3, 30), (10, 30), (20, 100)])
def test_equal_methods_are_called_different_no_more_often_than_the_level(seeds, train):
    random = np.random.default_rng(seeds)
    trials = [simulated_gaps(random, seeds, train=train) for _ in range(400)]
    assert np.mean([differs(gaps, train / 300) for gaps in trials]) <= 0.05
    plain_t_test = [stats.ttest_1samp(np.nanmean(gaps, axis=1), 0).pvalue < 0.05 for gaps in trials]
    assert np.mean(plain_t_test) > 0.1


def test_the_level_holds_for_a_whole_family_of_comparisons():
    random = np.random.default_rng(0)
    families = [[simulated_gaps(random, 5) for _ in range(8)] for _ in range(100)]
    assert np.mean([any(differs(gaps, comparisons=8) for gaps in family) for family in families]) <= 0.05


def test_a_real_difference_is_found():
    random = np.random.default_rng(0)
    assert np.mean([differs(simulated_gaps(random, 10, advantage=1.7)) for _ in range(50)]) > 0.9


def test_one_seed_gives_no_interval():
    assert interval(np.array([[1.0, 0, 0, 1]]), 0.1) == (0.5, None, None)


def test_runs_on_different_splits_are_never_paired():
    first, second = (Run(seed=0, train_seconds=0, epoch=0, readout="learned", split_fingerprint=name) for name in "ab")
    with pytest.raises(TagpipeError, match="different splits"):
        paired_difference([first], [second])
