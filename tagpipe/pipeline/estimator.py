"""texts → features (cached) → graph method → embeddings → head → probabilities, as one estimator."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from tagpipe.config.component import Context, Preset
from tagpipe.config.method_name import MethodName
from tagpipe.config.model_spec import ModelOptions, model_label
from tagpipe.config.plan import DEFAULT_METHOD, DEFAULT_SPLIT, Plan
from tagpipe.data.domains import domains_of
from tagpipe.data.graph import TextGraph
from tagpipe.data.label_tables import with_labels
from tagpipe.data.labels import single_labels
from tagpipe.data.sources import load_graph
from tagpipe.features.encoders.callable import Encoder
from tagpipe.graph.checkpoint import CheckpointFile
from tagpipe.graph.method import Method
from tagpipe.graph.nn.pyg_network import Network
from tagpipe.graph.trainer import Snapshot
from tagpipe.heads.base import Head, Labels
from tagpipe.pipeline.encoded import EncodedGraph
from tagpipe.pipeline.export import fixed_layers
from tagpipe.pipeline.extras import Extras, excerpt, extras_for
from tagpipe.pipeline.features import Model, featurise, pinned_specs
from tagpipe.pipeline.fitted import Embedded, FittedState
from tagpipe.pipeline.fitting import Watch, fit_head, snapshots_of
from tagpipe.pipeline.new_data import read_like
from tagpipe.pipeline.predict import joined_labels
from tagpipe.pipeline.registration import name_of_method, named_settings
from tagpipe.pipeline.resolution import resolve_settings
from tagpipe.pipeline.saved import load_state, save_state
from tagpipe.pipeline.training_graph import TrainingGraph
from tagpipe.runtime.arguments import as_path, checks_arguments
from tagpipe.runtime.devices import choose_device
from tagpipe.runtime.errors import TagpipeError, log, unknown
from tagpipe.runtime.files import new_folder


class UnfittedError(TagpipeError, NotFittedError):
    pass


class Pipeline(BaseEstimator):
    """Encode a graph's texts, pre-train on it without labels, and fit a head on whatever labels it has.

    As in scikit-learn, the arguments are only kept, and what `fit` learns is in attributes that end in an underscore.

    Args:
        model: A model's name, such as `minilm+tfidf` or `smollm2-135m:layer=8`, or a function from texts to rows.
            By default `minilm+tfidf`, or the graph's own features if it has no texts.
        method: A name such as `gca+ifl` or `grace:epochs=50`, or a subclass of `Method`.
        head: `probe` or `ensemble`.
        backbone: A name, or a PyG network as `register` takes it. By default, the method's own.
        preset: `default` for our recipe, or `paper`.
        settings: Changes to the preset, such as `{"epochs": 50}`.
        model_options: `prompt`, `pooling`, `layer` and the other options of `encode`.
        domains: For NaP: a column, `degree` or `words`.
        seed: Fixes the initial weights and the views.
        device: `cpu`, `cuda`, `cuda:N` or `mps`. By default, the best one present.

    Attributes:
        classes_: The labels that the columns of `predict_proba` stand for.
        settings_: Every setting that the fit used.
        readout_: What `transform` returns, and the head reads.
        calibrated_: Whether there were labels enough to calibrate the probabilities.

    Example:
        >>> pipeline = tagpipe.Pipeline("tfidf", "gca+ifl:epochs=3").fit(graph)
        >>> pipeline.classes_.tolist()
        ['birds', 'fish', 'trees']
        >>> pipeline.predict_proba(graph).shape == (len(graph), 3)
        True
    """

    @checks_arguments()
    def __init__(
        self,
        model: str | Path | Encoder | None = None,
        method: str | type[Method] = DEFAULT_METHOD,
        head: str | type[Head] = "probe",
        *,
        backbone: str | Network | None = None,
        preset: Preset = "default",
        settings: Mapping[str, Any] | None = None,
        model_options: Mapping[str, Any] | None = None,
        domains: str | None = None,
        seed: int = 0,
        device: str = "auto",
    ) -> None:
        self.model, self.method, self.head, self.backbone = model, method, head, backbone
        self.preset, self.settings, self.model_options = preset, settings, model_options
        self.domains, self.seed, self.device = domains, seed, device

    def set_params(self, **params: Any) -> Self:
        """Change some of the arguments. They take effect at the next `fit`."""
        for key in params.keys() - self.get_params().keys():
            raise unknown("argument of Pipeline", key, self.get_params())
        return super().set_params(**params)

    @checks_arguments()
    def fit(self, data: Any, y: Sequence[Any] | None = None) -> Self:
        """Learn from all of a graph's labels. The head makes its choices by cross-validation.

        Args:
            data: Anything that `load` takes, or what it returned.
            y: One label for each node, in place of the graph's own. None, NaN, −1 or an empty string is no label.
                Answers have the type of these labels. A saved pipeline keeps them as text.
        """
        graph, values = (data, {}) if y is None else _relabelled(load_graph(data), y)
        self._fit_encoded(*self._prepare(graph)).label_values_ = values
        return self

    def _prepare(self, data: Any) -> tuple[EncodedGraph, MethodName, Any, Labels | None]:
        """The first half of `fit`, for tagpipe's own commands: the features, method, settings and labels."""
        options = ModelOptions.parse(self.model_options or {}, "model option").model_dump(exclude_defaults=True)
        asked = {"methods": [name_of_method(self.method)], "preset": self.preset, "seeds": [self.seed]}
        plan = Plan.layered(asked, {"domains": self.domains, "device": self.device})
        name, device = MethodName.parse(plan.methods[0]), choose_device(plan.device)
        changes = named_settings(self.settings, self.backbone, None if self.head == "probe" else self.head)
        unsized = resolve_settings(name, Context(plan.preset), changes)  # so that a mistake does not wait for encoding
        if unsized.components_of(Method)[0].needs_domains(unsized) and not plan.domains:
            raise TagpipeError(f"{name} needs a domain for each node. Give `domains` a column, 'degree' or 'words'.")
        graph, (head,) = load_graph(data), unsized.components_of(Head)
        if head.extra_inputs(unsized).class_names and not isinstance(graph.class_table, dict):
            graph, _ = with_labels(graph)  # a class may have only a name
        if len(graph) < 2:
            raise TagpipeError(f"{graph.name} has one node. Training needs at least two.")
        domains = domains_of(graph, plan.domains) if plan.domains else None
        labels = all_labels(graph, head.takes_any_labels)
        model = Model.of(str(self.model) if isinstance(self.model, Path) else self.model, graph, options)
        features = featurise(graph, fixed_layers(graph, model, device, DEFAULT_SPLIT), device)
        encoded = EncodedGraph(graph, features, device, domains)
        return encoded, name, encoded.settings_for(name, plan.preset, [changes]), labels

    def _fit_encoded(
        self,
        encoded: EncodedGraph,
        name: MethodName,
        settings: Any,
        labels: Labels | None,
        *,
        checkpoint: CheckpointFile | None = None,
        snapshots: Iterable[Snapshot] | None = None,
        watch: Watch | None = None,
    ) -> Self:
        """The rest of `fit`, for tagpipe's own commands: they share features, hide labels, and reuse `snapshots`."""
        graph, features, (scaler, x) = encoded.graph, encoded.features, encoded.scaled(settings.scaling)
        if snapshots is None:
            snapshots = snapshots_of(encoded, settings, labels, self.seed, checkpoint)
        extras = extras_for(encoded, settings, self.seed) if labels else Extras()
        self.kept_, self.history_ = fit_head(encoded, settings, snapshots, labels, watch, extras)
        keeps_text = settings.components_of(Head)[0].extra_inputs(settings).excerpts
        excerpts = list(map(excerpt, graph.texts)) if keeps_text and graph.texts else None
        self.state_ = FittedState(
            specs=pinned_specs(features),
            recipes=features.recipes,
            tfidf=features.tfidf,
            scaler=scaler,
            name=name,
            settings=settings,
            method=self.kept_.snapshot.method,
            readout=self.kept_.readout,
            head=self.kept_.head,
            classes=list(graph.classes),
            graph=TrainingGraph(graph.ids, graph.edges, lambda: x, graph.read_from, extras.words, excerpts),
            companion=extras.companion,
            learned_mean=self.kept_.learned_mean,
        )
        self.encoder_ = features.model.encoder
        return self

    def transform(self, data: Any) -> np.ndarray:
        """The embeddings, [nodes, width].

        Args:
            data: The training graph, a grown one, or new nodes alone, which are put beside the training graph's.
        """
        return np.asarray(self._embedded(data).embeddings(self._state.readout))

    def fit_transform(self, data: Any, y: Sequence[Any] | None = None) -> np.ndarray:
        """`fit`, and the embeddings of that graph. The arguments are `fit`'s."""
        return np.asarray(self.fit(data, y).kept_.embeddings)

    def predict_proba(self, data: Any) -> np.ndarray:
        """Each node's probabilities, [nodes, classes], in the order of `classes_`. `data` is as for `transform`."""
        head, embedded = self._head, self._embedded(data)
        return head.predict_proba(embedded.nodes, embedded.asked)

    def predict(self, data: Any) -> np.ndarray:
        """Each node's likeliest label, or its several labels joined by `;`. `data` is as for `transform`."""
        chosen, _ = self._head.answers(self.predict_proba(data))
        if self._head.multi_label:
            return np.array(joined_labels(chosen, self.classes_), object)
        return self.classes_[chosen.argmax(axis=1)]

    def _embedded(self, data: Any) -> Embedded:
        """The forward path up to the head, for tagpipe's own commands."""
        state = self._state
        return state.embed(read_like(state.graph, data), choose_device(self.device), self.encoder_)

    @checks_arguments()
    def save(self, folder: str | Path) -> None:
        """Write the pipeline into a new or empty folder, whole or not at all. docs/formats.md says what it holds."""
        state = self._state
        with new_folder(as_path(folder, "folder")) as partial:
            save_state(state, partial)

    @classmethod
    @checks_arguments()
    def load(
        cls,
        folder: str | Path,
        *,
        encoder: Encoder | None = None,
        device: str = "auto",
        trust_remote_code: bool = False,
    ) -> Self:
        """Open what `save`, `train` or `label` wrote. It names its components, and imports only registered ones.

        Args:
            folder: The run's folder.
            encoder: Needed only if the run's model was a Python object.
            device: Where to predict.
            trust_remote_code: Run the Python code that comes with the run's model. A file cannot consent to that.
        """
        state = load_state(as_path(folder, "folder"))
        if (state.recipes[0].get("kind") == "object") != (encoder is not None):
            raise TagpipeError(
                "A run that was trained with a Python encoder needs it again, as `encoder`; no other takes one."
            )
        if any(spec.trust_remote_code for spec in state.specs) and not trust_remote_code:
            raise TagpipeError(
                f"{folder} was trained with a model's own code. If you trust it, add --trust-remote-code."
            )
        settings = state.settings.recorded()
        model, head = model_label(state.specs) if encoder is None else encoder, settings.pop("head", "probe")
        pipeline = cls(model, str(state.name), head, settings=settings, device=device)
        pipeline.state_, pipeline.encoder_ = state, encoder
        return pipeline

    @property
    def classes_(self) -> np.ndarray:
        values, names = getattr(self, "label_values_", {}), [self._state.classes[code] for code in self._head.classes]
        return np.array([values.get(name, name) for name in names]) if values else np.array(names, object)

    @property
    def settings_(self) -> dict[str, Any]:
        return self._state.settings.recorded()

    @property
    def readout_(self) -> str:
        return self._state.readout

    @property
    def calibrated_(self) -> bool:
        return self._head.calibrated

    @property
    def _state(self) -> FittedState:
        if "state_" not in vars(self):
            raise UnfittedError("This Pipeline is not fitted. Call fit(data) first, or use Pipeline.load(folder).")
        return self.state_

    @property
    def _head(self) -> Head:
        if self._state.head is None:
            raise UnfittedError("This Pipeline was fitted without labels, so it predicts none. Use transform.")
        return self._state.head


