"""Which answers are accepted: confident ones, of a sound class, for a text that is like the labelled texts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tagpipe.labelling.ensemble.feature_views import EnsembleEmbeddings, FeatureViews
from tagpipe.labelling.ensemble.tuned import NEAREST_LABELLED, UNFAMILIAR_REGION_SHARE, UNFAMILIAR_SHARE
from tagpipe.runtime import scratch
from tagpipe.runtime.arrays import Matrix, dense, unit_rows

MAX_REFERENCES = 2000
SAME_TEXT = 0.9999  # a cosine


@dataclass(frozen=True)
class Acceptance:
    min_confidence: float
    refused_classes: Sequence[int] = ()  # columns that the random sample shows to be under the precision

    def accepts(self, chosen: np.ndarray, confidences: np.ndarray) -> np.ndarray:
        return (confidences >= self.min_confidence) & ~chosen[:, list(self.refused_classes)].any(axis=1)


def familiarity(
    embeddings: EnsembleEmbeddings,
    feature_views: FeatureViews,
    unscaling: np.ndarray,
    labelled: np.ndarray,
    sample: np.ndarray,
) -> np.ndarray:
    """[N]: 1 for a text that is as near to the labelled texts as nearly all of the random `sample` is.

    The same is asked of its most similar nodes on average, since a text of another field may come near by chance,
    and its fellows do not. A text with no known word has 0.
    """
    random = np.random.default_rng(0)
    references = _text_rows(embeddings, unscaling, np.sort(random.permutation(labelled)[:MAX_REFERENCES]))
    nodes, count = np.arange(len(embeddings)), min(NEAREST_LABELLED, references.shape[0])
    nearness = np.zeros(len(nodes))
    for part in scratch.chunks(len(nodes), max(references.shape[0], embeddings.features.shape[1])):
        cosines = dense(_text_rows(embeddings, unscaling, nodes[part]) @ references.T)
        cosines[cosines > SAME_TEXT] = 0  # a text is not near itself, or its copies
        nearness[part] = np.partition(cosines, -count, axis=1)[:, -count:].mean(axis=1)
    found = np.minimum(
        _against_sample(nearness, sample, UNFAMILIAR_SHARE),
        _against_sample(feature_views.similar @ nearness[feature_views.pool], sample, UNFAMILIAR_REGION_SHARE),
    )
    return found if embeddings.words is None else found * (np.diff(embeddings.words.indptr) > 0)


def _against_sample(nearness: np.ndarray, sample: np.ndarray, share: float) -> np.ndarray:
    """Return 1 down to the sample's quantile `share`, and 0 as far below that as the sample's median is above."""
    least, usual = np.quantile(nearness[sample], [share, 0.5])
    return 1 - np.square(np.clip((least - nearness) / (usual - least + 1e-9), 0, 1))


def _text_rows(embeddings: EnsembleEmbeddings, unscaling: np.ndarray, nodes: np.ndarray) -> Matrix:
    """Return a sentence encoder's own rows if there is one. Centring would hide how far a text is from all others."""
    if embeddings.sentences is not None:
        return embeddings.sentences[nodes]
    if unscaling.size:
        return unit_rows(unscaling[0] + unscaling[1] * dense(embeddings.features[nodes]))
    return embeddings.features[nodes] if embeddings.words is None else embeddings.words[nodes]
