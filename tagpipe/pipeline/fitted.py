"""All that a pipeline has learned, and its one way of answering for a graph."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch

from tagpipe.config.method_name import MethodName
from tagpipe.config.model_spec import ModelSpec, model_label
from tagpipe.data.graph import TextGraph
from tagpipe.features.encoders.callable import Encoder
from tagpipe.features.encoders.tfidf import Tfidf
from tagpipe.features.scaling import Scaler
from tagpipe.graph.few_nodes import FewNodes
from tagpipe.graph.inputs import Inputs
from tagpipe.graph.method import Method
from tagpipe.graph.readouts import read_out_few
from tagpipe.heads.base import Embeddings, Head
from tagpipe.pipeline.encoded import inputs_device
from tagpipe.pipeline.extras import Companion, Extras
from tagpipe.pipeline.features import Model, featurise
from tagpipe.pipeline.fitting import forward
from tagpipe.pipeline.training_graph import Joined, TrainingGraph
from tagpipe.runtime.arrays import DenseRows, Matrix
from tagpipe.runtime.errors import TagpipeError
from tagpipe.runtime.scratch import LazyRows

MAX_FEW_NODES = 64  # new nodes that are embedded by themselves, and old ones for each of them
NODES_PER_FEW = 500


class Embedded(NamedTuple):
    """A graph on its way through the pipeline, short of the head."""

    nodes: Embeddings
    asked: np.ndarray | None = None  # the graph's own nodes, if the training graph's were put beside them
    encoded: int = 0  # texts that had to go through a language model

    def embeddings(self, readout: str) -> DenseRows:
        rows, asked = self.nodes.embeddings[readout], self.asked
        return rows if asked is None else LazyRows((len(asked), rows.shape[1]), lambda at: rows[asked[at]])


@dataclass(frozen=True, eq=False)
class FittedState:
    """Everything between a graph's texts and its labels, but the language model's own weights."""

    specs: list[ModelSpec]  # with nothing left to a default
    recipes: list[dict[str, Any]]
    tfidf: Tfidf | None
    scaler: Scaler
    name: MethodName
    settings: Any
    method: Method
    readout: str
    head: Head | None
    classes: list[str]
    graph: TrainingGraph | None  # a pipeline of format 1 kept none
    companion: Companion | None = None
    learned_mean: np.ndarray | None = None  # over the training graph, if the readout is centred by it

    def embed(self, graph: TextGraph, device: torch.device, encoder: Encoder | None) -> Embedded:
        features = featurise(graph, Model(self.specs, model_label(self.specs), encoder), device, self.tfidf)
        for block, recipe in zip(features.blocks, self.recipes, strict=True):
            if block.recipe.get("revision") != recipe.get("revision"):
                raise TagpipeError(
                    f"{recipe['model']} no longer gives the vectors that this run was trained on. Train again."
                )
        x = self.scaler(features.matrices)
        joined = self.graph.join(graph, x) if self.graph else Joined([x], graph.edges)
        encoded = sum(block.encoded for block in features.blocks if "kind" in block.recipe)
        if (rows := self._of_few(joined)) is not None:
            return Embedded(Embeddings({self.readout: rows}, x, graph.edges), None, encoded)
        words = None
        if self.graph and self.graph.words is not None and self.tfidf and graph.texts:
            words = self.graph.joined_words(self.tfidf.weights(graph.texts), joined.asked)
        nodes = self.forward(joined.x, joined.edges, words, device)
        return Embedded(replace(nodes, training_nodes=joined.training_nodes), joined.asked, encoded)

    @torch.no_grad()
    def _of_few(self, joined: Joined) -> DenseRows | None:
        """The readout of the asked-for nodes alone, where they are too few to move the graph's mean embedding."""
        most = min(MAX_FEW_NODES, joined.blocks[0].shape[0] // NODES_PER_FEW)
        if joined.asked is None or len(joined.asked) > most or (self.head and not self.head.reads_own_row):
            return None
        few = FewNodes.of(joined.asked, joined.blocks, joined.edges)
        mean = None if self.learned_mean is None else torch.from_numpy(self.learned_mean)
        return read_out_few(self.readout, self.method._embed_few(few), few, mean)

    def forward(self, x: Matrix, edges: np.ndarray, words: sp.csr_array | None, device: torch.device) -> Embeddings:
        inputs = Inputs.on(inputs_device(self.settings, device), x, np.hstack([edges, edges[::-1]]))
        nodes = forward(self.method, inputs, x, edges, self.head.readouts if self.head else [self.readout])
        return Extras(words, None, self.companion).added_to(nodes, inputs)
