"""Validates an experiment's datasets, models and settings before any work starts."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from tagpipe.benchmark.communities import find_communities
from tagpipe.benchmark.dataset import Dataset
from tagpipe.benchmark.questions import untrained_control
from tagpipe.benchmark.results import Cell, Result
from tagpipe.benchmark.runs import RunSpec
from tagpipe.config.component import Context
from tagpipe.config.method_name import MethodName
from tagpipe.config.model_spec import GIVEN, split_name
from tagpipe.config.plan import CONTROLS, Plan
from tagpipe.config.settings import merged
from tagpipe.data.domains import domains_of
from tagpipe.data.graph import Split, TextGraph
from tagpipe.data.shift import Shift
from tagpipe.data.sources import load_graph
from tagpipe.data.splits import NO_LABELS, TooFewLabelsError, make_split, warn_of_rare_classes
from tagpipe.features.encoders.callable import Encoder
from tagpipe.graph.method import Method
from tagpipe.heads.base import Head
from tagpipe.pipeline.encoded import EncodedGraph
from tagpipe.pipeline.features import Model, stored_specs
from tagpipe.pipeline.resolution import repeated, resolve_settings
from tagpipe.runtime.devices import choose_device
from tagpipe.runtime.errors import TagpipeError, log, recorded_warnings


class Study:
    def __init__(
        self,
        plan: Plan,
        sources: Sequence[Any] = (),
        models: Sequence[str | Encoder] = (),
        record: Result | None = None,
        *,
        edges: Any = None,
        labelled: bool = True,
        needs_score: bool = True,
    ) -> None:
        """`sources`, `models` and `edges` stand in for the plan's, and may be objects.

        A `record` is a result to repeat. Unless `labelled`, no splits are made. Unless it `needs_score`, a graph with
        too few labels for its split goes without one.
        """
        self.plan, self._recorded = plan, record.cells if record else []
        self._labelled, self._needs_score = labelled, needs_score
        self.device = choose_device(plan.device)
        self._method_names = {MethodName.parse(method): name for method, name in map(split_name, plan.methods)}
        self._model_names: dict[str, str | None] = {}
        self._model_warnings: dict[tuple[str, str], list[str]] = defaultdict(list)  # by graph and model
        self.methods = list(dict.fromkeys([*self._method_names, *map(MethodName.parse, CONTROLS * plan.controls)]))
        self._resolved: dict[tuple[str, str, MethodName], Any] = {}
        if not (sources or plan.data):
            raise TagpipeError(
                "No graph was given. Name one, such as scipy-docs, or a folder with nodes.csv and edges.csv."
            )
        self._check_settings()
        graphs = _load_all(sources or plan.data, plan, edges)
        self.datasets = [dataset for graph in graphs for dataset in self._datasets(graph, models)]
        for dataset, *_ in self.by_graph():
            for model in dataset.models:
                with recorded_warnings() as warnings:
                    model.check(dataset.graph, self.device)
                self._model_warnings[dataset.graph.name, model.label] += warnings

    def by_graph(self) -> list[list[Dataset]]:
        """Return each graph's datasets, which differ only in their split."""
        return [list(own) for _, own in groupby(self.datasets, lambda dataset: dataset.graph.name)]

    def communities(self) -> dict[str, np.ndarray]:
        graphs = [own[0].graph for own in self.by_graph() if own[0].graph.edges.size]
        return {graph.name: find_communities(len(graph), graph.edges) for graph in graphs}

    def _check_settings(self) -> None:
        """On no graph in particular, so that a mistake does not wait for one to be read."""
        plan, used = self.plan, set[str]()
        self.classes: dict[MethodName, type[Method]] = {}
        self.heads: dict[MethodName, type[Head]] = {}
        self._needing_domains, self.trained = [], list[MethodName]()
        for method in self.methods:  # which grows by the untrained controls
            settings = resolve_settings(method, Context(plan.preset), *self.changes("", "", method))
            used |= type(settings).model_fields.keys() - settings.unused()
            (self.classes[method],) = settings.components_of(Method)
            (self.heads[method],) = settings.components_of(Head)
            self._needing_domains += [method] * self.classes[method].needs_domains(settings)
            if getattr(settings, "epochs", 0):
                self.trained.append(method)
                control = untrained_control(method, plan.method_settings.get(str(method), {}), plan.settings)
                self.methods += [control] * (plan.controls and control not in self.methods)
        if self._needing_domains and not (plan.domains or plan.is_shifted):
            raise TagpipeError(
                f"{self._needing_domains[0]} needs domains. Give --domains a column, `degree` or `words`."
            )
        if NO_LABELS in (plan.splits or [plan.split]):
            self._check_no_labels()
        if idle := [key for key in merged(plan.settings) if key not in used]:
            log.warning("No method here uses the setting %s.", ", ".join(idle))

    def _check_no_labels(self) -> None:
        if not any(self.can_run(method, NO_LABELS) for method in self.methods):
            raise TagpipeError(
                f"Under {NO_LABELS} only the class names are known, and the probe cannot use them. Add --set "
                "head=ensemble, or name a method such as gca+ifl:head=ensemble."
            )
        if left_out := [str(method) for method in self.methods if not self.can_run(method, NO_LABELS)]:
            log.info("These need labels, and are left out under %s: %s.", NO_LABELS, ", ".join(left_out))

    def can_run(self, method: MethodName, split: str) -> bool:
        return split != NO_LABELS or (self.heads[method].takes_any_labels and self.classes[method].kind != "supervised")

    def _datasets(self, graph: TextGraph, models: Sequence[str | Encoder]) -> Iterator[Dataset]:
        plan = self.plan
        if len(graph) < 2:
            raise TagpipeError(f"{graph.name} has one node. Training needs at least two.")
        if any(cell.data == graph.name and cell.data_fingerprint != graph.fingerprint for cell in self._recorded):
            raise TagpipeError(
                f"{graph.name} has changed since that result was made. Restore it, or run without the record."
            )
        wanted: Sequence[str | Encoder | None] = models or plan.models or [GIVEN if plan.features else None]
        named = [split_name(model) if isinstance(model, str) else (model, None) for model in wanted]
        chosen = [self._pinned(Model.of(model, graph, plan.model_options), graph) for model, _ in named]
        labels = [model.label for model in chosen]
        self._model_names |= {label: name for label, (_, name) in zip(labels, named, strict=True)}
        names = [name for _, name in named if name]
        if twice := [each for group in (labels, names) for each in group if group.count(each) > 1]:
            raise TagpipeError(f"Two of the models are both called {twice[0]!r}. Remove or rename one.")
        shift = Shift.of(graph, plan) if plan.is_shifted else None
        domains = shift.domains if shift else domains_of(graph, plan.domains) if plan.domains else None
        if self._needing_domains and domains is not None and domains.max() == 0:
            raise TagpipeError(
                f"{self._needing_domains[0]} needs at least two domains, and {graph.name} has one. Name more."
            )
        visible = graph.only(shift.source) if shift and plan.hide_other_domains else None
        for name in dict.fromkeys(plan.splits or [plan.split]):
            with recorded_warnings() as warnings:
                splits = self._splits(graph, name, shift)
            for kind in self.classes.values():
                kind.check_labels(all(splits.values()))
            shown = name if all(splits.values()) else "none"
            yield Dataset(graph, chosen, splits, domains, shift, visible, shown, (*graph.warnings, *warnings))

    def _splits(self, graph: TextGraph, name: str, shift: Shift | None) -> dict[int, Split | None]:
        plan = self.plan
        if graph.classes and self._labelled:
            warn_of_rare_classes(graph)
            try:
                return {seed: (shift.split if shift else make_split)(graph, name, seed) for seed in plan.seeds}
            except TooFewLabelsError as error:
                if self._needs_score:
                    raise
                log.warning("There is no test score, and the saved pipeline uses all labels. %s", error)
        return dict.fromkeys(plan.seeds)

    def _pinned(self, model: Model, graph: TextGraph) -> Model:
        """At the revisions, number types and prefixes of the record."""
        cell = next((c for c in self._recorded if (c.data, c.model) == (graph.name, model.label) and c.runs), None)
        if cell is None:
            return model
        pinned = stored_specs(model.specs, cell.runs[0].features)
        kept = {"revision", "dtype", "prompt_name"}  # `--layer auto` must choose again for each seed
        specs = [spec.updated(**own.model_dump(include=kept)) for spec, own in zip(model.specs, pinned, strict=True)]
        return replace(model, specs=specs)

    def changes(self, data: str, model: str, method: MethodName) -> list[Mapping[str, Any]]:
        # A record holds every setting, so it repeats also after a preset has changed, or with other free memory.
        cells = [cell for cell in self._recorded if (cell.data, cell.method) == (data, str(method))]
        record = min(cells, key=lambda cell: cell.model != model, default=None)
        recorded = repeated(method, record.settings) if record else {}
        return [recorded, self.plan.method_settings.get(str(method), {}), self.plan.settings]

    def encoded(self, dataset: Dataset, model: Model) -> Iterator[tuple[int, EncodedGraph]]:
        """Yield each seed's features, and keep the warnings of encoding for the model's cells."""
        seeds = dataset.encoded(model, self.device)
        for _ in dataset.splits:
            with recorded_warnings() as warnings:
                encoded = next(seeds)
            self._model_warnings[dataset.graph.name, model.label] += warnings
            yield encoded

    def spec(self, dataset: Dataset, encoded: EncodedGraph, method: MethodName, seed: int) -> RunSpec:
        """The settings are resolved at a cell's first call, which every process must make, and kept from then on."""
        model = encoded.features.model
        cell = self.empty_cell(dataset, model, method)

        def has_checkpoint(settings: Any) -> bool:
            specs = (
                RunSpec(own, encoded, cell.updated(split=own.split_name), settings, each)
                for own in self.datasets
                if own.graph is dataset.graph
                for each in own.splits
            )
            return any(spec.checkpoint().exists() for spec in specs)

        if (key := (dataset.graph.name, model.label, method)) not in self._resolved:
            self._resolved[key] = encoded.settings_for(method, self.plan.preset, self.changes(*key), has_checkpoint)
        cell = cell.updated(settings=self._resolved[key].recorded())
        return RunSpec(dataset, encoded, cell, self._resolved[key], seed)

    def empty_cell(self, dataset: Dataset, model: Model, method: MethodName) -> Cell:
        graph = dataset.graph
        return Cell(
            data=graph.name,
            model=model.label,
            method=str(method),
            kind=self.classes[method].kind,
            uses_edges=self.classes[method].uses_edges or self.heads[method].learns_from_unlabelled,
            model_name=self._model_names[model.label],
            method_name=self._method_names.get(method),
            split=dataset.split_name,
            data_fingerprint=graph.fingerprint,
            domains=self.plan.domains,
            roles=dataset.shift.roles.updated(hidden=self.plan.hide_other_domains) if dataset.shift else None,
            warnings=list(dict.fromkeys([*dataset.warnings, *self._model_warnings[graph.name, model.label]])),
        )


def _load_all(sources: Sequence[Any], plan: Plan, edges: Any) -> list[TextGraph]:
    """Graphs that share a name, as those from memory do, are numbered."""
    graphs = [load_graph(source, plan.reading, edges) for source in sources]
    names = [graph.name for graph in graphs]
    return [
        replace(graph, name=f"{graph.name}-{number}") if names.count(graph.name) > 1 else graph
        for number, graph in enumerate(graphs, 1)
    ]
