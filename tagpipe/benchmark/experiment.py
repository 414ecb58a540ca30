"""A grid of pipelines over tasks. Making one checks all its graphs, models and settings, and then chooses `--fast`."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from tagpipe.benchmark.questions import untrained_control
from tagpipe.benchmark.reading_controls import ReadingControl, find_controls
from tagpipe.benchmark.results import Cell, Result
from tagpipe.benchmark.runs import RunSpec
from tagpipe.benchmark.tasks import TASKS, Task
from tagpipe.benchmark.tasks.nodes import NO_SPLIT
from tagpipe.config.component import Context
from tagpipe.config.method_name import MethodName
from tagpipe.config.migrations import repeatable
from tagpipe.config.model_spec import split_name
from tagpipe.config.plan import CONTROLS, LINK_CONTROLS, Plan
from tagpipe.config.settings import merged
from tagpipe.data.graph import TextGraph
from tagpipe.data.sources import load_graph
from tagpipe.data.splits import NO_LABELS
from tagpipe.features.encoders.callable import Encoder
from tagpipe.pipeline.embedder import check_trainable
from tagpipe.pipeline.featurizer import Featurizer, pinned_specs
from tagpipe.pipeline.resolution import resolve_settings
from tagpipe.pipeline.run_settings import RunSettings, StageSettings
from tagpipe.pipeline.sizing import GraphSize, sized_settings
from tagpipe.runtime.devices import choose_device, is_planning
from tagpipe.runtime.errors import TagpipeError, log, recorded_warnings


class Experiment:
    """`sources`, `models` and `edges` stand in for the plan's, and may be objects. A `record` is a result to repeat.

    Attributes:
        methods: Each method's settings on no graph in particular, with the controls after those that were asked for.
        tasks: For each graph, by its name, a task for each split.
        featurizers: For each graph, an unfitted one for each model.
    """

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
        self.plan = plan
        self.device = choose_device(plan.device)
        self._recorded = record.cells if record else []
        self._method_names = {MethodName.parse(method): name for method, name in map(split_name, plan.methods)}
        self._model_names: dict[tuple[str, str], str | None] = {}  # by graph and model
        self._model_warnings: dict[tuple[str, str], list[str]] = defaultdict(list)  # by graph and model
        self._controls: dict[tuple[str, str], ReadingControl] = {}  # by graph and model
        self._sized: dict[tuple[str, str, MethodName], RunSettings] = {}  # by graph, model and method
        if not (sources or plan.data):
            raise TagpipeError(
                "No graph was given. Name one, such as scipy-docs, or a folder with nodes.csv and edges.csv."
            )
        self.methods = self._resolve_methods()
        splits = list(dict.fromkeys(plan.splits or [plan.split]))
        if NO_LABELS in splits:
            self._check_no_labels()
        self.tasks: dict[str, list[Task]] = {}
        self.featurizers: dict[str, list[Featurizer]] = {}
        for graph in _load_all(sources or plan.data, plan, edges):
            if any(cell.data == graph.name and cell.data_fingerprint != graph.fingerprint for cell in self._recorded):
                raise TagpipeError(
                    f"{graph.name} has changed since that result was made. Restore it, or run without the record."
                )
            tasks = [TASKS[plan.task].of(graph, plan, split if labelled else NO_SPLIT, needs_score) for split in splits]
            for settings in self.methods.values():
                check_trainable(settings, graph, tasks[0].domains, all(task.splits for task in tasks))
            self.tasks[graph.name] = tasks
            self.featurizers[graph.name] = self._checked_featurizers(graph, models or plan.models or [None])
        for name, featurizers in self.featurizers.items() if not is_planning() else ():
            graph = self.tasks[name][0].seen_by_every_seed()
            self.featurizers[name] = [featurizer.with_fast_recipes(graph) for featurizer in featurizers]

    def _resolve_methods(self) -> dict[MethodName, RunSettings]:
        plan, resolved = self.plan, dict[MethodName, RunSettings]()
        controls = (*CONTROLS, *LINK_CONTROLS) if plan.task == "links" else CONTROLS
        names = [*self._method_names, *map(MethodName.parse, controls if plan.controls else ())]
        for name in names:  # which grows by the untrained controls
            settings = resolved[name] = resolve_settings(name, Context(plan.preset), *self.changes("", "", name))
            _check_fits(settings, plan)
            if plan.controls and settings.trains:
                names.append(untrained_control(name, plan.method_settings.get(str(name), {}), plan.settings))
        used = {key for settings in resolved.values() for key in settings.recorded()}
        if idle := [key for key in merged(plan.settings) if key not in used]:
            log.warning("No method here uses the setting %s.", ", ".join(idle))
        return resolved

    def _check_no_labels(self) -> None:
        left_out = [str(method) for method in self.methods if not self.can_run(method, NO_LABELS)]
        if len(left_out) == len(self.methods):
            raise TagpipeError(
                f"Under {NO_LABELS} only the class names are known, and the probe cannot use them. Add --set "
                "head=ensemble, or name a method such as gca+ifl:head=ensemble."
            )
        if left_out:
            log.info("These need labels, and are left out under %s: %s.", NO_LABELS, ", ".join(left_out))

    def can_run(self, method: MethodName, split: str) -> bool:
        components = self.methods[method].components
        return split != NO_LABELS or (components.head.takes_any_labels and components.method.kind != "supervised")

    def _checked_featurizers(self, graph: TextGraph, models: Sequence[str | Encoder | None]) -> list[Featurizer]:
        named = [split_name(model) if isinstance(model, str) else (model, None) for model in models]
        featurizers, names = [], []
        for model, name in named:
            every = [Featurizer.of(model, graph, options, self.plan.device) for options in self.plan.model_options]
            variants = {each.label: each for each in every}  # TF-IDF has no layers, and a model's own layer wins
            featurizers += [self._pinned(each, graph) for each in variants.values()]
            names += [name if len(variants) == 1 else None] * len(variants)
        labels = [each.label for each in featurizers]
        if twice := [each for group in (labels, names) for each in group if each and group.count(each) > 1]:
            raise TagpipeError(f"Two of the models are both called {twice[0]!r}. Remove or rename one.")
        for featurizer in featurizers:
            with recorded_warnings() as warnings:
                featurizer.check(graph)
            self._model_warnings[graph.name, featurizer.label] += warnings
        exported = [each.exported_name(graph) for each in featurizers]
        for label, name, own in zip(labels, names, exported, strict=True):
            is_unique = [*labels, *names, *exported].count(own) == 1
            self._model_names[graph.name, label] = name or (own if is_unique else None)
        return featurizers

    def _pinned(self, featurizer: Featurizer, graph: TextGraph) -> Featurizer:
        """Pin a model to the record's revisions, number types, prefixes and `--fast`. `--layer auto` chooses again."""
        cell = next((c for c in self._recorded if (c.data, c.model) == (graph.name, featurizer.label) and c.runs), None)
        if cell is None:
            return featurizer
        pairs = zip(featurizer.specs, pinned_specs(featurizer.specs, cell.runs[0].features), strict=True)
        kept = {"revision", "dtype", "prompt_name"}
        specs = [
            pinned.updated(fast=False) if spec.fast else spec.updated(**pinned.model_dump(include=kept))
            for spec, pinned in pairs
        ]
        return replace(featurizer, specs=specs)

    def reading_controls(self, graph: str) -> list[Featurizer]:
        """Return the further models that are TF-IDF on what a language model read. A prompt's generator may run."""
        if not self.plan.controls:
            return []
        controls, warnings = find_controls(self.featurizers[graph], self.tasks[graph][0].graph)
        self._controls |= {(graph, control.featurizer.label): control for control in controls}
        for model, warning in warnings.items():
            self._model_warnings[graph, model].append(warning)
        return [control.featurizer for control in controls]

    def only(self, command: str) -> tuple[Task, Featurizer]:
        """Return the task and the featurizer of a command that takes one graph and one model."""
        if self.plan.seeds == "auto":
            raise TagpipeError(
                f"Only compare can tell when the seeds are enough. Give {command} a count, as --seeds 5."
            )
        tasks = [task for own in self.tasks.values() for task in own]
        featurizers = self.featurizers[tasks[0].graph.name]
        if len(tasks) > 1 or len(featurizers) > 1:
            raise TagpipeError(f"{command} takes one graph and one model. Run it once for each, or use compare.")
        return tasks[0], featurizers[0]

    def changes(self, data: str, model: str, method: MethodName) -> list[Mapping[str, Any]]:
        # A record holds every setting, so it repeats also after a preset has changed, or with other free memory.
        cells = [cell for cell in self._recorded if (cell.data, cell.method) == (data, str(method))]
        record = min(cells, key=lambda cell: cell.model != model, default=None)
        recorded = repeatable(record.settings) if record else {}
        return [recorded, self.plan.method_settings.get(str(method), {}), self.plan.settings]

    def runs(
        self,
        tasks: Sequence[Task],
        featurizer: Featurizer,
        wanted: Callable[[Task, MethodName, int], bool] | None = None,
    ) -> Iterator[list[RunSpec]]:
        """Yield, for each seed and method, its runs under the tasks of one graph. Every process must take them all.

        `wanted` picks some by their task, method and seed. The language model has been released by the time they are
        yielded. `--layer auto` is chosen anew for each seed, whose validation nodes are another's test nodes.
        """
        graph = tasks[0].graph
        context = Context(self.plan.preset, graph.name, len(tasks[0].anchors), featurizer.is_given)
        fitted: dict[str, Featurizer] = {}  # by scaling
        fitted_for, size = None, None
        control = self._controls.get((graph.name, featurizer.label))
        cut = control and lru_cache(len(tasks))(control.cut)  # so that a task which no seed changes stays one object
        for seed in self.plan.all_seeds:
            grid = {
                method: [task for task in tasks if self.can_run(method, task.split_name)] for method in self.methods
            }
            grid = {method: [t for t in own if not wanted or wanted(t, method, seed)] for method, own in grid.items()}
            if not any(grid.values()):
                continue
            at_seed = {task: cut(task.at(seed)) if cut else task.at(seed) for task in tasks}
            first = at_seed[tasks[0]]
            chosen = first.with_layers(featurizer, seed)
            if (chosen.specs, first) != fitted_for:
                fitted_for, fitted = (chosen.specs, first), {}
            for method in filter(grid.get, grid):
                key = graph.name, featurizer.label, method
                settings = self._sized.get(key) or resolve_settings(method, context, *self.changes(*key))
                if (scaling := settings.stages.scaling) not in fitted:
                    with recorded_warnings() as warnings:
                        fitted[scaling] = first.fit_featurizer(chosen, scaling)
                    self._model_warnings[graph.name, featurizer.label] += warnings
                    if control:
                        fitted[scaling] = replace(fitted[scaling], truncated_share=control.truncated_share)
                cells = {task: self.empty_cell(task, featurizer, method) for task in grid[method]}
                runs = [
                    RunSpec(at_seed[t], fitted[scaling], cell, settings, seed, self.plan) for t, cell in cells.items()
                ]
                if key not in self._sized:
                    # The free memory is read once, so that it is the same for all methods.
                    size = size or GraphSize.of(first.visible or graph, fitted[scaling].width, self.device)
                    self._sized[key] = self._sized_settings(runs, context, size)
                yield [replace(run, settings=self._sized[key]) for run in runs]

    def _sized_settings(self, runs: Sequence[RunSpec], context: Context, size: GraphSize) -> RunSettings:
        def has_checkpoint(settings: RunSettings) -> bool:
            every = (replace(run, settings=settings, seed=seed) for run in runs for seed in self.plan.all_seeds)
            return any(run.checkpoint().exists() for run in every)

        cell, method = runs[0].cell, runs[0].settings.name
        return sized_settings(method, context, self.changes(cell.data, cell.model, method), size, has_checkpoint)

    def empty_cell(self, task: Task, featurizer: Featurizer, method: MethodName) -> Cell:
        graph, components = task.graph, self.methods[method].components
        control = self._controls.get((graph.name, featurizer.label))
        return Cell(
            data=graph.name,
            model=featurizer.label,
            method=str(method),
            kind=components.method.kind,
            uses_edges=components.method.uses_edges or components.head.learns_from_unlabelled,
            uses_features=components.method.uses_features,
            reads_like=control.model.label if control else None,
            also_reads_like=control.others if control else [],
            model_name=self._model_names.get((graph.name, featurizer.label)),
            method_name=self._method_names.get(method),
            split=task.split_name,
            data_fingerprint=graph.fingerprint,
            domains=self.plan.domains,
            roles=task.shift.roles.updated(hidden=self.plan.hide_other_domains) if task.shift else None,
            warnings=list(dict.fromkeys([*task.warnings, *self._model_warnings[graph.name, featurizer.label]])),
        )


def _check_fits(settings: RunSettings, plan: Plan) -> None:
    method, head = settings.components.method, settings.stages.head
    if plan.hide_other_domains and settings.components.head.learns_from_unlabelled:
        raise TagpipeError(f"head={head} learns from every node, so it cannot go with --hide-other-domains.")
    if plan.task != "links" and not method.uses_features:
        raise TagpipeError(f"{method.name} scores pairs of nodes, and embeds none. Use it with --task links.")
    if plan.task != "nodes" and (method.kind == "supervised" or head != StageSettings().head):
        raise TagpipeError(
            f"--task {plan.task} scores embeddings that were made without labels. Leave out "
            f"{method.name if method.kind == 'supervised' else f'head={head}'}."
        )


def _load_all(sources: Sequence[Any], plan: Plan, edges: Any) -> list[TextGraph]:
    """Graphs that share a name, as those from memory do, are numbered."""
    graphs = [load_graph(source, plan.reading, edges) for source in sources]
    names = [graph.name for graph in graphs]
    return [
        replace(graph, name=f"{graph.name}-{number}") if names.count(graph.name) > 1 else graph
        for number, graph in enumerate(graphs, 1)
    ]
