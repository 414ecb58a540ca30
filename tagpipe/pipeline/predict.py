"""Using a saved pipeline on a grown or a different graph."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from sklearn.preprocessing import normalize

from tagpipe.benchmark.results import RESULT_FILE, Result
from tagpipe.config.model_spec import model_label
from tagpipe.config.reading import Reading
from tagpipe.data.graph import TextGraph
from tagpipe.data.sources import load_graph
from tagpipe.features.encoders.callable import Encoder
from tagpipe.graph.inputs import Inputs
from tagpipe.graph.trainer import embed
from tagpipe.pipeline.features import Model, featurise
from tagpipe.pipeline.saved import Pipeline
from tagpipe.runtime.arrays import Embeddings
from tagpipe.runtime.devices import CPU
from tagpipe.runtime.errors import TagpipeError, log
from tagpipe.runtime.scratch import chunks
from tagpipe.runtime.spreadsheets import csv_text

_COLUMNS = ("id_column", "text_column", "neighbours_column", "source_column", "target_column")


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """One entry a node, in the node table's order. A run that had no labels gives only embeddings."""

    ids: Sequence[str]
    _rows: Embeddings
    labels: list[str] | None
    confidences: np.ndarray | None
    encoded: int = 0  # texts that had to go through a language model

    @classmethod
    def of(cls, pipeline: Pipeline, ids: Sequence[str], embeddings: Embeddings, encoded: int = 0) -> Self:
        if pipeline.probe is None:
            return cls(ids, embeddings, None, None, encoded)
        probabilities = pipeline.probe.probabilities(embeddings)
        labels = [pipeline.classes[code] for code in pipeline.probe.classes[probabilities.argmax(axis=1)]]
        return cls(ids, embeddings, labels, probabilities.max(axis=1), encoded)

    @cached_property
    def embeddings(self) -> np.ndarray:
        return np.asarray(self._rows)

    def similar(self, node: str, count: int = 10) -> list[tuple[str, float]]:
        """The ids of the nodes most similar to this one, with their cosines."""
        own, nodes = position_of(node, self.ids), np.arange(len(self.ids))
        query = normalize(self._rows[nodes[[own]]])[0]
        cosines = np.concatenate([normalize(self._rows[nodes[part]]) @ query for part in chunks(*self._rows.shape)])
        ranked = np.argsort(-cosines, kind="stable")
        return [(self.ids[other], float(cosines[other])) for other in ranked[ranked != own][:count]]

    def to_csv(self) -> str:
        return csv_text(self._table())

    def _table(self) -> Iterator[Sequence[Any]]:
        if self.labels is None or self.confidences is None:
            raise TagpipeError("That run had no labels, so it predicts none. Ask for embeddings, with --out FILE.npy.")
        yield "id", "label", "confidence"
        yield from zip(self.ids, self.labels, (f"{value:.4f}" for value in self.confidences), strict=True)


def position_of(node: str, ids: Sequence[str]) -> int:
    if node not in ids:
        raise TagpipeError(f"There is no node {node!r}. Ids are strings, such as {ids[0]!r}.")
    return ids.index(node)


def read_for(run: Path, source: Any, asked: Mapping[str, Any]) -> TextGraph:
    """Read a graph by the run's own column names, where it has them and no others are asked for."""
    plan = Result.load(run).plan if (run / RESULT_FILE).is_file() else {}
    trained, reading = {key: plan[key] for key in _COLUMNS if plan.get(key)}, Reading.parse(asked, "option")
    if reading.text_column and list(reading.text_column) != trained.get("text_column", list(reading.text_column)):
        log.warning(
            "The run was trained on the text of %s. Other text will be labelled worse.", ", ".join(plan["text_column"])
        )
    try:
        return load_graph(source, Reading.parse({**trained, **asked}, "option"))
    except TagpipeError as error:
        if "is not the id of a node" in str(error):
            raise TagpipeError(
                f"{error} A run keeps no graph: if new nodes link to the old ones, give the old and the new "
                "rows together."
            ) from error
        if not trained.keys() - asked.keys():
            raise
        log.warning("The run's own columns do not fit this graph, so it is read by the usual names. %s", error)
    return load_graph(source, reading)


def predict(
    run: Path, graph: TextGraph, device: torch.device, encoder: Encoder | None = None, trust_remote_code: bool = False
) -> Prediction:
    pipeline = Pipeline.load(run)
    if (pipeline.recipes[0].get("kind") == "object") != (encoder is not None):
        raise TagpipeError(
            "A run that was trained with a Python encoder needs it again, as `encoder`; no other takes one."
        )
    if any(spec.trust_remote_code for spec in pipeline.specs) and not trust_remote_code:  # a file cannot consent
        raise TagpipeError(f"{run} was trained with a model's own code. If you trust it, add --trust-remote-code.")
    specs = pipeline.specs
    features = featurise(graph, Model(specs, model_label(specs), encoder), device, pipeline.tfidf)
    for block, recipe in zip(features.blocks, pipeline.recipes, strict=True):
        if block.recipe.get("revision") != recipe.get("revision"):
            raise TagpipeError(
                f"{recipe['model']} no longer gives the vectors that this run was trained on. Train again."
            )
    inputs = Inputs.on(
        CPU if pipeline.settings.batch_size else device, pipeline.scaler(features.matrices), graph.edge_index
    )
    embeddings = embed(pipeline.network(), inputs, [pipeline.readout])[pipeline.readout]
    encoded = sum(block.encoded for block in features.blocks if "kind" in block.recipe)
    return Prediction.of(pipeline, graph.ids, embeddings, encoded)
