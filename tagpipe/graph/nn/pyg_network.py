"""A user's PyG network as a backbone."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any, ClassVar, TypeAlias

import torch
from torch import Tensor, nn

from tagpipe.config.component import code_digest
from tagpipe.graph.nn.backbone import Backbone
from tagpipe.graph.nn.views import View
from tagpipe.graph.ops.sparse import Sparse
from tagpipe.runtime.errors import TagpipeError, first_line
from tagpipe.runtime.files import digest

Network: TypeAlias = nn.Module | Callable[[int, int], nn.Module]


class PyGBackbone(Backbone):
    """Calls `network(x, edge_index)` on each view. Edge weights are not passed."""

    sources: ClassVar[tuple[Any]]  # in a tuple, so that a function is not bound as a method

    def __init__(self, in_channels: int, settings: Any) -> None:
        super().__init__(in_channels, settings)
        (source,) = self.sources
        try:
            self.network = deepcopy(source).cpu() if isinstance(source, nn.Module) else source(in_channels, self.width)
            with torch.no_grad():  # this also builds any lazy layer
                self.width = self.network.eval()(torch.zeros(2, in_channels), torch.tensor([[0, 1], [1, 0]])).shape[1]
        except (TypeError, RuntimeError, AttributeError) as error:
            raise TagpipeError(
                f"The backbone {self.name} failed on {in_channels} feature columns: {first_line(error)}. Give a "
                "network that is called as network(x, edge_index), with in_channels=-1, or a function from "
                "(in_channels, hidden) to one."
            ) from error
        for module in reversed(list(self.network.train().modules())):  # so that the seed decides the weights
            getattr(module, "reset_parameters", lambda: None)()

    @classmethod
    def unused(cls, settings: Any) -> set[str]:
        return {"precision", "hidden"} if isinstance(cls.sources[0], nn.Module) else {"precision"}

    @classmethod
    def arithmetic(cls) -> str:
        return f"{cls.version}+{digest(_description(cls.sources[0]))[:8]}"

    def forward(self, x: Tensor | Sparse, view: View) -> Tensor:
        x = x.to_dense() if isinstance(x, Sparse) else x
        x = x if view.columns is None else x * view.columns
        x = x if view.shuffle is None else x.index_select(0, view.shuffle)
        hops = view.hops(1)  # in a sampled subgraph, the outermost hop has neighbours for every node that needs them
        target, source = hops[0].pattern.row, hops[0].pattern.column
        edge_index = torch.stack([source, target])[:, (hops[0].values != 0) & (source != target)]
        return self.network(x, edge_index)[: hops[-1].shape[0]]


def as_backbone(network: Any, name: str | None = None) -> type[Backbone]:
    """`network` is a module, or a function or class that makes one from `(in_channels, hidden)`."""
    if isinstance(network, type) and issubclass(network, Backbone):
        return network
    if not callable(network):
        raise TagpipeError(f"{network!r} is not a backbone. Give a name, a PyG network, or a function that makes one.")
    own = getattr(getattr(network, "func", network), "__name__", type(network).__name__)
    name = name or f"custom-{own.strip('<>_').lower()}"
    return type(f"PyGBackbone[{name}]", (PyGBackbone,), {"name": name, "sources": (network,), "__module__": __name__})


def _description(source: Any) -> list[Any]:
    """Enough to tell one architecture from another."""
    if isinstance(source, partial):
        return [_description(source.func), repr(source.args), repr(source.keywords)]
    if not isinstance(source, nn.Module):
        return [getattr(source, "__qualname__", type(source).__name__), code_digest(source)]
    return [
        [type(module).__name__, code_digest(type(module)), [f"{key}={value}" for key, value in _options(module)]]
        for module in source.modules()
    ]


def _options(module: nn.Module) -> list[tuple[str, Any]]:
    plain = {key: value for key, value in vars(module).items() if isinstance(value, int | float | str)}
    return sorted((key, value) for key, value in plain.items() if key != "training" and not key.startswith("_"))
