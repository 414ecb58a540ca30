"""Supervised references on the ensemble's features and labels. They also get validation labels, to be tuned on."""

import warnings
from itertools import product

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import normalize
from torch.nn import functional
from torch_geometric.nn.models import CorrectAndSmooth
from torch_geometric.utils import to_torch_csr_tensor

GCN_GRID = list(product((0.2, 0.6), (5e-5, 1e-3)))  # dropout, weight decay
SMOOTHING_GRID = list(product((0.5, 0.9), (0.4, 0.6, 0.8)))  # the correction's α, and the smoothing's


def gcn(task, train, val, dropout, weight_decay):
    """Two layers of width 64, for 100 epochs. The predictions are those of the best epoch on validation."""
    torch.manual_seed(0)
    adjacency, x, y = task.inputs.adjacency.whole, task.inputs.hops[0], torch.from_numpy(task.y)
    first, second = torch.nn.Linear(x.shape[1], 64), torch.nn.Linear(64, len(task.graph.classes))
    optimiser = torch.optim.Adam([*first.parameters(), *second.parameters()], 0.02, weight_decay=weight_decay)
    kept = []
    for epoch in range(1, 101):
        hidden = first(x).relu()
        if epoch % 5 == 0:
            kept.append((adjacency @ second(hidden)).argmax(1).numpy())
        optimiser.zero_grad()
        functional.cross_entropy((adjacency @ second(functional.dropout(hidden, dropout)))[train], y[train]).backward()
        optimiser.step()
    return max(reversed(kept), key=lambda predicted: (predicted == task.y)[val].mean())


def correct_and_smooth(task, soft, train, correction, smoothing):
    """PyG's, on the probabilities of the probe on the raw features."""
    edges = to_torch_csr_tensor(torch.from_numpy(task.graph.edge_index), size=len(task.y))
    model, mask, y = CorrectAndSmooth(30, correction, 30, smoothing), torch.from_numpy(train), torch.from_numpy(task.y)
    corrected = model.correct(torch.from_numpy(soft), y[mask], mask, edges)
    return model.smooth(corrected, y[mask], mask, edges).argmax(1).numpy()


def micro_f1(truth, predicted):
    return float(2 * (truth & predicted).sum() / (truth.sum() + predicted.sum()))


def one_against_rest(task, truth, train, val):
    """On `ppr`'s features, with C and one threshold chosen on validation, and at least one label a node."""
    x, found = normalize(task.inputs.smoothed.numpy()), []
    for c in (10, 100):
        probabilities = np.zeros(truth.shape)
        for code in np.flatnonzero(truth[train].any(0)):
            probabilities[:, code] = LogisticRegression(C=c).fit(x[train], truth[train, code]).predict_proba(x)[:, 1]
        best = probabilities == probabilities.max(1, keepdims=True)
        found += [(probabilities >= threshold) | best for threshold in (0.2, 0.3, 0.4, 0.5)]
    return max(found, key=lambda predicted: micro_f1(truth[val], predicted[val]))


def cross_validated(x, y):
    """Logistic regression's probabilities in five folds. Its C of 10 served cleanlab better than 1 or 100."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a class may have fewer labels than there are folds
        return cross_val_predict(LogisticRegression(C=10), x, y, method="predict_proba")


def cleanlab_issues(y, probabilities):
    """With cleanlab's defaults: the positions of all labels with the worst first, and of those that it lists."""
    from cleanlab.filter import find_label_issues
    from cleanlab.rank import get_label_quality_scores

    probabilities = normalize(probabilities, "l1")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # as above
        listed = find_label_issues(y, probabilities, n_jobs=1)
    return np.argsort(get_label_quality_scores(y, probabilities)), np.flatnonzero(listed)
