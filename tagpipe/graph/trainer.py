"""The table of methods, and the one loop that trains them all."""

import math
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tagpipe.config.settings import MethodName, Settings
from tagpipe.graph.batched import BatchedContrastive
from tagpipe.graph.checkpoint import CheckpointFile
from tagpipe.graph.contrastive import Contrastive
from tagpipe.graph.controls import PPR, SGC, Raw, Untrained
from tagpipe.graph.inputs import Inputs
from tagpipe.graph.method import Method, Mining, Trained
from tagpipe.graph.methods.bgrl import BGRL
from tagpipe.graph.methods.costa import COSTA
from tagpipe.graph.methods.dgi import DGI
from tagpipe.graph.methods.gbt import GBT
from tagpipe.graph.methods.mvgrl import MVGRL
from tagpipe.graph.methods.supervised import Supervised
from tagpipe.graph.readouts import read_out
from tagpipe.runtime import progress, scratch
from tagpipe.runtime.arrays import Embeddings
from tagpipe.runtime.errors import TagpipeError, log, recorded_warnings
from tagpipe.runtime.processes import process_group
from tagpipe.runtime.seeds import stream_seed

METHODS: dict[str, type[Method]] = {
    "grace": Contrastive,
    "gca": Contrastive,
    "dgi": DGI,
    "mvgrl": MVGRL,
    "bgrl": BGRL,
    "gbt": GBT,
    "costa": COSTA,
    "gcn": Supervised,
    "gat": Supervised,
    "raw": Raw,
    "sgc": SGC,
    "ppr": PPR,
    "untrained": Untrained,
}


@dataclass(frozen=True, eq=False)
class Snapshot:
    epoch: int
    embeddings: dict[str, Embeddings]  # by readout
    weights: dict[str, Tensor]
    losses: list[float]  # of every epoch so far
    seconds: float  # that those epochs took
    mining: Mining  # its nodes are numbered among the anchors


def restored(name: MethodName, settings: Settings, columns: int, weights: dict[str, Tensor]) -> Method:
    """A method that can embed, on the CPU. Weights that only training needs may be among those given."""
    with torch.random.fork_rng(devices=[]):
        method = METHODS[name.base](name, settings, columns)
    method.load_state_dict({key: weights[key] for key in method.state_dict()})
    return method.eval()


@torch.no_grad()
def embed(method: Method, inputs: Inputs, readouts: Sequence[str]) -> dict[str, Embeddings]:
    learned = method.to(inputs.device).embed(inputs)
    if not all(learned[rows].isfinite().all() for rows in scratch.chunks(*learned.shape)):
        raise TagpipeError(
            f"The embeddings of {method.name} are not finite, so there is no score. Lower learning_rate."
        )
    return {name: read_out(name, learned, inputs) for name in readouts}


def pretrain(
    inputs: Inputs,
    name: MethodName,
    settings: Settings,
    seed: int,
    readouts: Sequence[str] = ("learned",),
    *,
    labels: np.ndarray | None = None,
    device: torch.device | None = None,
    checkpoint: CheckpointFile | None = None,
) -> Iterator[Snapshot]:
    """Train, and yield a snapshot at each of `settings.checkpoints` evenly spaced epochs. The caller chooses.

    `labels` are for the supervised references alone. `device` is where batches go, if not where the inputs are.
    """
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(stream_seed(seed, "weights"))
        kind = BatchedContrastive if settings.batch_size else METHODS[name.base]
        method = kind(name, settings, inputs.x.shape[1]).to(device or inputs.device)
        if isinstance(method, Trained):
            method.start(inputs.visible or inputs, seed)
        if isinstance(method, Supervised):
            if labels is None:
                raise TagpipeError(f"{name.base} is trained on labels, and has none here. Choose another method.")
            method.learn(labels[inputs.anchor_nodes])
    training = _Training(method, checkpoint) if isinstance(method, Trained) and settings.epochs else None
    for stop in training.stops() if training else [_stop(method, [], 0.0)]:
        embeddings = embed(restored(name, settings, inputs.x.shape[1], stop["weights"]), inputs, readouts)
        pairs, mined, recall = stop["mining"]
        mining = Mining(pairs, mined.numpy(), recall)
        yield Snapshot(len(stop["losses"]), embeddings, stop["weights"], stop["losses"], stop["seconds"], mining)


