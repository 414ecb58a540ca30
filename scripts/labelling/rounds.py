"""The experiments on what a project asks of its user: the suggestions, and the suspects beside cleanlab's."""

import sys
from dataclasses import replace
from importlib.util import find_spec

import baselines
import numpy as np
import scipy.sparse as sp
from protocol import commonest_sets, task_of

from tagpipe.labelling.suggestions import next_to_label
from tagpipe.labelling.suspects import find_suspects
from tagpipe.runtime.arrays import unit_rows

SCORED_AT = (30, 100, 200)
ROUNDS = {  # the number of labels after each round
    "rounds of 10 to 20": (10, 20, 30, 45, 60, 80, 100, 120, 140, 160, 180, 200),
    "rounds of 30": (30, 60, 90, 100, 130, 160, 190, 200),
    "rounds of 2": range(2, 101, 2),
}


def _labelled(task, way, seed, truth, embeddings, sets=None):
    """Yield the head at each size that is scored. Only a node whose class the source gives is asked for."""
    known = np.flatnonzero(truth.any(1))
    if way == "random":
        order = np.random.default_rng(seed).permutation(known)
        yield from (task.ensemble(order[:size], embeddings, sets=sets) for size in SCORED_AT)
        return
    rows = task.ensemble(known[:0]).feature_views(task.embeddings).compact
    labelled, probabilities = known[:0], np.zeros(truth.shape)
    for size in ROUNDS[way]:
        state = rows, probabilities, labelled, np.setdiff1d(known, labelled), size - len(labelled)
        labelled = np.append(labelled, next_to_label(*state, multi_label=sets is not None, seed=seed))
        head = task.ensemble(labelled, embeddings, sets=sets)
        rows, probabilities = head.feature_views(embeddings).compact, head.predict_proba(embeddings)
        if size in SCORED_AT:
            yield head


def _answers(head, embeddings, truth):
    """Boolean [N, classes]: the head's answers, and the given labels where there are any."""
    answers = np.zeros_like(truth)
    answers[:, head.classes] = head.answers(head.predict_proba(embeddings))[0]
    answers[head.labelled] = truth[head.labelled]
    return answers


def suggested(name, sets):
    task = task_of(name)
    truth = task.y[:, None] == np.arange(len(task.graph.classes))
    for way in ("random", *ROUNDS):
        for seed in range(1 if way == "rounds of 2" else sets):
            for head in _labelled(task, way, seed, truth, task.embeddings):
                right = (_answers(head, task.embeddings, truth) == truth).all(1)
                yield f"n={len(head.labelled)}", seed, way, right[task.scored].mean()


def suggested_sets(name, sets):
    task, (truth, _) = task_of(name), commonest_sets(name)
    embeddings, scored = replace(task.embeddings, class_names=None), task.scored & truth.any(1)
    for way in ("random", "rounds of 30"):
        for seed in range(sets):
            for head in _labelled(task, way, seed, truth, embeddings, sp.csr_array(truth)):
                answers = _answers(head, embeddings, truth)
                yield f"n={len(head.labelled)}", seed, way, baselines.micro_f1(truth[scored], answers[scored])


def _planted(task, train, errors, random):
    """Return labels of which a tenth went to any other class, or to the class whose mean text is most like theirs."""
    y, classes = task.y.copy(), len(task.graph.classes)
    wrong = random.choice(train, len(train) // 10, replace=False)
    if errors == "uniform":
        y[wrong] = (y[wrong] + random.integers(1, classes, len(wrong))) % classes
    elif errors == "similar":
        means = np.stack([task.x[task.y == code].mean(0) for code in range(classes)])
        means = unit_rows(means - means.mean(0))
        y[wrong] = (means @ means.T - 3 * np.eye(classes)).argmax(1)[y[wrong]]
    return y


def _lists(task, train, y):
    """Yield each finder's name, its order of the nodes with the worst first, and the nodes that it lists."""
    head = task.ensemble(train, y=y)
    found = find_suspects(head, task.embeddings)
    yield "suspects", found.nodes, found.nodes
    yield "likely", found.nodes[: found.likely], found.nodes[: found.likely]
    if find_spec("cleanlab"):
        codes = np.unique(y[train], return_inverse=True)[1]
        held_out = {
            "cleanlab, logistic": baselines.cross_validated(task.x[train], codes),
            "cleanlab, ensemble": head.held_out[:, head.truth.any(0)],
        }
        for finder, probabilities in held_out.items():
            yield finder, *(train[each] for each in baselines.cleanlab_issues(codes, probabilities))


def suspects(name, sets):
    """Each value is a share of the labels. They are drawn from the scored nodes, so the two halves share none."""
    if not find_spec("cleanlab"):
        print("cleanlab is not installed, so its rows are left out.", file=sys.stderr)
    task = task_of(name)
    scored = np.flatnonzero(task.scored)
    for size in (size for size in (100, 200, 1000) if size <= len(scored)):
        for errors in ("uniform", "similar", "none"):
            for seed in range(1 if size == 1000 else 3 * sets if name.startswith("peps") else sets):
                random = np.random.default_rng(seed)
                train = np.sort(random.permutation(scored)[:size])
                y = _planted(task, train, errors, random)
                wrong = y != task.y
                for finder, order, listed in _lists(task, train, y):
                    counts = {"top": wrong[order[: size // 10]].sum(), "listed": len(listed)}
                    for measure, count in (counts | {"found": wrong[listed].sum()}).items():
                        yield f"n={size}", seed, f"{errors}: {finder}: {measure}", count / size
