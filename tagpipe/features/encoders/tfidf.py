"""TF-IDF, reduced by a truncated SVD. It is fitted on the corpus, so it is saved with a run and never cached."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from tagpipe.runtime import scratch
from tagpipe.runtime.errors import TagpipeError

WIDTH = 256
MAX_WORDS = 50_000
MOST_FITTED = 100_000  # texts; of more, a random sample
SMALL_CORPUS = 200  # below this many texts, words that occur once are kept


@dataclass(frozen=True, eq=False)
class Tfidf:
    words: list[str]
    idf: np.ndarray  # [words]
    components: np.ndarray  # [words, width]

    @classmethod
    def fit(cls, texts: Sequence[str]) -> Self:
        vectorizer = TfidfVectorizer(
            sublinear_tf=True,
            stop_words="english",
            min_df=2 if len(texts) >= SMALL_CORPUS else 1,
            max_features=MAX_WORDS,
            dtype=np.float32,
        )
        if len(texts) > MOST_FITTED:
            texts = [texts[index] for index in np.random.default_rng(0).permutation(len(texts))[:MOST_FITTED]]
        try:
            weights = vectorizer.fit_transform(texts)
        except ValueError as error:
            raise TagpipeError(
                "tfidf found no usable words in the texts. Check --text-column, or use another --model."
            ) from error
        components = randomized_svd(weights, min(WIDTH, *weights.shape), n_iter=5, random_state=0)[2]
        words = vectorizer.get_feature_names_out().tolist()
        return cls(words, vectorizer.idf_.astype(np.float32), np.ascontiguousarray(components.T, np.float32))

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        counter = CountVectorizer(vocabulary=self.words, dtype=np.float32)
        x = scratch.matrix(len(texts), self.components.shape[1])
        for rows in scratch.chunks(*x.shape):
            counts = sp.csr_array(counter.transform(texts[rows]))
            counts.data = (1 + np.log(counts.data)) * self.idf[counts.indices]
            x[rows] = normalize(counts) @ self.components
        return x