def all_labels(graph: TextGraph, of_any_kind: bool = False) -> Labels | None:
    """`of_any_kind` is for a head that can do with no label at all, and with several a node."""
    labels, sets = Labels.all_of(graph.y), graph.label_sets
    if of_any_kind and graph.classes:
        return labels if sets is None else replace(labels, train=np.flatnonzero(np.diff(sets.indptr)), sets=sets)
    if (count := len(np.unique(graph.y[labels.train]))) == 1:
        log.warning(
            "All labels of %s are of one class, so you get embeddings only. Label another class too.", graph.name
        )
    return labels if count > 1 else None


def _relabelled(graph: TextGraph, y: Any) -> tuple[TextGraph, dict[str, Any]]:
    """Also each label as it was given, by its text."""
    values = y.tolist() if hasattr(y, "tolist") else y
    if isinstance(values, str) or not isinstance(values, Sequence) or len(values) != len(graph):
        raise TagpipeError(f"y must have one label for each of the {len(graph)} nodes. Use None for no label.")
    classes, codes, _ = single_labels(
        ["" if each is None or each != each or each == -1 else str(each) for each in values]
    )
    given = {classes[code]: each for code, each in zip(codes, values, strict=True) if code >= 0}
    return replace(graph, y=codes, classes=classes, label_sets=None), given
