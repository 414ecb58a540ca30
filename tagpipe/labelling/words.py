"""The words that are typical of a class or a group."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

WORDS = 8


def word_lifts(words: sp.csr_array, chosen: np.ndarray) -> np.ndarray:
    """[classes, words]: a word's mean TF-IDF weight inside a class, less its mean weight outside."""
    inside, sizes = (words.T @ chosen.astype(np.float32)).T, chosen.sum(axis=0)[:, None]
    return inside / np.maximum(sizes, 1) - (words.sum(axis=0) - inside) / np.maximum(len(chosen) - sizes, 1)


def top_words(lifts: np.ndarray, vocabulary: Sequence[str]) -> list[str]:
    return [vocabulary[word] for word in np.argsort(-lifts)[:WORDS] if lifts[word] > 0]
