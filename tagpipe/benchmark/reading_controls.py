"""The control for a language model that cuts texts: TF-IDF that reads only what the model read."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

import numpy as np

from tagpipe.benchmark.tasks import Task
from tagpipe.config.model_spec import TFIDF, ModelSpec
from tagpipe.data.graph import TextGraph
from tagpipe.features.cut_texts import CutTexts, cut_texts
from tagpipe.pipeline.featurizer import Featurizer
from tagpipe.runtime.devices import choose_device
from tagpipe.runtime.errors import FAILURES, cause_of, log
from tagpipe.runtime.files import digest


@dataclass(frozen=True, eq=False)
class ReadingControl:
    """Plain TF-IDF, whose tasks have the cut texts, so that no stage can read the rest."""

    featurizer: Featurizer
    model: Featurizer
    truncated_share: float
    others: list[str] = field(default_factory=list)  # the further models that read the same
    # The tasks of one graph must share its cut copy, since a featurizer knows the graph that it keeps by identity.
    _graphs: WeakKeyDictionary[TextGraph, TextGraph] = field(default_factory=WeakKeyDictionary)

    def cut(self, task: Task) -> Task:
        return replace(task, graph=self._cut(task.graph), visible=task.visible and self._cut(task.visible))

    def _cut(self, graph: TextGraph) -> TextGraph:
        if graph not in self._graphs:
            self._graphs[graph] = replace(graph, texts=_read_by(self.model, graph).texts)
        return self._graphs[graph]


def needing_controls(models: Sequence[Featurizer]) -> list[Featurizer]:
    """Return the language models that `tfidf` is compared with, without those that it is joined to."""
    if not any(model.label == TFIDF for model in models):
        return []
    apart = [model for model in models if all(spec.name != TFIDF for spec in model.specs)]
    return [model for model in apart if any(spec.is_language_model for spec in model.specs)]


def find_controls(models: Sequence[Featurizer], graph: TextGraph) -> tuple[list[ReadingControl], dict[str, str]]:
    """Return a control for each distinct way in which the models cut, and a warning for each model left without."""
    controls: dict[str, ReadingControl] = {}
    warnings = {}
    for model in needing_controls(models):
        try:
            texts, is_cut = _read_by(model, graph)
        except FAILURES as error:
            warnings[model.label] = (
                f"{model.label} has no TF-IDF control on cut texts, since it is not known where it cuts them. "
                f"{cause_of(error)}"
            )
            log.warning("%s", warnings[model.label])
            continue
        if (key := digest(texts)) in controls:
            controls[key].others.append(model.label)
        elif is_cut.any():
            tfidf = Featurizer([ModelSpec(name=TFIDF)], f"{TFIDF} cut as {model.label}", created=model.created)
            controls[key] = ReadingControl(tfidf, model, float(is_cut.mean()))
    return list(controls.values()), warnings


def _read_by(model: Featurizer, graph: TextGraph) -> CutTexts:
    """Of joined language models, the one that read the most of a node counts."""
    device = choose_device(model.device)
    parts = [cut_texts(graph, spec, device, model.encoder) for spec in model.specs if spec.is_language_model]
    texts = [max(own, key=len) for own in zip(*(part.texts for part in parts), strict=True)]
    return CutTexts(texts, np.logical_and.reduce([part.is_cut for part in parts]))
