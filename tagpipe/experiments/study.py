"""A plan held against its graphs and models: everything that can be checked is checked before any work starts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from tagpipe.core.devices import choose_device
from tagpipe.core.errors import TagpipeError, log
from tagpipe.core.model_spec import GIVEN
from tagpipe.core.plan import Plan
from tagpipe.core.presets import resolve_settings
from tagpipe.core.results import Cell, Result
from tagpipe.core.settings import CONTROLS, MethodName, Settings
from tagpipe.core.types import Split, TextGraph
from tagpipe.data.domains import domains_of
from tagpipe.data.sources import load_graph
from tagpipe.data.splits import make_split, warn_of_rare_classes
from tagpipe.experiments.featurise import Features, Model, featurise
from tagpipe.features.opaque import Encoder
from tagpipe.graph.inputs import Inputs


@dataclass(frozen=True, eq=False)
class Subject:
    """One graph, with what every cell on it shares."""

    graph: TextGraph
    models: list[Model]
    splits: dict[int, Split | None]  # by seed; None on a graph without labels
    domains: np.ndarray | None


@dataclass(frozen=True, eq=False)
class Prepared:
    """One model's features of one graph."""

    subject: Subject
    features: Features
    device: torch.device

    @cached_property
    def inputs(self) -> Inputs:
        x = self.features.scaler(self.features.matrices)
        return Inputs.on(self.device, x, self.subject.graph.edge_index, self.subject.domains)


class Study:
    def __init__(
        self,
        plan: Plan,
        sources: Sequence[Any] = (),
        models: Sequence[str | Encoder] = (),
        record: Result | None = None,
        labelled: bool = True,
    ) -> None:
        """`sources` and `models` stand in for the plan's, and may be objects.

        A `record` is a result to repeat. Unless `labelled`, no splits are made.
        """
        self.plan, self._recorded, self._labelled = plan, record.cells if record else [], labelled
        self.device = choose_device(plan.device)
        names = dict.fromkeys([*plan.methods, *(CONTROLS if plan.controls else ())])
        self.methods = [MethodName.parse(name) for name in names]
        if any("nap" in method.corrections for method in self.methods) and not plan.domains:
            raise TagpipeError("NaP needs a domain for each node. Give --domains a column, `degree` or `words`.")
        if not (sources or plan.data):
            raise TagpipeError(
                "No graph was given. Name one, such as scipy-docs, or a folder with nodes.csv and edges.csv."
            )
        self._check_settings()
        self.subjects = [self._subject(graph, models) for graph in _load_all(sources or plan.data, plan)]
        for subject in self.subjects:
            for model in subject.models:
                model.check(subject.graph, self.device)

    def _check_settings(self) -> None:
        plan, used = self.plan, set[str]()
        for method in self.methods:
            own = plan.method_settings.get(str(method), {})
            used |= resolve_settings(plan.preset, method, "", 0, own, plan.settings).used_by(method).keys()
        if idle := [key for key in plan.settings if key.replace("-", "_") not in used]:
            log.warning("No method here uses the setting %s.", ", ".join(idle))

    def _subject(self, graph: TextGraph, models: Sequence[str | Encoder]) -> Subject:
        plan = self.plan
        if len(graph) < 2:
            raise TagpipeError(f"{graph.name} has one node. Training needs at least two.")
        if any(cell.data == graph.name and cell.data_fingerprint != graph.fingerprint for cell in self._recorded):
            raise TagpipeError(
                f"{graph.name} has changed since that result was made. Restore it, or run without the record."
            )
        wanted: Sequence[str | Encoder | None] = models or plan.models or [GIVEN if plan.features else None]
        chosen = [self._pinned(Model.of(model, graph, plan.model_options), graph) for model in wanted]
        labels = [model.label for model in chosen]
        if repeated := [label for label in labels if labels.count(label) > 1]:
            raise TagpipeError(f"Two of the models are both called {repeated[0]!r}. Remove or rename one.")
        splits: dict[int, Split | None] = dict.fromkeys(plan.seeds)
        if graph.classes and self._labelled:
            warn_of_rare_classes(graph)
            splits = {seed: make_split(graph, plan.split, seed) for seed in plan.seeds}
        return Subject(graph, chosen, splits, domains_of(graph, plan.domains) if plan.domains else None)

    def _pinned(self, model: Model, graph: TextGraph) -> Model:
        """At the revisions and number types of the record."""
        cell = next((c for c in self._recorded if (c.data, c.model) == (graph.name, model.label) and c.runs), None)
        if cell is None:
            return model
        specs = [
            spec.updated(revision=recipe["revision"], dtype=recipe["dtype"])
            if recipe.get("kind") == "checkpoint"
            else spec
            for spec, recipe in zip(model.specs, cell.runs[0].features, strict=True)
        ]
        return replace(model, specs=specs)

    def settings(self, graph: TextGraph, method: MethodName) -> Settings:
        # A record holds every setting, so it repeats also after a preset has changed.
        recorded = next((c.settings for c in self._recorded if (c.data, c.method) == (graph.name, str(method))), {})
        own = self.plan.method_settings.get(str(method), {})
        return resolve_settings(self.plan.preset, method, graph.name, len(graph), recorded, own, self.plan.settings)

    def prepare(self, subject: Subject, model: Model) -> Iterator[tuple[int, Prepared]]:
        """Each seed's features. The language model has been released by the time they are yielded.

        `--layer auto` is chosen anew for each seed, since one seed's validation nodes are another's test nodes.
        """
        prepared = None
        for seed, split in subject.splits.items():
            fixed = model.with_layers(subject.graph, split, self.device)
            if prepared is None or prepared.features.model != fixed:
                tfidf = prepared and prepared.features.tfidf
                prepared = Prepared(subject, featurise(subject.graph, fixed, self.device, tfidf), self.device)
            yield seed, prepared

    def empty_cell(self, subject: Subject, model: Model, method: MethodName) -> Cell:
        graph = subject.graph
        return Cell(
            data=graph.name,
            model=model.label,
            method=str(method),
            split=self.plan.split if graph.classes else "none",
            data_fingerprint=graph.fingerprint,
            settings=self.settings(graph, method).used_by(method),
            domains=self.plan.domains if "nap" in method.corrections else None,
            warnings=list(graph.warnings),
        )


def _load_all(sources: Sequence[Any], plan: Plan) -> list[TextGraph]:
    """Graphs that share a name, as those from memory do, are numbered."""
    graphs = [load_graph(source, plan.reading) for source in sources]
    names = [graph.name for graph in graphs]
    return [
        replace(graph, name=f"{graph.name}-{number}") if names.count(graph.name) > 1 else graph
        for number, graph in enumerate(graphs, 1)
    ]
