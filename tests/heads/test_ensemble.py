"""The ensemble's mathematics against slow, obvious versions, and its judgement on small graphs."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import approx_fprime
from scipy.special import softmax

from tagpipe.heads.base import Embeddings
from tagpipe.heads.ensemble import ridge
from tagpipe.heads.ensemble.confidence import OneLabel, SeveralLabels
from tagpipe.heads.ensemble.model_selection import choose
from tagpipe.heads.ensemble.name_scores import name_scores
from tagpipe.heads.ensemble.scoring import Problem
from tagpipe.heads.ensemble.views import build_evidence


def random_kernel(size=40, dtype=np.float64):
    random = np.random.default_rng(0)
    rows = {"a": random.normal(size=(size, 6)).astype(dtype), "b": sp.random_array((size, 30), density=0.2, rng=0)}
    rows["b"] = sp.csr_array(rows["b"], dtype=dtype)
    targets = (np.eye(3)[random.integers(3, size=size)] - 1 / 3).astype(dtype)
    kernel = ridge.Kernel(rows, {"a": 0.3, "b": 2.0})
    return kernel, 0.3 * kernel.grams()[0] + 2 * kernel.grams()[1], targets


def refitted(gram, targets, out):
    return gram[:, ~out] @ np.linalg.solve(gram[~out][:, ~out] + np.eye((~out).sum()), targets[~out])


@pytest.mark.parametrize(("most_exact", "tolerance"), [(3000, 1e-4), (0, 0.02)])
def test_the_duals_without_a_fold_equal_a_refit(monkeypatch, most_exact, tolerance):
    monkeypatch.setattr(ridge, "MAX_EXACT_LABELS", most_exact)
    (kernel, gram, targets), folds = random_kernel(400, np.float32), np.arange(400) % 4
    for fold, dual in enumerate(ridge.solve(kernel, targets, folds)):
        np.testing.assert_allclose(kernel @ dual, refitted(gram, targets, folds == fold), atol=tolerance)


@pytest.mark.parametrize("multi_label", [False, True])
def test_the_leave_one_out_loss_equals_refitting_and_has_its_gradient(multi_label):
    kernel, gram, targets = random_kernel()
    arguments = np.stack(kernel.grams()), targets, np.ones(40, bool), multi_label
    loss, gradient = ridge.leave_one_out_loss(logs := np.log([0.3, 2, 5]), *arguments)
    scores = np.stack([refitted(gram, targets, np.arange(40) == node)[node] for node in range(40)])
    slow = 2 * np.square(scores - targets).sum() if multi_label else -np.log(softmax(5 * scores, 1)[targets > 0]).sum()
    assert loss == pytest.approx(slow)
    numeric = approx_fprime(logs, lambda point: ridge.leave_one_out_loss(point, *arguments)[0], 1e-6)
    np.testing.assert_allclose(gradient, numeric, rtol=1e-3, atol=1e-4)


def blobs(sizes=(150, 150, 150), homophily=0.9, noise=2.0):
    """Evidence on a graph of Gaussian classes, its labels, and the classes' centres as their names."""
    random = np.random.default_rng(0)
    y, centres = np.repeat(np.arange(len(sizes)), sizes), random.normal(size=(len(sizes), 24))
    x = (centres[y] + noise * random.normal(size=(len(y), 24))).astype(np.float32)
    sources = np.repeat(np.arange(len(y)), 3)
    ends = [random.choice(np.flatnonzero((y == y[node]) | (random.random() > homophily))) for node in sources]
    edges = np.unique(np.sort([sources, ends], axis=0)[:, sources != ends], axis=1)
    return (
        build_evidence(Embeddings({"learned": x}.get, ["learned"], x - x.mean(0), edges), "learned"),
        y,
        np.float32(centres - x.mean(0)),
    )


def fitted(evidence, y, labelled, names=None):
    scores = np.zeros((len(y), y.max() + 1), np.float32) if names is None else name_scores(evidence, names)
    truth = np.eye(y.max() + 1, dtype=bool)[y[labelled]]
    return choose(Problem(evidence, labelled, truth, scores, False), labelled, None)


def accuracy(chosen, y):
    return (chosen.scores.argmax(1) == y).mean()


def shots(y, count):
    return np.concatenate([np.flatnonzero(y == code)[:count] for code in np.unique(y)])


def test_random_links_are_not_trusted():
    assert blobs(homophily=1)[0].link_trust > 0.5  # although the features are mostly noise
    assert blobs(homophily=0)[0].link_trust == 0


def test_names_serve_alone_and_lose_their_weight_when_the_labels_contradict_them():
    evidence, y, names = blobs()
    assert accuracy(fitted(evidence, y, shots(y, 0), names), y) > 0.9
    assert min(fitted(evidence, y, shots(y, 5), names).choices.name_weights) > 0.2
    swapped = fitted(evidence, y, shots(y, 5), np.roll(names, 1, axis=0))
    assert swapped.choices.name_weights == [0, 0, 0]
    assert accuracy(swapped, y) == accuracy(fitted(evidence, y, shots(y, 5)), y)


def test_a_class_with_only_a_name_gets_its_nodes():
    evidence, y, names = blobs((100, 100, 100, 100))
    assert (fitted(evidence, y, shots(y, 5)[:15], names).scores.argmax(1)[y == 3] == 3).mean() > 0.7


def test_labels_of_one_class_do_not_claim_every_node():
    evidence, y, names = blobs()
    assert accuracy(fitted(evidence, y, np.arange(30), names), y) > 0.9


def test_balanced_labels_from_unequal_classes_serve():
    evidence, y, _ = blobs((400, 40, 40))
    assert accuracy(fitted(evidence, y, shots(y, 10)), y) > 0.9


def test_held_out_scores_know_nothing_of_their_own_labels():
    evidence, y, _ = blobs()
    labelled, shuffled = np.arange(0, 450, 3), np.random.default_rng(0).permutation(y)
    assert (fitted(evidence, shuffled, labelled).held_out.argmax(1) == shuffled[labelled]).mean() < 0.45


def test_calibration_recovers_the_chances_that_labels_were_drawn_with():
    random = np.random.default_rng(0)
    scores = random.normal(0, 0.3, (3000, 4))
    chances = softmax(4 * scores, axis=1)
    truth = random.multinomial(1, chances).astype(bool)
    found = OneLabel().calibrated(scores, truth[np.arange(3000), scores.argmax(1)]).probabilities(scores)
    assert np.abs(found - chances).mean() < 0.015
    chances = SeveralLabels(5, -1).probabilities(scores)
    found = SeveralLabels.fit(scores, random.random(scores.shape) < chances).probabilities(scores)
    assert np.abs(found - chances).mean() < 0.015
