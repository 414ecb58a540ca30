"""A plan held against its graphs and models: everything that can be checked is checked before any work starts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tagpipe.benchmark.results import Cell, Result
from tagpipe.benchmark.subject import Prepared, Subject
from tagpipe.config.model_spec import GIVEN
from tagpipe.config.plan import Plan
from tagpipe.config.presets import merged, resolve_settings
from tagpipe.config.settings import CONTROLS, SUPERVISED, MethodName, Settings
from tagpipe.data.domains import domains_of
from tagpipe.data.graph import Split, TextGraph
from tagpipe.data.shift import Shift
from tagpipe.data.sources import load_graph
from tagpipe.data.splits import make_split, warn_of_rare_classes
from tagpipe.features.encoders.callable import Encoder
from tagpipe.pipeline.features import Model, featurise
from tagpipe.pipeline.sizing import Size, described, estimate, fitted_to
from tagpipe.runtime.devices import choose_device, free_memory
from tagpipe.runtime.errors import TagpipeError, log
from tagpipe.runtime.processes import process_group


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
        self._sized: dict[tuple[str, str, MethodName], Settings] = {}
        self._free: dict[tuple[str, str], int] = {}
        self._needs_domains = False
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
            settings = resolve_settings(plan.preset, method, "", 0, *self._changes("", "", method))
            used |= settings.used_by(method, at_default=True).keys()
            self._needs_domains |= "nap" in method.corrections or "removed_share" in settings.used_by(method)
        if self._needs_domains and not (plan.domains or plan.is_shifted):
            raise TagpipeError("NaP needs a domain for each node. Give --domains a column, `degree` or `words`.")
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
        shift = Shift.of(graph, plan) if plan.is_shifted else None
        splits: dict[int, Split | None] = dict.fromkeys(plan.seeds)
        if graph.classes and self._labelled:
            warn_of_rare_classes(graph)
            splits = {seed: (shift.split if shift else make_split)(graph, plan.split, seed) for seed in plan.seeds}
        elif supervised := [method.base for method in self.methods if method.base in SUPERVISED]:
            raise TagpipeError(f"{supervised[0]} is trained on labels, and has none here. Choose another method.")
        domains = shift.domains if shift else domains_of(graph, plan.domains) if plan.domains else None
        if self._needs_domains and domains is not None and domains.max() == 0:
            raise TagpipeError(f"NaP needs at least two domains to train on, and {graph.name} has one. Name more.")
        visible = graph.only(shift.source) if shift and plan.hide_other_domains else None
        return Subject(graph, chosen, splits, domains, shift, visible)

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

    def _changes(self, data: str, model: str, method: MethodName) -> list[Mapping[str, Any]]:
        # A record holds every setting, so it repeats also after a preset has changed, or with other free memory.
        cells = [cell for cell in self._recorded if (cell.data, cell.method) == (data, str(method))]
        record = min(cells, key=lambda cell: cell.model != model, default=None)
        recorded = {"batch_size": 0, "precision": "float32"} | record.settings if record else {}
        return [recorded, self.plan.method_settings.get(str(method), {}), self.plan.settings]

    def _resolve(self, subject: Subject, model: str, method: MethodName, chosen: Mapping[str, Any]) -> Settings:
        name, anchors = subject.graph.name, len(subject.shift.source if subject.shift else subject.graph)
        return resolve_settings(self.plan.preset, method, name, anchors, chosen, *self._changes(name, model, method))

    def settings(self, prepared: Prepared, method: MethodName) -> Settings:
        """The way of training is chosen at the first call, which every process must make, and is kept from then on."""
        subject, model = prepared.subject, prepared.features.model.label
        graph = subject.visible or subject.graph
        if (key := (graph.name, model, method)) in self._sized:
            return self._sized[key]
        if key[:2] not in self._free:  # read once, so that it is the same for all methods
            self._free[key[:2]] = min(process_group().gather(free_memory(self.device)))
        free = self._free[key[:2]]
        size = Size(len(graph), graph.edges.shape[1], prepared.features.columns, free)
        asked = merged(*self._changes(*key), dict(method.changes))
        resolve = partial(self._resolve, subject, model, method)
        settings = self._sized[key] = fitted_to(size, self.device, method, asked, resolve)
        if method.base not in CONTROLS:
            need = estimate(size, self.device, method, settings)
            gigabytes = max(need / 1e9, 0.1)
            plan = f"{graph.name}, {method}: training {described(method, settings)}, in about {gigabytes:.1f} GB"
            if need > free:
                log.warning("%s, but only %.1f GB are free. Lower hidden, or batch_size.", plan, free / 1e9)
            else:
                log.info("%s.", plan)
        return settings

    def prepare(self, subject: Subject, model: Model) -> Iterator[tuple[int, Prepared]]:
        """Each seed's features. The language model has been released by the time they are yielded.

        `--layer auto` is chosen anew for each seed, since one seed's validation nodes are another's test nodes.
        """
        prepared = None
        for seed, split in subject.splits.items():
            fixed = model.with_layers(subject.graph, split, self.device)
            if prepared is None or prepared.features.model != fixed:
                # Hidden nodes are encoded apart, so that neither TF-IDF nor a prompt that quotes neighbours sees them.
                tfidf = prepared.features.tfidf if prepared else None
                visible = featurise(subject.visible, fixed, self.device, tfidf) if subject.visible else None
                features = featurise(subject.graph, fixed, self.device, visible.tfidf if visible else tfidf)
                prepared = Prepared(subject, features, self.device, visible)
            yield seed, prepared

    def empty_cell(self, subject: Subject, model: Model, method: MethodName) -> Cell:
        graph = subject.graph
        return Cell(
            data=graph.name,
            model=model.label,
            method=str(method),
            split=self.plan.split if graph.classes else "none",
            data_fingerprint=graph.fingerprint,
            settings=self._resolve(subject, model.label, method, {}).used_by(method),
            domains=self.plan.domains,
            roles=subject.shift.roles.updated(hidden=self.plan.hide_other_domains) if subject.shift else None,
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
