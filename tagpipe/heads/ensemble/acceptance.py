"""Which answers are accepted: confident ones, of a sound class, for a text that is like the labelled texts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tagpipe.runtime import scratch
from tagpipe.runtime.arrays import Matrix, dense

NEAREST = 10
MAX_REFERENCES = 2000
UNFAMILIAR_SHARE = 0.05  # of the random sample
SAME_TEXT = 0.9999  # a cosine


@dataclass(frozen=True)
class Acceptance:
    min_confidence: float
    refused_classes: Sequence[int] = ()  # columns that the random sample shows to be under the precision

    def accepts(self, chosen: np.ndarray, confidences: np.ndarray) -> np.ndarray:
        return (confidences >= self.min_confidence) & ~chosen[:, list(self.refused_classes)].any(axis=1)


def is_familiar(rows: Matrix, labelled: np.ndarray, sample: np.ndarray, at: np.ndarray) -> np.ndarray:
    """Whether each of the nodes `at` is as near to the labelled nodes as nearly all of the random `sample` is."""
    random = np.random.default_rng(0)
    references = rows[np.sort(random.permutation(labelled)[:MAX_REFERENCES])]
    usual = _nearness(rows, random.permutation(sample)[:MAX_REFERENCES], references)
    return _nearness(rows, at, references) >= np.quantile(usual, UNFAMILIAR_SHARE)


def _nearness(rows: Matrix, at: np.ndarray, references: Matrix) -> np.ndarray:
    """Return the mean cosine to the nearest references. A text is not near itself, or its copies."""
    found, count = np.zeros(len(at)), min(NEAREST, references.shape[0])
    for part in scratch.chunks(len(at), references.shape[0]):
        cosines = dense(rows[at[part]] @ references.T)
        cosines[cosines > SAME_TEXT] = 0
        found[part] = np.partition(cosines, -count, axis=1)[:, -count:].mean(axis=1)
    return found
