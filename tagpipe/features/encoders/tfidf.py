"""TF-IDF, reduced by a truncated SVD. It is fitted on the corpus, so a saved pipeline keeps the fitted state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from tagpipe.config.model_spec import TFIDF
from tagpipe.features.encoders.terms import Tokenisation, any_script_terms, choose_tokenisation
from tagpipe.runtime import scratch
from tagpipe.runtime.errors import TagpipeError

WIDTH = 256
MAX_WORDS = 50_000
MAX_FITTED_TEXTS = 100_000  # a larger corpus is sampled
SMALL_CORPUS = 200  # below this many texts, words that occur once are kept


@dataclass(frozen=True, eq=False)
class Tfidf:
    words: list[str]
    idf: np.ndarray  # [words]
    components: np.ndarray  # [words, width]
    tokenisation: Tokenisation = "words"

    @classmethod
    def fit(cls, texts: Sequence[str]) -> Self:
        # scikit-learn takes a second to import, and a cached fit needs none of it.
        from sklearn.feature_extraction.text import TfidfVectorizer
        from sklearn.utils.extmath import randomized_svd

        if len(texts) > MAX_FITTED_TEXTS:
            texts = [texts[index] for index in np.random.default_rng(0).permutation(len(texts))[:MAX_FITTED_TEXTS]]
        tokenisation = choose_tokenisation(texts)
        vectorizer = TfidfVectorizer(
            sublinear_tf=True,
            stop_words="english",
            min_df=2 if len(texts) >= SMALL_CORPUS else 1,
            max_features=MAX_WORDS,
            **_vectorizer_options(tokenisation),
        )
        try:
            weights = vectorizer.fit_transform(texts)
        except ValueError as error:
            raise TagpipeError(
                "tfidf found no usable words in the texts. Check that the text column is the right one, or use a "
                "language model alone, such as minilm."
            ) from error
        components = randomized_svd(weights, min(WIDTH, *weights.shape), n_iter=5, random_state=0)[2]
        words, idf = vectorizer.get_feature_names_out().tolist(), vectorizer.idf_.astype(np.float32)
        return cls(words, idf, np.ascontiguousarray(components.T, np.float32), tokenisation)

    @property
    def recipe(self) -> dict[str, Any]:
        """Stored runs are keyed on this, so it names the tokenisation only where that is not the original one."""
        return {"model": TFIDF} | ({} if self.tokenisation == "words" else {"tokenisation": self.tokenisation})

    @cached_property
    def _counter(self) -> Any:
        from sklearn.feature_extraction.text import CountVectorizer

        return CountVectorizer(vocabulary=self.words, **_vectorizer_options(self.tokenisation))

    def weights(self, texts: Sequence[str]) -> sp.csr_array:
        """The full TF-IDF rows, [texts, words] in float32. Each has unit length, or is zero if no word is known."""
        from sklearn.preprocessing import normalize

        if len(texts) > MAX_FITTED_TEXTS:  # counting holds every word of its texts in Python lists
            starts = range(0, len(texts), MAX_FITTED_TEXTS)
            return sp.vstack([self.weights(texts[start : start + MAX_FITTED_TEXTS]) for start in starts], format="csr")
        counts = sp.csr_array(self._counter.transform(texts))
        counts.data = (1 + np.log(counts.data)) * self.idf[counts.indices]
        return sp.csr_array(normalize(counts))

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        """The rows of `weights`, reduced to [texts, width]."""
        x = scratch.matrix(len(texts), self.components.shape[1])
        for rows in scratch.chunks(*x.shape):
            x[rows] = self.weights(texts[rows]) @ self.components
        return x

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """A description that JSON can hold, and the arrays."""
        description = {"words": self.words, "tokenisation": self.tokenisation}
        return description, {"idf": self.idf, "components": self.components}

    @classmethod
    def from_state(cls, description: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Self:
        """The inverse of `state`. A pipeline of format 1 names no tokenisation, and was fitted with `words`."""
        return cls(description["words"], arrays["idf"], arrays["components"], description.get("tokenisation", "words"))


def _vectorizer_options(tokenisation: Tokenisation) -> dict[str, Any]:
    own = {"tokenizer": any_script_terms, "token_pattern": None} if tokenisation == "any-script" else {}
    return {"dtype": np.float32, **own}
