"""Scoring a model's layers and poolings on a small sample of a graph, by its labels or else by its edges."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import torch
from sklearn.metrics.pairwise import cosine_similarity

from tagpipe.config.model_spec import ModelSpec
from tagpipe.data.graph import TextGraph
from tagpipe.features.batches import SAMPLE_TEXTS
from tagpipe.features.blocks import Block, encode_nodes
from tagpipe.features.encoders.callable import Encoder
from tagpipe.features.jobs import check_encodable
from tagpipe.features.recipe import UnusableRecipes
from tagpipe.features.scaling import scaled_alone
from tagpipe.heads.selection import MIN_HELD_OUT, leave_one_out_errors
from tagpipe.runtime.arrays import Matrix
from tagpipe.runtime.errors import TagpipeError, log

RIDGE = 1.0  # a weaker penalty flatters wide rows, and ranked the leaderboard's validation scores worse
ENOUGH_LABELS = 50  # with fewer, the edges are the better evidence if there are more of them


@dataclass(frozen=True, eq=False)
class Sample:
    """Nodes whose texts all differ, so that no duplicate gives its twin away."""

    evidence: Literal["labels", "edges"]
    nodes: np.ndarray  # under `edges`, nodes 2i and 2i + 1 are the ends of one edge
    truth: np.ndarray  # the nodes' labels, or the boolean matrix of the edges among them

    @classmethod
    def draw(cls, graph: TextGraph, labelled: np.ndarray, size: int = SAMPLE_TEXTS) -> Self:
        """Draw the same sample at every call. It reads the labels of the nodes `labelled` alone."""
        order = np.random.default_rng(0).permutation(len(graph))
        nodes = distinct_nodes(graph, order[np.isin(order, labelled), None], size)
        counts = np.bincount(graph.y[nodes])
        usable = counts[counts > 1].sum() if np.count_nonzero(counts) > 1 else 0
        if usable < min(ENOUGH_LABELS, size // 2):
            ends = distinct_nodes(graph, np.random.default_rng(0).permutation(graph.edges.T), size // 2)
            if len(ends) // 2 >= max(usable + 1, MIN_HELD_OUT):
                places = np.full(len(graph), -1)
                places[ends] = np.arange(len(ends))
                inside = places[graph.edges]
                linked = np.eye(len(ends), dtype=bool)
                linked[*inside[:, (inside >= 0).all(axis=0)]] = True
                return cls("edges", ends, linked | linked.T)
        if usable < MIN_HELD_OUT:
            raise TagpipeError(
                f"{graph.name} has too little to choose a model or a layer by. That takes {MIN_HELD_OUT} distinct "
                f"texts with labels that may be read, in two classes, or {MIN_HELD_OUT} edges that share no end. "
                "Label more nodes, or give --layer a number."
            )
        return cls("labels", nodes, graph.y[nodes])

    def scores(self, rows: Matrix) -> np.ndarray:
        """Return a score for each text or edge, from the nodes' scaled rows.

        With labels, their mean is the share of the labels' variance that ridge regression explains, leaving each out.
        With edges, it is the chance that an edge's end is closer to its other end than to a node that is no neighbour.
        """
        if self.evidence == "labels":
            variance = 1 - np.square(np.bincount(self.truth) / len(self.truth)).sum()
            return 1 - leave_one_out_errors(rows, self.truth, RIDGE) / variance
        cosines, ends = cosine_similarity(rows).round(6), np.arange(len(self.nodes))
        signs = np.sign(cosines[ends, ends ^ 1][:, None] - cosines) * ~self.truth
        return (0.5 + signs.sum(axis=1) / (2 * np.maximum((~self.truth).sum(axis=1), 1))).reshape(-1, 2).mean(axis=1)


def distinct_nodes(graph: TextGraph, groups: np.ndarray, count: int) -> np.ndarray:
    """Return the nodes of the first `count` rows of `groups` in which no text is empty or has come before."""
    seen: set[str] = {""}
    kept: list[np.ndarray] = []
    for group in groups:
        texts = {(graph.texts or graph.ids)[node].strip() for node in group}
        if len(texts - seen) == len(group):
            seen |= texts
            kept.append(group)
            if len(kept) == count:
                break
    return np.array(kept, int).ravel()


def variants_of(graph: TextGraph, spec: ModelSpec, device: torch.device, encoder: Encoder | None) -> list[ModelSpec]:
    """Return a spec for each layer and pooling that `spec` leaves open. The first takes the model's defaults."""
    spec = spec.at_full_depth()
    job = check_encodable(graph, spec, device, encoder)
    if job.card is None or job.card.layers == 0:
        return [spec]
    layers = [None, *range(job.card.layers)] if spec.layer is None else [spec.layer]
    usual = spec.pooling or job.card.pooling or job.entries[0].recipe.pooling
    others = {"mean", "last" if job.card.causal else "cls"} - {usual}
    return [
        spec.updated(layer=layer, pooling=pooling)
        for layer in layers
        for pooling in [spec.pooling, *(() if spec.pooling else sorted(others))]
        if len(layers) == 1 or (layer, pooling or usual) != (0, "cls")  # which is the same for every text
    ]


def encode_sample(
    graph: TextGraph, nodes: np.ndarray, variants: Sequence[ModelSpec], device: torch.device, encoder: Encoder | None
) -> dict[ModelSpec, Block]:
    """Encode the sample under all variants in one pass, leaving out those that the model cannot give."""
    try:
        return dict(zip(variants, encode_nodes(graph, variants, device, nodes.tolist(), encoder), strict=True))
    except UnusableRecipes as error:
        if not (others := [spec for index, spec in enumerate(variants) if index not in error.positions]):
            raise
        log.warning("%d of %d settings are left out. %s", len(error.positions), len(variants), error)
    return encode_sample(graph, nodes, others, device, encoder)


def choose_layer(
    graph: TextGraph, spec: ModelSpec, labelled: np.ndarray, device: torch.device, encoder: Encoder | None
) -> int:
    """Return the layer that scores best under the spec's pooling. That is what `--layer auto` stands for."""
    variants = [each for each in variants_of(graph, spec, device, encoder) if each.pooling == spec.pooling]
    if len(variants) == 1:
        raise TagpipeError(f"{spec.name} has no layers to choose from. Leave out --layer.")
    sample = Sample.draw(graph, labelled)
    blocks = encode_sample(graph, sample.nodes, variants, device, encoder).values()
    layer = max(blocks, key=lambda block: sample.scores(scaled_alone(block.x)).mean()).recipe["layer"]
    message = "Layer %d of %d scores best, by the %s of %d texts."
    log.info(message, layer, max(block.recipe["layer"] for block in blocks), sample.evidence, len(sample.nodes))
    return layer
