"""The features, with no graph. It is a control, so its definition is fixed."""

from torch import Tensor

from tagpipe.graph.inputs import Inputs
from tagpipe.graph.method import Method


class Raw(Method):
    uses_edges = False

    def embed(self, inputs: Inputs) -> Tensor:
        return inputs.dense_x
