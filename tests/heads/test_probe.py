import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from tagpipe.benchmark.metrics import calibration_error, score_on_test
from tagpipe.data.graph import Split
from tagpipe.heads.probe import Probe, calibrated, fit_probes


@pytest.mark.parametrize("classes", [[1, 4], [0, 2, 3]])
def test_the_probe_is_a_balanced_logistic_regression_on_unit_rows(classes):
    random = np.random.default_rng(0)
    y = random.choice([*classes, classes[0], classes[0]], 200)
    x = random.normal(size=(200, 5)) + np.eye(5)[y]
    expected = LogisticRegression(C=3, class_weight="balanced").fit(normalize(x), y)
    (probe,) = fit_probes(x * random.uniform(1, 9, (200, 1)), y, [3])
    np.testing.assert_allclose(probe.probabilities(x), expected.predict_proba(normalize(x)), atol=1e-4)
    assert np.array_equal(probe.predict(x), expected.predict(normalize(x)))


def test_scores_on_a_case_worked_by_hand():
    probe = Probe(np.arange(2), np.eye(2), np.zeros(2), 1)
    x, y = np.array([[9, 9], [1, 0], [2, 1], [1, 3], [1, 2]]), np.array([1, 0, 0, 0, 1])
    scores = score_on_test(probe, x, y, Split("given", np.array([0]), np.array([], int), np.arange(1, 5)))
    assert (scores["test_accuracy"], scores["majority_accuracy"]) == (0.75, 0.75)
    assert scores["test_macro_f1"] == pytest.approx((4 / 5 + 2 / 3) / 2)
    assert scores["test_roc_auc"] == pytest.approx(2 / 3)
    np.testing.assert_equal(scores["outcomes"].unpack()[:5], [np.nan, 1, 1, 0, 1])
    assert calibration_error(np.array([0.95, 0.95, 0.55, 0.55]), np.array([1, 0, 1, 1])) == pytest.approx(0.45)


def test_calibration_finds_the_true_sharpness():
    random = np.random.default_rng(0)
    x = normalize(random.normal(size=(4000, 3)))
    y = (softmax(5 * x, axis=1).cumsum(1) < random.random((4000, 1))).sum(1)
    assert calibrated(Probe(np.arange(3), np.eye(3), np.zeros(3), 1), x, y).sharpness == pytest.approx(5, rel=0.1)
