"""InfoNCE in mini-batches. The graph and its features stay in the host's memory, and batches go to the device.

A batch's loss estimates the whole graph's. D(a) and the numerator's pairs come from the batch. Mined pairs come from
the whole graph: some anchors each draw one of theirs, by weight, and it joins the batch. Every draw depends on the seed
and the step alone, so training can go on from any step, and on any number of processes.
"""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tagpipe.graph.losses.correction import Positives, Terms
from tagpipe.graph.losses.mining import Bank
from tagpipe.graph.losses.objective import Mining, Objective
from tagpipe.graph.losses.sums import candidate_count, log_sums
from tagpipe.graph.method import TrainedMethod
from tagpipe.graph.nn.views import View
from tagpipe.ops.linalg import unit_rows
from tagpipe.ops.sampling import NeighbourSampler
from tagpipe.ops.tiles import TileStore, blocks
from tagpipe.runtime import scratch
from tagpipe.runtime.processes import process_group
from tagpipe.runtime.seeds import stream_seed

# The anchors of a batch that draw a mined pair. Each costs a search, and one more node to encode.
PAIRED_SHARE = 1 / 8
MIN_PAIRS = 128


class _Partners(NamedTuple):
    """For the first anchors of a batch, in alternating views: the row that each drew, and the weight it stands for."""

    view: Tensor
    node: Tensor
    total: Tensor

    def positives(self, terms: Terms) -> Positives:
        """The terms' rows are both views of the partners. The weights make up for the anchors that drew none."""
        at = torch.arange(len(self.node))
        anchor = at % 2 * (len(terms.anchors) // 2) + at
        other = self.view * len(at) + at
        return Positives.of(anchor, other, self.total * (len(terms.anchors) / len(at)), terms)


class MiniBatchInfoNCE(Objective):
    """Each call is one update. It encodes the batch itself, with the method's backbone, views and generator."""

    def __init__(
        self,
        method: TrainedMethod,
        projector: nn.Module,
        temperature: float,
        negatives: int,
        batch_size: int,
        fanouts: Sequence[int],
    ) -> None:
        super().__init__(temperature, method.corrections)
        self._network = nn.ModuleDict({"backbone": method.backbone, "projector": projector})
        self._negatives = negatives
        self._nodes = torch.from_numpy(method.inputs.anchor_nodes)
        self.batches = blocks(len(self._nodes), batch_size)
        self._sampler = NeighbourSampler(method.inputs.adjacency, method.backbone.fanouts(list(fanouts)))
        self._store = TileStore()
        self._epoch = -1
        self._round: dict[str, Any] | None = None  # its epoch and weights, from which the bank can be made again
        self._bank: tuple[Bank, Tensor, Tensor] | None = None
        # The last batch's anchors, their candidates' nodes, and which of those were mined.
        self._last = torch.empty(0).long(), torch.empty(0, 0).long(), torch.empty(0, 0).bool()
        self._recall: float | None = None

    def __call__(self, method: TrainedMethod, step: int) -> Tensor:
        epoch, index = divmod(step, len(self.batches))
        if index == 0:
            self._counts = dict.fromkeys(self._counts, 0)
            if self._miner and self._miner.mines_at(epoch):
                self._round = {"epoch": epoch, "weights": deepcopy(self._network.state_dict())}
                self._bank = None
        if epoch != self._epoch:  # a node is an anchor once an epoch, so one draw of the edges serves all of it
            self._epoch = epoch
            self._order = torch.randperm(len(self._nodes), generator=method.reseeded("batches", epoch))
            self._edges = [method.views.edges(side) for side in (0, 1)]
        batch = self._order[self.batches[index]]
        partners = self._partners(method, batch, step) if self._round else None
        z = self._encode(method, batch if partners is None else torch.cat([batch, partners.node]), step)
        own = z[:, : len(batch)]
        pairing = None
        candidates = candidate_count(self._negatives, len(batch))
        if self._pairs_at(epoch):
            domains = None if method.inputs.domains is None else method.inputs.domains[batch]
            pairing = self._pairing(own[0], own[1], domains, candidates, method.reseeded("negatives", step))
        sums = log_sums(own, self._temperature, candidates, pairing, self._store, len(self._nodes))
        if index == len(self.batches) - 1:
            self._warn_about_pairs(epoch, *((self._bank[0].largest, self._bank[0].capped) if self._bank else ()))
        others = z[:, len(batch) :].flatten(0, 1)
        terms = Terms(own.flatten(0, 1), others, sums[0].flatten(), sums[1].flatten(), self._temperature)
        return self._miner.loss(terms, partners.positives(terms)) if self._miner and partners else terms.loss

    def _encode(self, method: TrainedMethod, anchors: Tensor, step: int) -> Tensor:
        """[2, anchors, h], with unit rows. Each process works out its share of them."""
        device = next(method.parameters()).device
        group = process_group()
        nodes, place = self._nodes[anchors].unique(return_inverse=True)
        share = torch.arange(len(nodes)).tensor_split(group.size)[group.rank]
        needed, hops = self._sampler.sample(nodes[share], stream_seed(method.seed, "views", step))
        x = method.inputs.x.index_select(0, needed).to(device)
        method.reseeded("columns", step)
        views = [
            View([hop.of(edges).to(device) for hop in hops], method.views.columns(side).to(device))
            for side, edges in enumerate(self._edges)
        ]
        z = torch.stack([self._network["projector"](method.backbone(x, view)) for view in views])
        if group.size > 1:
            z = _AllReduce.apply(z.new_zeros(2, len(nodes), z.shape[2]).index_copy(1, share.to(device), z))
        return unit_rows(z).index_select(1, place.to(device))

    @torch.no_grad()
    def _partners(self, method: TrainedMethod, batch: Tensor, step: int) -> _Partners:
        assert self._miner is not None
        bank, order, place = self._bank = self._bank or self._make_bank(method)
        nodes = batch[: max(MIN_PAIRS, round(PAIRED_SHARE * len(batch)))]
        size = len(order)
        other, weights = bank.pairs(torch.arange(len(nodes)) % 2 * size + place[nodes])
        total = weights.sum(1)
        drawn = torch.multinomial(weights + (total == 0)[:, None], 1, generator=method.reseeded("negatives", step))
        rows = other.gather(1, drawn)[:, 0]
        self._counts[self._miner.name] += 2 * len(batch) * float((weights > 0).sum()) / len(nodes)
        self._last = nodes, order[other % size], weights > 0
        self._recall = bank.recall
        return _Partners(rows // size, order[rows % size], total)

    def _make_bank(self, method: TrainedMethod) -> tuple[Bank, Tensor, Tensor]:
        """Both views of every anchor, under the round's weights. Also the bank's order, and its inverse."""
        assert self._round is not None and self._miner is not None
        frozen = deepcopy(self._network).cpu().eval()
        frozen.load_state_dict(self._round["weights"])
        order = torch.randperm(len(self._nodes), generator=method.reseeded("views", self._round["epoch"]))
        z = torch.empty(2, len(order), method.backbone.width)
        for side in (0, 1):
            h = method.encode(View(method.views.edges(side), method.views.columns(side)), frozen["backbone"])
            for rows in scratch.chunks(*h.shape):
                z[side, rows] = unit_rows(frozen["projector"](h[order[rows]]))
            del h
        return Bank(z.nan_to_num_(), self._temperature, self._miner), order, order.argsort()

    def mining(self) -> Mining:
        nodes, others, mined = self._last
        return self._mining_of(torch.stack([nodes[:, None].expand_as(others), others])[:, mined], self._recall)

    def state_dict(self) -> dict[str, Any]:
        return {"round": self._round, "counts": self._counts, "last": self._last, "recall": self._recall}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._round, self._counts, self._last, self._recall = (state[key] for key in self.state_dict())


class _AllReduce(torch.autograd.Function):
    """The sum of the processes' rows. The trainer averages their gradients, so each counts its own that many times."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        ctx.processes = process_group().size
        return process_group().all_reduce(rows.clone())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient * ctx.processes