def _stop(method: Method, losses: list[float], seconds: float) -> dict[str, Any]:
    """What a snapshot is made from, in types that a checkpoint can hold."""
    weights = {key: value.detach().cpu().clone() for key, value in method.state_dict().items()}
    pairs, mined, recall = method.mining()
    return {
        "weights": weights,
        "losses": losses,
        "seconds": seconds,
        "mining": (pairs, torch.from_numpy(mined), recall),
    }


class _Training:
    def __init__(self, method: Trained, checkpoint: CheckpointFile | None) -> None:
        self._method, self._checkpoint, settings = method, checkpoint, method.settings
        self._parameters = [parameter for parameter in method.parameters() if parameter.requires_grad]
        self._optimizer = torch.optim.Adam(self._parameters, settings.learning_rate, weight_decay=settings.weight_decay)
        self._losses: list[float] = []  # one a step
        self._seconds = 0.0
        self._warnings: dict[str, None] = {}
        self._stops: list[dict[str, Any]] = []
        for correction in method.name.corrections:
            if (warmup := getattr(settings, correction).warmup_epochs) >= settings.epochs:
                message = "%s_warmup=%d is not below epochs=%d, so that correction never starts."
                log.warning(message, correction, warmup, settings.epochs)

    def stops(self) -> Iterator[dict[str, Any]]:
        """After a kill, the earlier stops come again, so the caller chooses among the same ones."""
        method, steps, checkpoint = self._method, self._method.steps, self._checkpoint
        epochs, count = method.settings.epochs, method.settings.checkpoints
        due = {steps * math.ceil(epochs * part / count) for part in range(1, count + 1)}
        if checkpoint and (state := checkpoint.load()):
            self._resume(state)
            yield from self._stops
        with progress.task(f"Training {method.name}, seed {method.seed}", epochs * steps) as advance:
            advance(len(self._losses))
            for done in range(len(self._losses) + 1, epochs * steps + 1):
                started = time.perf_counter()
                with recorded_warnings() as warnings:
                    self._update()
                self._warnings |= dict.fromkeys(warnings)
                self._seconds += time.perf_counter() - started
                advance(1)
                if done in due:
                    by_epoch = [statistics.fmean(self._losses[at : at + steps]) for at in range(0, done, steps)]
                    self._stops.append(_stop(method, by_epoch, self._seconds))
                if checkpoint and checkpoint.is_due(finished=done == epochs * steps):
                    checkpoint.save(self._state())
                if done in due:
                    yield self._stops[-1]

    def _update(self) -> None:
        method, step, members = self._method, len(self._losses), process_group()
        self._optimizer.zero_grad()
        loss = method.loss(step)
        self._losses.append(loss.item())
        if not math.isfinite(self._losses[-1]):
            raise TagpipeError(
                f"The loss is not finite at epoch {step // method.steps + 1} of {method.name}, so there is no score. "
                "Lower learning_rate."
            )
        loss.backward()
        for parameter in self._parameters if members.size > 1 else ():
            assert parameter.grad is not None
            parameter.grad = members.all_reduce(parameter.grad.contiguous()) / members.size
        self._optimizer.step()

    def _state(self) -> dict[str, Any]:
        return {
            "weights": self._method.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "method": self._method.progress(),
            "losses": self._losses,
            "seconds": self._seconds,
            "warnings": self._warnings,
            "stops": self._stops,
        }

    def _resume(self, state: dict[str, Any]) -> None:
        self._method.load_state_dict(state["weights"])
        self._optimizer.load_state_dict(state["optimizer"])
        self._method.resume(state["method"])
        self._losses, self._seconds, self._stops = state["losses"], state["seconds"], state["stops"]
        self._warnings = state["warnings"]
        for message in self._warnings:
            log.warning("%s", message)
        log.info("Going on from a checkpoint, after %s updates.", f"{len(self._losses):,}")
