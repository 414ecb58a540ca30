"""The numbers of the two presets: our recipe for the contrastive methods, and the papers' settings by graph."""

from typing import Any, NamedTuple

from tagpipe.config.component import Context
from tagpipe.config.settings import Activation

# The `default` preset. It was chosen on validation scores over the development graphs; see docs/recipe.md.
RECIPE: dict[str, Any] = {
    "backbone": "smooth",
    "hidden": 64,
    "edge_drop": 0.3,
    "column_drop": 0.3,
    "temperature": 2.0,
    "negatives": 512,
    "epochs": 30,
    "learning_rate": 3e-3,
    "weight_decay": 0.0,
    "checkpoints": 1,
    "fanouts": (5, 3),
}


class PaperRow(NamedTuple):
    hidden: int
    activation: Activation
    learning_rate: float
    edge_drop: tuple[float, float]
    column_drop: tuple[float, float]
    temperature: float
    epochs: int


PAPER_BACKBONE = "gcn"
# GRACE's published settings, with the IFL authors' 500 epochs on Cora and CiteSeer. Cora's row serves other graphs.
CORA = PaperRow(128, "relu", 5e-4, (0.2, 0.4), (0.3, 0.4), 0.4, 500)
GRACE_ROWS = {
    "citeseer": PaperRow(256, "prelu", 1e-3, (0.2, 0.0), (0.3, 0.2), 0.9, 500),
    "pubmed": PaperRow(256, "relu", 1e-3, (0.4, 0.1), (0.0, 0.2), 0.7, 1500),
}
# GCA's published settings, for features whose rows sum to 1.
GCA_ROWS = {
    "amazon-computers": PaperRow(128, "rrelu", 0.01, (0.6, 0.3), (0.2, 0.3), 0.2, 2000),
    "amazon-photo": PaperRow(256, "relu", 0.1, (0.3, 0.5), (0.1, 0.1), 0.3, 2000),
    "wikics": PaperRow(256, "prelu", 0.01, (0.2, 0.3), (0.1, 0.1), 0.4, 3000),
}
GCA_PROJECTOR_HIDDEN = {"amazon-photo": 64}


def grace_paper_settings(context: Context) -> dict[str, Any]:
    """Return GRACE's row for the graph under the `paper` preset, and nothing under the default one."""
    if context.preset != "paper":
        return {}
    return GRACE_ROWS.get(context.graph.removeprefix("planetoid-"), CORA)._asdict()


def gca_paper_settings(context: Context) -> dict[str, Any]:
    """Return GCA's row under the `paper` preset, if its authors published one for the graph."""
    if context.preset != "paper" or context.graph not in GCA_ROWS:
        return {}
    row = GCA_ROWS[context.graph]._asdict() | {"projector_hidden": GCA_PROJECTOR_HIDDEN.get(context.graph)}
    return row | {"scaling": "sum"} if context.own_features else row
