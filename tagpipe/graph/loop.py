"""The table of methods, and the one loop that trains them all."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tagpipe.core import progress
from tagpipe.core.errors import TagpipeError, log
from tagpipe.core.seeds import stream_seed
from tagpipe.core.settings import MethodName, Settings
from tagpipe.graph.contrastive import Contrastive
from tagpipe.graph.controls import PPR, SGC, Raw, Untrained
from tagpipe.graph.inputs import Inputs
from tagpipe.graph.method import Method
from tagpipe.graph.readouts import read_out

METHODS: dict[str, type[Method]] = {
    "grace": Contrastive,
    "gca": Contrastive,
    "raw": Raw,
    "sgc": SGC,
    "ppr": PPR,
    "untrained": Untrained,
}


@dataclass(frozen=True, eq=False)
class Snapshot:
    epoch: int
    embeddings: dict[str, np.ndarray]  # by readout
    weights: dict[str, Tensor]
    losses: list[float]  # of every epoch so far
    pairs: dict[str, int]  # how many each correction used in this epoch
    mined: np.ndarray  # [2, pairs]: the nodes of IFL's pairs


@torch.no_grad()
def embed(method: Method, inputs: Inputs, readouts: Sequence[str]) -> dict[str, np.ndarray]:
    learned = method.embed(inputs)
    return {name: read_out(name, learned, inputs).cpu().numpy() for name in readouts}


def pretrain(
    inputs: Inputs, name: MethodName, settings: Settings, seed: int, readouts: Sequence[str] = ("learned",)
) -> Iterator[Snapshot]:
    """Train, and yield a snapshot at each of `settings.checkpoints` evenly spaced epochs. The caller chooses."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(stream_seed(seed, "weights"))
        method = METHODS[name.base](name, settings, inputs.x.shape[1]).to(inputs.device)
        next_loss = method.objective(inputs, seed) if method.trains else None
    losses: list[float] = []

    def snapshot() -> Snapshot:
        embeddings = embed(method, inputs, readouts)
        if not all(np.isfinite(rows).all() for rows in embeddings.values()):
            raise _diverged("embeddings are", name, len(losses))
        weights = {key: value.detach().cpu().clone() for key, value in method.state_dict().items()}
        mined = method.mined_pairs().cpu().numpy()
        return Snapshot(len(losses), embeddings, weights, list(losses), method.pairs_used(), mined)

    if next_loss is None or settings.epochs == 0:
        yield snapshot()
        return
    for correction in name.corrections:
        if (warmup := getattr(settings, correction).warmup_epochs) >= settings.epochs:
            log.warning(
                "%s_warmup=%d is not below epochs=%d, so that correction never starts.",
                correction,
                warmup,
                settings.epochs,
            )
    due = {math.ceil(settings.epochs * part / settings.checkpoints) for part in range(1, settings.checkpoints + 1)}
    optimizer = torch.optim.Adam(method.parameters(), settings.learning_rate, weight_decay=settings.weight_decay)
    with progress.task(f"Training {name}, seed {seed}", settings.epochs) as advance:
        for epoch in range(1, settings.epochs + 1):
            optimizer.zero_grad()
            loss = next_loss()
            losses.append(loss.item())
            if not math.isfinite(losses[-1]):
                raise _diverged("loss is", name, epoch)
            loss.backward()
            optimizer.step()
            advance(1)
            if epoch in due:
                yield snapshot()


def _diverged(subject: str, name: MethodName, epoch: int) -> TagpipeError:
    return TagpipeError(
        f"The {subject} not finite at epoch {epoch} of {name}, so there is no score. Lower learning_rate."
    )
