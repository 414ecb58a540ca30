"""A user's PyG network as a backbone."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from tagpipe.config.component import code_digest
from tagpipe.config.registry import BACKBONES
from tagpipe.graph.nn.backbone import Backbone
from tagpipe.graph.nn.views import View
from tagpipe.ops.sparse import Sparse
from tagpipe.runtime.errors import TagpipeError, first_line
from tagpipe.runtime.files import digest

Network: TypeAlias = nn.Module | Callable[[int, int], nn.Module]


class PyGBackbone(Backbone):
    """Calls the network that is registered under `settings.backbone` on each view. Edge weights are not passed."""

    class Settings(Backbone.Settings):
        def unused(self) -> set[str]:
            return {"precision", "hidden"} if isinstance(BACKBONES[self.backbone], nn.Module) else {"precision"}

    def __init__(self, in_channels: int, settings: Settings) -> None:
        super().__init__(in_channels, settings)
        source = BACKBONES[settings.backbone]
        try:
            self.network = deepcopy(source).cpu() if isinstance(source, nn.Module) else source(in_channels, self.width)
            with torch.no_grad():  # this also builds any lazy layer
                self.width = self.network.eval()(torch.zeros(2, in_channels), torch.tensor([[0, 1], [1, 0]])).shape[1]
        except (TypeError, RuntimeError, AttributeError) as error:
            raise TagpipeError(
                f"The backbone {settings.backbone} failed on {in_channels} feature columns: {first_line(error)}. "
                "Give a network that is called as network(x, edge_index), with in_channels=-1, or a function from "
                "(in_channels, hidden) to one."
            ) from error
        for module in reversed(list(self.network.train().modules())):  # so that the seed decides the weights
            getattr(module, "reset_parameters", lambda: None)()

    def forward(self, x: Tensor | Sparse, view: View) -> Tensor:
        x = x.to_dense() if isinstance(x, Sparse) else x
        x = x if view.columns is None else x * view.columns
        x = x if view.shuffle is None else x.index_select(0, view.shuffle)
        hops = view.hops(1)  # in a sampled subgraph, the outermost hop has neighbours for every node that needs them
        target, source = hops[0].pattern.row, hops[0].pattern.column
        edge_index = torch.stack([source, target])[:, (hops[0].values != 0) & (source != target)]
        return self.network(x, edge_index)[: hops[-1].shape[0]]


def backbone_class(name: str) -> type[Backbone]:
    """Return the registered class, or the one that wraps a registered PyG network."""
    source = BACKBONES[name]
    return source if isinstance(source, type) and issubclass(source, Backbone) else PyGBackbone


def network_fingerprint(name: str) -> str:
    """Return what `Component.fingerprint` does, for a registered PyG network."""
    return f"{PyGBackbone.version}+{digest(_description(BACKBONES[name]))[:8]}"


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
