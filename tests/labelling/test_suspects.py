from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import softmax

from tagpipe.labelling import suspects
from tagpipe.labelling.ensemble import Ensemble
from tagpipe.labelling.ensemble.feature_views import EnsembleEmbeddings
from tagpipe.labelling.ensemble.head import EnsembleLabels
from tagpipe.labelling.suspects import discounted_scores, find_suspects, fit_noise, leave_one_out

Y = np.arange(400) % 4
LABELLED = np.arange(100, 300)
WRONG = LABELLED[::9]
PLANTED = np.where(np.isin(np.arange(400), WRONG), (Y + 1) % 4, Y)


def blobs(noise):
    rows = np.eye(24)[Y] + np.random.default_rng(0).normal(0, noise, (400, 24))
    return EnsembleEmbeddings.of(rows.astype(np.float32), np.zeros((2, 0), int))


CLEAR = blobs(0.2)


def fitted(embeddings, y, labelled=LABELLED, sets=None):
    return Ensemble(Ensemble.Settings()).fit(embeddings, EnsembleLabels(y, labelled, sets=sets))


def test_leaving_one_out_equals_refitting():
    rows, targets = np.split(np.random.default_rng(0).normal(size=(20, 7)), [6], axis=1)
    gram, refitted = rows @ rows.T, []
    for kept in ~np.eye(20, dtype=bool):
        refitted.append(gram[~kept][0, kept] @ np.linalg.solve(gram[kept][:, kept] + np.eye(19), targets[kept]))
    assert leave_one_out(np.linalg.inv(gram + np.eye(20))) @ targets == pytest.approx(np.array(refitted))


@pytest.mark.parametrize("rate", [0, 0.2])
def test_the_noise_that_labels_were_drawn_with_is_recovered(rate):
    random = np.random.default_rng(0)
    scores = random.normal(0, 0.4, (5000, 5))
    y = random.multinomial(1, softmax(9 * scores, axis=1)).argmax(axis=1)
    y = (y + (random.random(5000) < rate) * random.integers(1, 5, 5000)) % 5
    inverse_temperature, found = fit_noise(scores, np.eye(5, dtype=bool)[y])
    assert inverse_temperature == pytest.approx(9, rel=0.15) and found == pytest.approx(rate, abs=0.02)


@pytest.mark.parametrize("limit", [0, 1000])
def test_planted_errors_come_first_with_their_true_classes(monkeypatch, limit):
    monkeypatch.setattr(suspects, "MAX_DISCOUNTED_LABELS", limit)
    found = find_suspects(fitted(CLEAR, PLANTED), CLEAR)
    assert len(WRONG) - 4 <= found.likely <= len(found.nodes) <= len(WRONG) + 2
    assert np.isin(found.nodes[: found.likely], WRONG).all() and (np.diff(found.scores) <= 0).all()
    assert (found.suggested.argmax(axis=1) == Y[found.nodes])[: found.likely].all()


def test_discounting_brings_the_scores_nearer_to_those_of_right_labels():
    head, clean = fitted(CLEAR, PLANTED), fitted(CLEAR, Y).held_out_scores
    assert np.abs(discounted_scores(head, CLEAR) - clean).mean() < 0.8 * np.abs(head.held_out_scores - clean).mean()


@pytest.mark.parametrize("noise", [0.5, 1.3, 10])
def test_right_labels_of_overlapping_classes_are_listed_but_not_likely(noise):
    embeddings = blobs(noise)
    found = find_suspects(fitted(embeddings, Y), embeddings)
    assert len(found.nodes) > 0 and found.likely == 0


@pytest.mark.parametrize("labelled", [[], [0, 4, 8], [0, 1, 2, 3]], ids=["none", "one class", "one a class"])
def test_labels_that_no_others_can_check_are_no_suspects(labelled):
    named = replace(CLEAR, class_names=np.eye(4, 24, dtype=np.float32))
    found = find_suspects(fitted(named, Y, np.array(labelled, int)), named)
    assert (found.nodes.shape, found.suggested.shape, found.likely) == ((0,), (0, 4), 0)


def test_with_several_labels_a_node_an_added_one_is_found():
    sets = np.eye(4, dtype=bool)[Y]
    sets[WRONG[:5], PLANTED[WRONG[:5]]] = True
    found = find_suspects(fitted(CLEAR, Y, sets=sp.csr_array(sets)), CLEAR)
    assert len(found.nodes) >= 3 and np.isin(found.nodes, WRONG[:5]).all() and found.likely == 0
    assert (found.suggested == np.eye(4, dtype=bool)[Y[found.nodes]]).all()
