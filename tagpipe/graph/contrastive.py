"""Methods whose loss is InfoNCE between two views. They take the corrections, and can train in mini-batches."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator
from torch import Tensor

from tagpipe.config.component import Context, Range, SearchSpace
from tagpipe.config.settings import Preset, SampleSize, several
from tagpipe.graph.inputs import Inputs
from tagpipe.graph.losses.mini_batch import MiniBatchInfoNCE
from tagpipe.graph.losses.objective import Mining
from tagpipe.graph.losses.whole_graph import WholeGraphInfoNCE, loss_with_removal
from tagpipe.graph.method import Method, TrainedMethod
from tagpipe.graph.presets import CORA, RECIPE, grace_paper_settings
from tagpipe.runtime.errors import TagpipeError


class ContrastiveMethod(TrainedMethod):
    """InfoNCE between two sides, with `+ifl` and `+nap`. Subclass it, and write `sides` or `view_sampler`.

    Args:
        in_channels: The number of feature columns.
        settings: An instance of this class's `Settings`.

    Example:
        >>> @tagpipe.register
        ... class Anchored(tagpipe.ContrastiveMethod):
        ...     def sides(self, step):  # a random view against the graph itself
        ...         return self.encode(self.views.draw()[0]), self.inputs.of_anchors(self.embed(self.inputs))
        >>> result = tagpipe.train(graph, "tfidf", "anchored+ifl:epochs=3", seeds=1)
        >>> result.cells[0].runs[0].pairs["ifl"] > 0
        True
    """

    takes_corrections = True
    trains_in_batches: ClassVar[bool] = True

    class Settings(TrainedMethod.Settings):
        temperature: PositiveFloat = CORA.temperature
        negatives: SampleSize = 0  # the exact loss
        projector_hidden: PositiveInt | None = None  # the backbone's width
        batch_size: SampleSize = 0  # the whole graph
        fanouts: Annotated[tuple[PositiveInt, ...], BeforeValidator(several), Field(min_length=1)] = (10, 5)
        removed_share: Annotated[float, Field(ge=0, le=1)] = 0

        @model_validator(mode="after")
        def _ablates_plain_info_nce(self) -> Self:
            if self.removed_share and self.correction_settings:
                raise TagpipeError("removed_share is an ablation of plain InfoNCE. Leave out it or the correction.")
            return self

        def unused(self) -> set[str]:
            return set() if self.batch_size else {"fanouts"}

        def whole_graph_only(self) -> list[str]:
            return ["removed_share"] if self.removed_share else []

        def in_batches(self, steps: int, preset: Preset) -> dict[str, Any]:
            """A preset's epochs count updates. A pass in batches makes many, so fewer passes give at least as many."""
            min_epochs = 2 if preset == "paper" else 1  # the papers' corrections start after a warm-up
            return {"epochs": max(min_epochs, -(-self.epochs // steps))}

        def needs_domains(self) -> bool:
            return self.removed_share > 0 or super().needs_domains()

    settings: Settings

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if vars(cls).keys() & {"sides", "loss"}:  # batches encode sampled subgraphs, and would bypass these
            cls.trains_in_batches = False

    def __init__(self, in_channels: int, settings: Settings) -> None:
        super().__init__(in_channels, settings)
        self.projector = self.backbone.projector(settings.projector_hidden)

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        return RECIPE if context.preset == "default" else grace_paper_settings(context)

    @classmethod
    def search_space(cls, settings: Method.Settings) -> SearchSpace:
        return {"temperature": Range(0.1, 4, log=True), **super().search_space(settings)}

    def start(self, inputs: Inputs, seed: int) -> None:
        super().start(inputs, seed)
        settings = self.settings
        self.objective: MiniBatchInfoNCE | WholeGraphInfoNCE
        if settings.batch_size:
            self.objective = MiniBatchInfoNCE(
                self, self.projector, settings.temperature, settings.negatives, settings.batch_size, settings.fanouts
            )
            self.steps = len(self.objective.batches)
        else:
            self.objective = WholeGraphInfoNCE(
                settings.temperature, settings.negatives, self.corrections, inputs.domains, seed
            )

    def sides(self, step: int) -> tuple[Tensor, Tensor]:
        """The two sides of the loss, each with a row for every anchor. Row i of one is the positive of the other's."""
        u, v = (self.projector(self.encode(view)) for view in self.views.draw())
        return u, v

    def loss(self, step: int) -> Tensor:
        if isinstance(self.objective, MiniBatchInfoNCE):
            return self.objective(self, step)
        u, v = self.sides(step)
        settings = self.settings
        if share := settings.removed_share:
            domains = self.inputs.domains
            return loss_with_removal(u, v, domains, share, settings.temperature, settings.negatives, self.generator)
        return self.objective(u, v)

    def mining(self) -> Mining:
        return self.objective.mining()

    def training_state(self) -> dict[str, Any]:
        return super().training_state() | {"objective": self.objective.state_dict()}

    def load_training_state(self, state: dict[str, Any]) -> None:
        super().load_training_state(state)
        self.objective.load_state_dict(state["objective"])
