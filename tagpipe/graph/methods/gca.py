"""GCA (Zhu et al. 2021): GRACE, with views that spare the edges and feature columns of central nodes."""

from typing import Any, Literal, get_args

import torch

from tagpipe.config.component import Context, SearchSpace
from tagpipe.graph.contrastive import ContrastiveMethod
from tagpipe.graph.inputs import Inputs
from tagpipe.graph.method import Method, TrainedMethod
from tagpipe.graph.nn.views import Centrality, ViewSampler, column_importance, differs_beyond_chance, node_centrality

# The authors' own settings, for features whose rows sum to 1.
_KEYS = (
    "hidden",
    "projector_hidden",
    "activation",
    "learning_rate",
    "edge_drop",
    "column_drop",
    "temperature",
    "epochs",
)
_ROWS = {
    "amazon-computers": (128, None, "rrelu", 0.01, (0.6, 0.3), (0.2, 0.3), 0.2, 2000),
    "amazon-photo": (256, 64, "relu", 0.1, (0.3, 0.5), (0.1, 0.1), 0.3, 2000),
    "wikics": (256, None, "prelu", 0.01, (0.2, 0.3), (0.1, 0.1), 0.4, 3000),
}


class GCA(ContrastiveMethod):
    class Settings(ContrastiveMethod.Settings):
        centrality: Centrality = "degree"
        column_rates: Literal["auto", "adaptive"] = "auto"

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        if context.preset != "paper" or context.graph not in _ROWS:
            return {}
        return dict(zip(_KEYS, _ROWS[context.graph], strict=True)) | (
            {"scaling": "sum"} if context.own_features else {}
        )

    @classmethod
    def search_space(cls, settings: Method.Settings) -> SearchSpace:
        return super().search_space(settings) | {"centrality": list(get_args(Centrality))}

    @classmethod
    def view_sampler(cls, inputs: Inputs, settings: TrainedMethod.Settings, generator: torch.Generator) -> ViewSampler:
        """GCA's formula stretches any spread of importances over rates from 0 to 0.7, also one that is only noise.

        So under `auto`, columns are dropped uniformly if they were standardised or differ no more than by chance.
        """
        assert isinstance(settings, GCA.Settings)
        x, centrality = inputs.x, node_centrality(inputs.adjacency, settings.centrality)
        importance = column_importance(x, centrality)
        adaptive = settings.column_rates == "adaptive" or (
            not inputs.standardised and differs_beyond_chance(importance, x, centrality)
        )
        rates = settings.edge_drop, settings.column_drop
        return ViewSampler(inputs.adjacency, x, *rates, generator, centrality, importance if adaptive else None)
