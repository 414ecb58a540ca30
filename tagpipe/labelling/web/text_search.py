"""Finds nodes by their words, class, group, confidence and source."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import numpy as np
from pydantic import NonNegativeInt

from tagpipe.config.records import Record
from tagpipe.data.graph import TextGraph
from tagpipe.labelling.answers import Answers, Source
from tagpipe.labelling.groups import Groups
from tagpipe.labelling.job import Fit

# Accents, and the vowel marks of Hebrew and Arabic. Other scripts' marks tell words apart. picker.js has the same.
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u065f]")


def fold(text: str) -> str:
    """Return a text without letter case and accents.

    >>> fold("Crème BRÛLÉE")
    'creme brulee'
    """
    return text.lower() if text.isascii() else _ACCENTS.sub("", unicodedata.normalize("NFKD", text)).casefold()


class Query(Record):
    words: str = ""
    label: str = ""
    group: str = ""
    source: Source | Literal["", "given", "skipped", "predicted", "accepted", "unaccepted"] = ""
    min_confidence: float = 0
    max_confidence: float = 1
    order: Literal["data", "unsure", "sure"] = "data"
    start: NonNegativeInt = 0


class Search:
    def __init__(self, graph: TextGraph) -> None:
        self.graph = graph

    @cached_property
    def folded(self) -> list[str]:
        """Each node's id and text, folded."""
        texts: Sequence[str] = self.graph.texts or [""] * len(self.graph)
        return [fold(f"{node}\n{text}") for node, text in zip(self.graph.ids, texts, strict=True)]

    def find(self, query: Query, answers: Answers, fit: Fit | None, groups: Groups | None = None) -> np.ndarray:
        """Return the nodes that match, in order. A given label has confidence 1."""
        size = len(self.graph)
        confidences = fit.assessment.answers[1].copy() if fit else np.zeros(size)
        accepted = fit.prediction.accepted & ~fit.prediction.given if fit else np.zeros(size, bool)
        has_label, given, from_source = np.zeros((3, size), bool)
        if fit and query.label in fit.prediction.classes:
            has_label[:] = fit.assessment.answers[0][:, fit.prediction.classes.index(query.label)]
        for name, (*_, answer) in answers.standing.items():
            if (node := self.graph.positions.get(name)) is not None:
                from_source[node] = query.source == (answer.source if answer.labels else "skipped")
                if answer.labels:
                    given[node] = True
                    has_label[node] = query.label in answer.labels
                    confidences[node] = 1
        kinds = {"given": given, "predicted": ~given, "accepted": accepted & ~given, "unaccepted": ~accepted & ~given}
        kept = (confidences >= query.min_confidence) & (confidences <= query.max_confidence)
        if query.source:
            kept &= kinds.get(query.source, from_source)
        if query.label:
            kept &= has_label
        if query.group and groups:
            kept &= np.array([each.name == query.group for each in groups.summaries])[groups.members]
        matches, folded = np.flatnonzero(kept).tolist(), self.folded
        for word in fold(query.words).split():
            matches = [node for node in matches if word in folded[node]]
        nodes = np.array(matches, int)
        if query.order == "data":
            return nodes
        return nodes[np.argsort(confidences[nodes] if query.order == "unsure" else -confidences[nodes], kind="stable")]
