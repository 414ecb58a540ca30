"""The class names as rows among a graph's features, so that a node's cosine to each says how well it fits."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from sklearn.linear_model import RidgeCV

from tagpipe.data.graph import TextGraph
from tagpipe.runtime.arrays import UNLABELLED, Matrix, dense

if TYPE_CHECKING:
    from tagpipe.pipeline.featurizer import Featurizer

SCORED_NODES = 3000  # that the sentence encoder reads
PENALTIES = np.logspace(-2, 1, 7)


def encoded_names(featurizer: "Featurizer", graph: TextGraph, texts: Sequence[str]) -> np.ndarray:
    """Encode the names as nodes without links."""
    columns = dict.fromkeys(graph.columns, texts)  # a prompt may quote any
    unlinked, unlabelled = np.zeros((2, 0), np.int64), np.full(len(texts), UNLABELLED)
    names = TextGraph("The class names", texts, unlinked, unlabelled, texts=texts, columns=columns)
    return dense(featurizer.transform(names))


def scored_nodes(graph: TextGraph) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(len(graph))[:SCORED_NODES])


def regressed_names(scorer: "Featurizer", sample: TextGraph, x: Matrix, texts: Sequence[str]) -> np.ndarray:
    """Return the directions among the sample's features `x` that best predict a sentence encoder's cosines.

    A plain language model's vector of a short name is not comparable with that of a text. With these in its place, new
    nodes are scored without the sentence encoder.
    """
    cosines = dense(scorer.transform(sample)) @ encoded_names(scorer, sample, texts).T
    return RidgeCV(PENALTIES).fit(dense(x), cosines).coef_.reshape(len(texts), -1)
