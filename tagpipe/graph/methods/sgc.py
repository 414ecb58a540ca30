"""Â²x (Wu et al. 2019). It is a control, so its definition is fixed."""

from torch import Tensor

from tagpipe.graph.inputs import Inputs
from tagpipe.graph.method import Method


class SGC(Method):
    def embed(self, inputs: Inputs) -> Tensor:
        return inputs.hops[1]
