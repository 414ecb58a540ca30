"""GRACE and GCA in mini-batches. The graph and its features stay in the host's memory; batches go to the device.

A batch's loss estimates the whole graph's. D(a) and NaP's pairs come from the batch. IFL's pairs come from the whole
graph: some anchors each draw one of theirs, by weight, and it joins the batch. Every draw depends on the seed and the
step alone, so training can go on from any step, and on any number of processes.
"""

from copy import deepcopy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tagpipe.graph.contrastive import Contrastive
from tagpipe.graph.inputs import Inputs
from tagpipe.graph.losses.ifl import Bank
from tagpipe.graph.losses.nap import find_cutoff
from tagpipe.graph.losses.sums import candidate_count, log_sums
from tagpipe.graph.losses.tiles import TileStore, blocks
from tagpipe.graph.method import Mining, Trained
from tagpipe.graph.nn.views import View
from tagpipe.graph.ops.norms import unit_rows
from tagpipe.graph.ops.sampling import NeighbourSampler
from tagpipe.runtime import scratch
from tagpipe.runtime.errors import log
from tagpipe.runtime.processes import process_group
from tagpipe.runtime.seeds import Stream, stream_seed

# The anchors of a batch that draw one of IFL's pairs. Each costs a search, and one more node to encode.
PAIRED_SHARE, FEWEST_PAIRED = 1 / 8, 128


class _Partners(NamedTuple):
    """For the first anchors of a batch, in alternating views: the row that each drew, and the weight it stands for."""

    view: Tensor
    node: Tensor
    total: Tensor


