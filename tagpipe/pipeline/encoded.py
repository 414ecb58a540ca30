"""A graph with one model's features, ready for any method. A benchmark shares it among its methods and seeds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import psutil
import torch

from tagpipe.config.component import Context, Preset
from tagpipe.config.method_name import MethodName
from tagpipe.config.model_spec import GIVEN, TFIDF
from tagpipe.data.graph import TextGraph
from tagpipe.features.scaling import Scaler, Scaling
from tagpipe.graph.inputs import Inputs
from tagpipe.pipeline.features import Features
from tagpipe.pipeline.sizing import GraphSize, sized_settings
from tagpipe.runtime.arrays import UNLABELLED, Matrix
from tagpipe.runtime.devices import CPU, free_memory
from tagpipe.runtime.processes import process_group


@dataclass(frozen=True, eq=False)
class EncodedGraph:
    graph: TextGraph
    features: Features
    device: torch.device
    domains: np.ndarray | None = None  # one for each anchor
    anchors: np.ndarray | None = None  # the nodes that a loss sees; None is all
    visible: "EncodedGraph | None" = None  # the anchors' own graph, if training may see nothing else
    extras: dict[Any, Any] = field(default_factory=dict)  # what `extras_for` has computed
    _scaled: dict[Scaling, tuple[Scaler, Matrix]] = field(default_factory=dict)
    _inputs: dict[tuple[Scaling, torch.device], Inputs] = field(default_factory=dict)

    def settings_for(
        self,
        method: MethodName,
        preset: Preset,
        changes: Sequence[Mapping[str, Any]],
        has_checkpoint: Callable[[Any], bool] = lambda settings: False,
    ) -> Any:
        """Resolve a method's settings for this graph. Every process must make the same calls."""
        own = all(recipe["model"] == GIVEN for recipe in self.features.recipes)
        context = Context(preset, self.graph.name, len(self.graph if self.anchors is None else self.anchors), own)
        return sized_settings(method, context, changes, self._size, self.device, has_checkpoint)

    @cached_property
    def _size(self) -> GraphSize:
        """The free memory is read once, so that it is the same for all methods."""
        graph, free = (self.visible or self).graph, min(process_group().gather(free_memory(self.device)))
        labels, held = int(np.count_nonzero(graph.y != UNLABELLED)), psutil.Process().memory_info().rss
        return GraphSize(len(graph), graph.edges.shape[1], self.features.columns, free, labels, held)

    def scaled(self, scaling: Scaling) -> tuple[Scaler, Matrix]:
        if scaling not in self._scaled:
            blocks, standardise = self.features.matrices, [each["model"] != TFIDF for each in self.features.recipes]
            scaler = self.visible.scaled(scaling)[0] if self.visible else Scaler.fit(blocks, standardise, scaling)
            self._scaled[scaling] = scaler, scaler(blocks)
        return self._scaled[scaling]

    def inputs(self, settings: Any) -> Inputs:
        """What pre-training is given."""
        key = settings.scaling, inputs_device(settings, self.device)
        if key not in self._inputs:
            (scaler, x), visible = (
                self.scaled(settings.scaling),
                self.visible.inputs(settings) if self.visible else None,
            )
            edge_index = self.graph.edge_index
            self._inputs[key] = Inputs.on(
                key[1], x, edge_index, self.domains, self.anchors, visible, scaler.standardised
            )
        return self._inputs[key]


def inputs_device(settings: Any, device: torch.device) -> torch.device:
    """For mini-batches, the graph stays in the host's memory."""
    return CPU if getattr(settings, "batch_size", 0) else device
