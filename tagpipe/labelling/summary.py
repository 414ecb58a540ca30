"""A labelling run's summary, and the samples that its report shows."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp

from tagpipe.heads.ensemble import Ensemble
from tagpipe.heads.ensemble.evidence import PRIORS
from tagpipe.labelling import assessment
from tagpipe.labelling.circle_map import class_map
from tagpipe.labelling.schema import ClassSummary, Excerpt, LabelSamples, LabelSummary, MapAnchor, MapPoint
from tagpipe.labelling.suspects import Suspects
from tagpipe.pipeline.estimator import Pipeline
from tagpipe.pipeline.prediction import Prediction, joined_labels
from tagpipe.runtime.text import excerpt

MAX_ROWS = 20
MAX_POINTS = 2000
WORDS = 8
LITTLE_TRUST = 0.25


def summary_of(pipeline: Pipeline, head: Ensemble, prediction: Prediction, **facts: Any) -> LabelSummary:
    graph, tfidf, words = pipeline.graph_, pipeline.featurizer_.tfidf, pipeline.words_
    truth, weights = head.truth, head.sampled.astype(float)
    # With several labels a node, a node speaks for every class.
    estimable = assessment.can_estimate(weights, 1 if head.multi_label else int(truth.any(axis=0).sum()))
    weights = weights * estimable
    predicted, confidences = head.answers(head.held_out)
    correct, shares = (predicted == truth).all(axis=1), defaultdict[str, float](float)
    for view, weight in head.choices.weights.items():
        shares[PRIORS[view][0]] += weight / sum(head.choices.weights.values())
    lifts = None if words is None else word_lifts(words, prediction.chosen)
    per_class = [
        ClassSummary(
            label=label,
            description=graph.class_table.get(label, ""),
            given=int(truth[:, code].sum()),
            predicted=int(prediction.chosen[~prediction.given, code].sum()),
            recall=assessment.share_among(predicted[:, code], truth[:, code], weights),
            precision=assessment.share_among(truth[:, code], predicted[:, code], weights),
            words=_top_words(lifts[code], tfidf.words) if lifts is not None and tfidf else [],
        )
        for code, label in enumerate(prediction.classes)
    ]
    return LabelSummary(
        data=graph.name,
        model=pipeline.featurizer_.label,
        nodes=len(graph),
        edges=graph.edges.shape[1],
        classes=len(prediction.classes),
        multi_label=head.multi_label,
        labelled=len(truth),
        assessed=int(np.count_nonzero(weights)),
        sample="random",
        accuracy=assessment.wilson(correct, weights) if estimable else None,
        micro_f1=assessment.micro_f1(truth, predicted, weights) if estimable and head.multi_label else None,
        calibrated=head.calibrated,
        accepted=int(prediction.accepted[~prediction.given].sum()),
        class_names=_role_of_names(head) if pipeline.embeddings_.class_names is not None else "absent",
        names_scored_by=pipeline.sentences_.recipe["model"] if pipeline.sentences_ else None,
        links="absent" if not graph.edges.size else "used" if head.link_trust >= LITTLE_TRUST else "unhelpful",
        weights=dict(sorted(shares.items(), key=lambda pair: -pair[1])),
        self_training=head.choices.self_training,
        per_class=per_class,
        confusions=assessment.confusions(truth[weights > 0], predicted[weights > 0], prediction.classes),
        reliability=assessment.reliability(confidences, correct, weights) if head.calibrated and estimable else [],
        **facts,
    )


def _role_of_names(head: Ensemble) -> Literal["used", "contradicted", "meaningless"]:
    return "used" if head.uses_class_names else "contradicted" if head.names.any() else "meaningless"


def word_lifts(words: sp.csr_array, chosen: np.ndarray) -> np.ndarray:
    """[classes, words]: a word's mean TF-IDF weight inside a class, less its mean weight outside."""
    inside, sizes = (words.T @ chosen.astype(np.float32)).T, chosen.sum(axis=0)[:, None]
    return inside / np.maximum(sizes, 1) - (words.sum(axis=0) - inside) / np.maximum(len(chosen) - sizes, 1)


def _top_words(lifts: np.ndarray, vocabulary: Sequence[str]) -> list[str]:
    return [vocabulary[word] for word in np.argsort(-lifts)[:WORDS] if lifts[word] > 0]


def samples_of(
    pipeline: Pipeline, head: Ensemble, prediction: Prediction, to_label: np.ndarray, suspects: Suspects
) -> LabelSamples:
    graph, labels, confidences = pipeline.graph_, prediction.labels, prediction.confidences
    assert labels is not None and confidences is not None

    def fields(node: int, **changes: Any) -> dict[str, Any]:
        label, text = labels[node], excerpt(graph.texts[node]) if graph.texts else ""
        shown = {"given": label if prediction.given[node] else "", "predicted": label, "score": confidences[node]}
        return {"id": graph.ids[node], "text": text} | shown | changes

    drawn = np.random.default_rng(0).permutation(len(graph))[:MAX_POINTS]
    drawn = drawn[np.argsort(prediction.given[drawn], kind="stable")]  # given labels are painted last
    embeddings = head.evidence(pipeline.embeddings_).compact[drawn]
    shown, anchors, places = class_map(prediction.probabilities[drawn], embeddings)
    colours = prediction.probabilities[drawn][:, shown].argmax(axis=1)
    suggested = joined_labels(suspects.suggested, prediction.classes)
    worst = list(zip(suspects.nodes, suggested, suspects.scores, strict=True))[:MAX_ROWS]
    return LabelSamples(
        suspects=[Excerpt(**fields(node, predicted=label, score=score)) for node, label, score in worst],
        to_label=[Excerpt(**fields(node)) for node in to_label[: MAX_ROWS // 2]],
        anchors=[
            MapAnchor(label=prediction.classes[code], x=x, y=y) for code, (x, y) in zip(shown, anchors, strict=True)
        ],
        points=[
            MapPoint(**fields(node), x=x, y=y, colour=colour)
            for node, (x, y), colour in zip(drawn, places, colours, strict=True)
            if prediction.chosen[node, shown].any()
        ],
    )
