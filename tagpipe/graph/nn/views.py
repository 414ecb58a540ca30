"""Random views of a graph, which drop edges and feature columns."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tagpipe.ops.adjacency import Adjacency
from tagpipe.ops.sparse import Sparse


class View(NamedTuple):
    adjacency: Sparse | list[Sparse]  # for a batch, one for each hop from the outermost in
    columns: Tensor | None = None  # [columns]: 1 where a feature column is kept, 0 where it is dropped
    shuffle: Tensor | None = None  # whose features each node has

    def hops(self, count: int) -> list[Sparse]:
        return self.adjacency if isinstance(self.adjacency, list) else [self.adjacency] * count


class ViewSampler:
    """For each of the two views, it takes the drop probability of every directed edge and of every feature column."""

    def __init__(
        self,
        adjacency: Adjacency,
        edge_rates: Sequence[Tensor],
        column_rates: Sequence[Tensor],
        generator: torch.Generator,
    ) -> None:
        is_edge = adjacency.is_edge.cpu()  # the other entries are self-loops, which stay
        self._edge_rates = [torch.zeros(len(is_edge)).masked_scatter(is_edge, rates) for rates in edge_rates]
        self._column_rates = column_rates
        self._adjacency = adjacency
        self._generator = generator

    def draw(self) -> list[View]:
        return [View(self.edges(side), self.columns(side)) for side in (0, 1)]

    def edges(self, side: int) -> Sparse:
        return self._adjacency.normalised(self._keep(self._edge_rates[side]).to(self._adjacency.source.device))

    def columns(self, side: int) -> Tensor:
        return self._keep(self._column_rates[side]).to(self._adjacency.whole.values)

    def _keep(self, rates: Tensor) -> Tensor:
        # Drawn on the CPU, so that a seed gives the same views on every device.
        return torch.rand(len(rates), generator=self._generator) >= rates
