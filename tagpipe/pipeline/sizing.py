"""Choosing between the exact loss, sampled negatives and mini-batches, from the graph's size and the free memory."""

from collections.abc import Callable, Mapping
from math import prod
from typing import Any, NamedTuple

import torch

from tagpipe.config.settings import CONTRASTIVE, CONTROLS, MethodName, Settings
from tagpipe.graph.losses.tiles import keep_bytes
from tagpipe.runtime.errors import log

EXACT_UP_TO, WHOLE_UP_TO = 25_000, 100_000  # nodes
NEGATIVES = 1024
BATCH_SIZE = 1024  # four times as many on an accelerator


class Size(NamedTuple):
    nodes: int
    edges: int
    columns: int
    free: int  # bytes on the device


def fitted_to(
    size: Size,
    device: torch.device,
    method: MethodName,
    asked: Mapping[str, Any],
    resolve: Callable[[Mapping[str, Any]], Settings],
) -> Settings:
    """`resolve` gives the settings with our choices beneath the user's, who may have `asked` for any of them."""
    chosen: dict[str, Any] = {}
    if device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        chosen["precision"] = "bfloat16"
    settings = resolve(chosen)
    if method.base not in CONTRASTIVE:
        return settings
    if size.nodes > EXACT_UP_TO and not settings.negatives:
        chosen["negatives"] = NEGATIVES
        settings = resolve(chosen)
    exact_asked = "negatives" in asked and not settings.negatives
    if size.nodes <= BATCH_SIZE or exact_asked or "batch_size" in asked or settings.needs_whole_graph:
        return settings
    # Sized as if it mined, so that a method and its corrected form are trained the same way.
    fits = estimate(size, device, method._replace(corrections=("ifl",)), settings) <= size.free
    if size.nodes > WHOLE_UP_TO or not fits:
        chosen["batch_size"] = BATCH_SIZE * (1 if device.type == "cpu" else 4)
        if size.nodes <= WHOLE_UP_TO:
            log.warning(
                "Only %.1f GB are free, so training is in mini-batches. To be sure of the same when you go on after "
                "a kill, add --set batch_size=%d.",
                size.free / 1e9,
                chosen["batch_size"],
            )
    return resolve(chosen)


def estimate(size: Size, device: torch.device, method: MethodName, settings: Settings) -> int:
    """Roughly the bytes that training adds to the process. docs/scale.md holds it against measured peaks."""
    nodes, hidden, entries = size.nodes, settings.hidden, 2 * size.edges + size.nodes
    batched, smooth = bool(settings.batch_size), settings.backbone == "smooth"
    graph = 4 * nodes * size.columns + 100 * entries
    if method.base in CONTROLS:
        return graph + 4 * nodes * size.columns
    per_node = 4 * hidden * (16 if smooth else 10 * settings.layers + 10)  # both views, kept for the backward pass
    mining = "ifl" in method.corrections
    if batched:
        sampled = min(nodes, settings.batch_size * prod(1 + fanout for fanout in settings.fanouts))
        batch = sampled * (4 * size.columns + per_node // 2)
        return batch if device.type != "cpu" else batch + graph + 4 * nodes * hidden * (7 if mining else 5)
    tiles = 0
    if method.base in CONTRASTIVE:
        tiles = min(8 * nodes * (settings.negatives or nodes), keep_bytes(device))
    pairs = 2 * nodes * (settings.ifl_budget if settings.ifl_threshold is None else settings.ifl_cap) * mining
    return graph + 3 * 4 * nodes * size.columns * smooth + nodes * per_node + tiles + 90 * pairs


def described(method: MethodName, settings: Settings) -> str:
    if method.base not in CONTRASTIVE:
        return "on the whole graph"
    negatives = f"{settings.negatives:,} sampled negatives" if settings.negatives else "the exact loss"
    if settings.batch_size:
        return f"in mini-batches of {settings.batch_size:,}, {settings.epochs} pass(es), with {negatives}"
    return f"on the whole graph, with {negatives}"
