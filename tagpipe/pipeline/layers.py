"""`--layer auto`: the shallowest layer that is as good as the best, on validation labels."""

import numpy as np
import torch

from tagpipe.config.model_spec import ModelSpec
from tagpipe.data.graph import Split, TextGraph
from tagpipe.features.blocks import encode_nodes
from tagpipe.features.encoders.callable import Encoder
from tagpipe.features.jobs import check_encodable
from tagpipe.features.scaling import Scaler
from tagpipe.heads.base import Embeddings, Labels
from tagpipe.heads.probe import Probe
from tagpipe.heads.selection import is_clearly_better
from tagpipe.runtime.errors import TagpipeError, log

MAX_LAYERS = 12  # candidates, evenly spaced
MAX_NODES = 500  # from each of training and validation; only these run at full depth


def choose_layer(
    graph: TextGraph, spec: ModelSpec, split: Split | None, device: torch.device, encoder: Encoder | None
) -> int:
    if split is None or not split.selects:
        raise TagpipeError("--layer auto needs validation labels, and there are none. Give --layer a number.")
    card = check_encodable(graph, spec.updated(layer=None), device, encoder).card
    if card is None or card.layers == 0:
        raise TagpipeError(f"{spec.name} has no layers to choose from. Leave out --layer.")
    depth = card.layers
    layers = sorted({-(-depth * step // MAX_LAYERS) for step in range(1, MAX_LAYERS + 1)})
    train, val = (np.random.default_rng(0).permutation(part)[:MAX_NODES] for part in (split.train, split.val))
    nodes = np.concatenate([train, val])
    blocks = encode_nodes(graph, [spec.updated(layer=layer) for layer in layers], device, nodes.tolist(), encoder)

    y, rows = graph.y[nodes], np.arange(len(nodes))
    local = Labels(y, rows[: len(train)], rows[len(train) :], "validation")
    correct = []
    for block in blocks:
        x = Scaler.fit([block.x], [True])([block.x])
        probe = Probe(Probe.Settings()).fit(Embeddings.of(x, np.zeros((2, 0), int)), local)
        correct.append(probe.model.predict(x, local.val) == y[local.val])
    best = max(correct, key=np.sum)
    layer, own = next(pair for pair in zip(layers, correct, strict=True) if not is_clearly_better(best, pair[1]))
    message = (
        "Layer %d of %d is the shallowest as good as the best on validation (%.1f%% against %.1f%%, with no graph)."
    )
    log.info(message, layer, depth, 100 * own.mean(), 100 * best.mean())
    return layer
