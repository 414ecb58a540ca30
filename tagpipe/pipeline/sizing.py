"""Choosing between the exact loss, sampled negatives and mini-batches, from the graph's size and the free memory."""

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import torch

from tagpipe.config.component import Context, Preset
from tagpipe.config.method_name import MethodName
from tagpipe.config.settings import merged
from tagpipe.graph.losses.correction import Correction
from tagpipe.graph.losses.tiles import keep_bytes
from tagpipe.graph.method import TrainedMethod
from tagpipe.graph.nn.backbone import Backbone
from tagpipe.heads.base import Head
from tagpipe.pipeline.resolution import resolve_settings
from tagpipe.runtime import scratch
from tagpipe.runtime.errors import log

EXACT_UP_TO = 25_000  # nodes
# Beyond 25,000 nodes, one or two passes in batches make more updates than the default recipe's 30 epochs.
WHOLE_UP_TO = {"default": 25_000, "paper": 100_000}
NEGATIVES = 1024
BATCH_SIZE = 1024  # four times as many on an accelerator
USUAL_PAIRS = 50  # that a correction mines for each anchor


class GraphSize(NamedTuple):
    nodes: int
    edges: int
    in_channels: int
    free: int  # bytes on the device
    labels: int = 0
    held: int = 0  # bytes that the process has in the host's memory already


def sized_settings(
    method: MethodName,
    context: Context,
    changes: Sequence[Mapping[str, Any]],
    size: GraphSize,
    device: torch.device,
    has_checkpoint: Callable[[Any], bool] = lambda settings: False,
) -> Any:
    """The run's settings, with our choice of how to train beneath the user's changes. Says what was chosen."""
    settings = resolve_settings(method, context, *changes)
    if not settings.components_of(TrainedMethod):
        return settings
    ways = _ways_of_training(settings, merged(*changes, dict(method.changes)), context.preset, size, device)
    settings, *saving = (resolve_settings(method, context, way, *changes) for way in ways)
    if saving and not has_checkpoint(settings):  # the free memory may have changed since a run was killed
        if has_checkpoint(*saving):
            (settings,) = saving
        # Sized as if it mined, so that a method and its corrected form are trained the same way.
        elif estimate(size, device, settings, USUAL_PAIRS) > size.free:
            log.warning("Only %.1f GB are free, so training is in mini-batches.", size.free / 1e9)
            (settings,) = saving
    need, held = estimate(size, device, settings), 0
    if device.type == "cpu":
        need, held = max(need, _for_head(size, settings)), size.held
    plan = f"{context.graph}, {method}: training {_described(settings)}"
    plan += f", in about {max(held + need, 1e8) / 1e9:.1f} GB"
    if need > size.free:
        log.warning("%s, but it can have only %.1f GB. Lower hidden, or batch_size.", plan, (held + size.free) / 1e9)
    else:
        log.info("%s.", plan)
    return settings


def _ways_of_training(
    settings: Any, asked: Mapping[str, Any], preset: Preset, size: GraphSize, device: torch.device
) -> list[dict[str, Any]]:
    """The way for a graph of this size, and then any that would need less memory."""
    chosen: dict[str, Any] = {}
    if device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        chosen["precision"] = "bfloat16"
    exact = getattr(settings, "negatives", None) == 0
    if exact and "negatives" in asked:
        return [chosen]
    if exact and size.nodes > EXACT_UP_TO:
        chosen["negatives"] = NEGATIVES
        settings = settings.updated(negatives=NEGATIVES)
    can_batch = hasattr(settings, "batch_size") and "batch_size" not in settings.unused()
    if size.nodes <= BATCH_SIZE or not can_batch or "batch_size" in asked or settings.whole_graph_only():
        return [chosen]
    batched = chosen | {"batch_size": BATCH_SIZE * (1 if device.type == "cpu" else 4)}
    return [batched] if size.nodes > WHOLE_UP_TO[preset] else [chosen, batched]


def estimate(size: GraphSize, device: torch.device, settings: Any, pairs: int = 0) -> int:
    """Roughly the bytes that training adds to the process, with at least so many mined pairs for each anchor."""
    nodes, hidden = size.nodes, settings.hidden
    graph = _for_graph(size)
    kept, for_readouts = settings.components_of(Backbone)[0].training_floats(size.in_channels, settings)
    pairs = max([pairs, *(kind(settings, settings.epochs).nearest for kind in settings.components_of(Correction))])
    if batch_size := getattr(settings, "batch_size", 0):
        sampled = min(nodes, batch_size * prod(1 + fanout for fanout in getattr(settings, "fanouts", [1])))
        batch = sampled * (4 * size.in_channels + 2 * kept)
        return batch if device.type != "cpu" else batch + graph + 4 * nodes * hidden * (7 if pairs else 5)
    if not hasattr(settings, "negatives"):
        return graph + 4 * nodes * (kept + for_readouts)
    tiles = min(8 * nodes * (settings.negatives or nodes), keep_bytes(device))
    return graph + 4 * nodes * (kept + for_readouts) + tiles + 180 * nodes * pairs


def _for_graph(size: GraphSize) -> int:
    return 4 * size.nodes * size.in_channels + 100 * (2 * size.edges + size.nodes)


def _for_head(size: GraphSize, settings: Any) -> int:
    """Roughly the bytes that the head's fit adds. Of readouts that are mapped, one at a time is resident."""
    _, floats = settings.components_of(Backbone)[0].training_floats(size.in_channels, settings)
    floats = min(floats, size.in_channels) if scratch.is_large(size.nodes, size.in_channels) else floats
    own = settings.components_of(Head)[0].working_floats(size.nodes, size.in_channels, size.labels)
    return _for_graph(size) + 4 * (size.nodes * floats + own)


def _described(settings: Any) -> str:
    negatives = getattr(settings, "negatives", None)
    loss = (
        "" if negatives is None else f", with {f'{negatives:,} sampled negatives' if negatives else 'the exact loss'}"
    )
    if batch_size := getattr(settings, "batch_size", 0):
        return f"in mini-batches of {batch_size:,}, {settings.epochs} pass(es){loss}"
    return f"on the whole graph{loss}"
