"""All that pre-training is given: features, edges and domains. There are no labels to leak."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from tagpipe.core.types import Matrix
from tagpipe.graph.adjacency import Adjacency, ppr
from tagpipe.graph.sparse import Sparse


@dataclass(frozen=True, eq=False)
class Inputs:
    x: Tensor | Sparse
    adjacency: Adjacency
    domains: Tensor | None = None

    @classmethod
    def on(cls, device: torch.device, x: Matrix, edge_index: np.ndarray, domains: np.ndarray | None = None) -> Self:
        def moved(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array).to(device)

        features: Tensor | Sparse
        if isinstance(x, np.ndarray):
            features = moved(x)
        else:
            entries = x.tocoo()
            features = Sparse.from_entries(
                moved(entries.row).long(), moved(entries.col).long(), moved(entries.data), x.shape
            )
        return cls(features, Adjacency(moved(edge_index), x.shape[0]), None if domains is None else moved(domains))

    @property
    def device(self) -> torch.device:
        return self.adjacency.source.device

    @cached_property
    def dense_x(self) -> Tensor:
        if isinstance(self.x, Tensor):
            return self.x
        return self.x.values.new_zeros(self.x.shape).index_put_(
            (self.x.pattern.row, self.x.pattern.column), self.x.values
        )

    @cached_property
    def smoothed(self) -> Tensor:
        """The `ppr` control's output."""
        return ppr(self.adjacency.whole, self.dense_x)