class BatchedContrastive(Contrastive):
    def start(self, inputs: Inputs, seed: int) -> None:
        Trained.start(self, inputs, seed)
        settings = self.settings
        self._nodes = torch.from_numpy(inputs.anchor_nodes)
        self._batches = blocks(len(self._nodes), settings.batch_size)
        self.steps = len(self._batches)
        fanouts = list(settings.fanouts)
        if settings.backbone != "smooth":
            fanouts = (fanouts + fanouts[-1:] * settings.layers)[: settings.layers]
        self._sampler, self._store, self._epoch = NeighbourSampler(inputs.adjacency, fanouts), TileStore(), -1
        self._round: dict[str, Any] | None = None  # its epoch and weights, from which the bank can be made again
        self._bank: tuple[Bank, Tensor, Tensor] | None = None
        self._tally = dict.fromkeys(self.name.corrections, 0.0)
        self._mined = torch.empty(2, 0, dtype=torch.long)
        self._recall: float | None = None

    def _seeded(self, stream: Stream, moment: int) -> torch.Generator:
        return self.generator.manual_seed(stream_seed(self.seed, stream, moment))

    def loss(self, step: int) -> Tensor:
        epoch, index = divmod(step, self.steps)
        if index == 0:
            self._tally = dict.fromkeys(self._tally, 0.0)
            if self.ifl and self.ifl.mines_at(epoch):
                self._round, self._bank = {"epoch": epoch, "weights": deepcopy(self.state_dict())}, None
        if epoch != self._epoch:  # a node is an anchor once an epoch, so one draw of the edges serves all of it
            self._epoch, self._order = epoch, torch.randperm(len(self._nodes), generator=self._seeded("batches", epoch))
            self._edges = [self.views.edges(side) for side in (0, 1)]
        batch = self._order[self._batches[index]]
        partners = self._partners(batch, step) if self._round else None
        z = self._encode_batch(batch if partners is None else torch.cat([batch, partners.node]), step)
        own, settings = z[:, : len(batch)], self.settings
        candidates, cutoff = candidate_count(settings.negatives, len(batch)), None
        if self.nap and epoch >= self.nap.warmup_epochs and own.isfinite().all():
            assert self.inputs.domains is not None
            domains = self.inputs.domains[batch].to(z.device)
            cutoff = find_cutoff(own, domains, candidates, self.nap.ratio, self._seeded("negatives", step))
            self._tally["nap"] += cutoff.pairs if cutoff else 0
        log_denominator, log_numerator = log_sums(
            own, settings.temperature, candidates, cutoff, self._store, len(self._nodes)
        )
        loss = (log_denominator - log_numerator).mean()
        if index == self.steps - 1:
            self._warn_if_idle(epoch)
        if partners is None or self.ifl is None:
            return loss
        at = torch.arange(len(partners.node))
        logits = (own[at % 2, at] * z[partners.view, len(batch) + at]).sum(1) / settings.temperature
        return loss + self.ifl.weight * (partners.total.to(z) * (log_denominator[at % 2, at] - logits)).mean()

    def _encode_batch(self, anchors: Tensor, step: int) -> Tensor:
        """[2, anchors, h], with unit rows. Each process works out its share of them."""
        device, members = next(self.parameters()).device, process_group()
        nodes, place = self._nodes[anchors].unique(return_inverse=True)
        share = torch.arange(len(nodes)).tensor_split(members.size)[members.rank]
        needed, hops = self._sampler.sample(nodes[share], stream_seed(self.seed, "views", step))
        x = self.inputs.x.index_select(0, needed).to(device)
        self._seeded("columns", step)
        views = [
            View([hop.of(edges).to(device) for hop in hops], self.views.columns(side).to(device))
            for side, edges in enumerate(self._edges)
        ]
        z = torch.stack([self.projector(self.backbone(x, view)) for view in views])
        if members.size > 1:
            z = _Joined.apply(z.new_zeros(2, len(nodes), z.shape[2]).index_copy(1, share.to(device), z))
        return unit_rows(z).index_select(1, place.to(device))

    @torch.no_grad()
    def _partners(self, batch: Tensor, step: int) -> _Partners:
        bank, order, place = self._bank = self._bank or self._make_bank()
        nodes, size = batch[: max(FEWEST_PAIRED, round(PAIRED_SHARE * len(batch)))], len(order)
        other, weights = bank.pairs(torch.arange(len(nodes)) % 2 * size + place[nodes])
        total = weights.sum(1)
        drawn = torch.multinomial(weights + (total == 0)[:, None], 1, generator=self._seeded("negatives", step))
        rows = other.gather(1, drawn)[:, 0]
        self._tally["ifl"] += 2 * len(batch) * float((weights > 0).sum()) / len(nodes)
        pairs = torch.stack([nodes[:, None].expand_as(other), order[other % size]])
        self._mined, self._recall = pairs[:, weights > 0], bank.recall
        return _Partners(rows // size, order[rows % size], total)

    def _make_bank(self) -> tuple[Bank, Tensor, Tensor]:
        """Both views of every anchor, under the round's weights. Also the bank's order, and its inverse."""
        assert self._round is not None and self.ifl is not None
        frozen = nn.ModuleDict({"backbone": deepcopy(self.backbone), "projector": deepcopy(self.projector)}).cpu()
        frozen.load_state_dict(self._round["weights"])
        order = torch.randperm(len(self._nodes), generator=self._seeded("views", self._round["epoch"]))
        z = torch.empty(2, len(order), self.backbone.width)
        for side in (0, 1):
            h = self.encode(View(self.views.edges(side), self.views.columns(side)), frozen["backbone"])
            for rows in scratch.chunks(*h.shape):
                z[side, rows] = unit_rows(frozen["projector"](h[order[rows]]))
            del h
        return Bank(z.nan_to_num_(), self.settings.temperature, self.ifl), order, order.argsort()

    def _warn_if_idle(self, epoch: int) -> None:
        if self._bank and self._tally["ifl"] == 0:
            log.warning(
                "IFL mined no pairs: the largest ŝ was %.2f. Lower ifl_threshold, or set ifl_budget.",
                self._bank[0].largest,
            )
        elif self._bank and self._bank[0].capped:
            log.warning("IFL's cap of pairs an anchor was reached. Raise ifl_threshold or ifl_cap.")
        if self.nap and epoch >= self.nap.warmup_epochs and self._tally["nap"] == 0:
            log.warning("NaP chose no pairs at a ratio of %s. Raise nap_ratio or batch_size.", self.nap.ratio)

    def mining(self) -> Mining:
        return Mining({name: round(count) for name, count in self._tally.items()}, self._mined.numpy(), self._recall)

    def progress(self) -> dict[str, Any]:
        return {"round": self._round, "tally": self._tally, "mined": self._mined, "recall": self._recall}

    def resume(self, progress: dict[str, Any]) -> None:
        self._round, self._tally, self._mined, self._recall = (
            progress[key] for key in ("round", "tally", "mined", "recall")
        )


class _Joined(torch.autograd.Function):
    """The sum of the processes' rows. The loop averages their gradients, so each counts its own that many times."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        ctx.processes = process_group().size
        return process_group().all_reduce(rows.clone())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient * ctx.processes
