"""What a head may ask for besides the method's embeddings: the full TF-IDF rows, class names and a second method."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from tagpipe.config.method_name import MethodName
from tagpipe.config.model_spec import GIVEN, TFIDF
from tagpipe.data.classes import class_texts
from tagpipe.data.graph import TextGraph
from tagpipe.graph.inputs import Inputs
from tagpipe.graph.method import Method
from tagpipe.graph.trainer import embed, pretrain
from tagpipe.heads.base import Embeddings, Head
from tagpipe.pipeline.encoded import EncodedGraph
from tagpipe.pipeline.features import featurise
from tagpipe.runtime.arrays import UNLABELLED, dense
from tagpipe.runtime.errors import TagpipeError

EXCERPT_LENGTH = 200  # characters


class Companion(NamedTuple):
    """A second method, trained on the same features."""

    name: MethodName
    method: Method


@dataclass(frozen=True, eq=False)
class Extras:
    words: sp.csr_array | None = None
    class_names: np.ndarray | None = None
    companion: Companion | None = None

    def added_to(self, nodes: Embeddings, inputs: Inputs) -> Embeddings:
        companion = embed(self.companion.method, inputs)("learned") if self.companion else None
        return replace(nodes, words=self.words, class_names=self.class_names, companion=companion)


def extras_for(encoded: EncodedGraph, settings: Any, seed: int) -> Extras:
    """What the run's head asks for. A benchmark's methods share it."""
    (head,) = settings.components_of(Head)
    wanted = head.extra_inputs(settings)
    if encoded.visible and head.learns_from_unlabelled:
        raise TagpipeError(f"head={head.name} learns from every node, so it cannot go with --hide-other-domains.")
    key, graph, tfidf = (wanted, settings.scaling, seed), encoded.graph, encoded.features.tfidf
    if key not in encoded.extras:
        encoded.extras[key] = Extras(
            tfidf.weights(graph.texts) if wanted.words and tfidf and graph.texts else None,
            _encoded_names(encoded, settings) if wanted.class_names else None,
            _trained(encoded, wanted.companion, settings, seed) if wanted.companion and graph.edges.size else None,
        )
    return encoded.extras[key]


def excerpt(text: str) -> str:
    return " ".join(text[:EXCERPT_LENGTH].split()) + "…" * (len(text) > EXCERPT_LENGTH)


def _encoded_names(encoded: EncodedGraph, settings: Any) -> np.ndarray | None:
    """The names as nodes without links, through the run's own encoders and scaling."""
    graph, features = encoded.graph, encoded.features
    models = {recipe["model"] for recipe in features.recipes}
    if GIVEN in models:
        return None
    texts = class_texts(graph)
    if models == {TFIDF} and features.tfidf:
        known = np.diff(features.tfidf.weights(texts).indptr) > 0
        texts = [text if has_words else "" for text, has_words in zip(texts, known, strict=True)]
    rows, named = (
        np.zeros((len(texts), features.columns), np.float32),
        [code for code, text in enumerate(texts) if text],
    )
    if count := len(named):
        names = TextGraph(
            "The class names",
            [graph.classes[code] for code in named],
            np.zeros((2, 0), np.int64),
            np.full(count, UNLABELLED),
            texts=[texts[code] for code in named],
            columns={column: [texts[code] for code in named] for column in graph.columns},  # a prompt may quote any
        )
        scaler, _ = encoded.scaled(settings.scaling)
        rows[named] = dense(scaler(featurise(names, features.model, encoded.device, features.tfidf).matrices))
    return rows


def _trained(encoded: EncodedGraph, name: str, settings: Any, seed: int) -> Companion:
    method = MethodName.parse(name)
    own = encoded.settings_for(method, "default", [{"scaling": settings.scaling}])
    *_, last = pretrain(encoded.inputs(own), own, seed, device=encoded.device)
    return Companion(method, last.method)
