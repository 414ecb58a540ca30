"""One graph with what every cell on it shares, and one model's features of it as the methods get them."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch

from tagpipe.benchmark.fitting import Fit, Watch, fit
from tagpipe.config.settings import MethodName, Settings
from tagpipe.data.graph import Split, TextGraph
from tagpipe.data.shift import Shift
from tagpipe.features.scaling import Scaler
from tagpipe.graph.checkpoint import CheckpointFile
from tagpipe.graph.inputs import Inputs
from tagpipe.pipeline.features import Features, Model
from tagpipe.runtime.devices import CPU


@dataclass(frozen=True, eq=False)
class Subject:
    graph: TextGraph
    models: list[Model]
    splits: dict[int, Split | None]  # by seed; None on a graph without labels
    domains: np.ndarray | None  # under shift, of the source nodes
    shift: Shift | None = None
    visible: TextGraph | None = None  # the source nodes' own graph, if the others are hidden


@dataclass(frozen=True, eq=False)
class Prepared:
    subject: Subject
    features: Features
    device: torch.device
    visible: Features | None = None
    _inputs: dict[torch.device, Inputs] = field(default_factory=dict)

    @cached_property
    def scaler(self) -> Scaler:
        return (self.visible or self.features).fit_scaler()

    def inputs(self, settings: Settings) -> Inputs:
        """For mini-batches they stay in the host's memory."""
        device, subject = CPU if settings.batch_size else self.device, self.subject
        if device not in self._inputs:
            visible = None
            if self.visible and subject.visible:
                x = self.scaler(self.visible.matrices)
                visible = Inputs.on(device, x, subject.visible.edge_index, subject.domains)
            x, anchors = self.scaler(self.features.matrices), subject.shift.source if subject.shift else None
            self._inputs[device] = Inputs.on(device, x, subject.graph.edge_index, subject.domains, anchors, visible)
        return self._inputs[device]

    def fit(
        self,
        method: MethodName,
        settings: Settings,
        seed: int,
        checkpoint: CheckpointFile | None = None,
        watch: Watch | None = None,
    ) -> Fit:
        y, split = self.subject.graph.y, self.subject.splits[seed]
        return fit(
            self.inputs(settings),
            y,
            split,
            method,
            settings,
            seed,
            device=self.device,
            checkpoint=checkpoint,
            watch=watch,
        )
