"""The values of the settings: ours, and the papers'."""

from collections.abc import Mapping
from typing import Any

from tagpipe.core.settings import MethodName, Settings

# Chosen on validation scores over the development graphs; see docs/recipe.md.
DEFAULT: dict[str, Any] = {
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
    "ifl_warmup": 0,
    "ifl_interval": 10,
}
MOST_BUDGET, NODES_PER_PAIR = 50, 20  # on a small graph, 50 pairs an anchor would reach across classes

# GRACE's published settings. The thresholds are ours: ŝ cannot reach 0.9 at the higher temperatures.
_PAPER_KEYS = (
    "hidden",
    "activation",
    "learning_rate",
    "edge_drop",
    "column_drop",
    "temperature",
    "epochs",
    "ifl_threshold",
)
_PAPER_ROWS = {
    "cora": (128, "relu", 5e-4, (0.2, 0.4), (0.3, 0.4), 0.4, 200, 0.9),
    "citeseer": (256, "prelu", 1e-3, (0.2, 0.0), (0.3, 0.2), 0.9, 200, 0.7),
    "pubmed": (256, "relu", 1e-3, (0.4, 0.1), (0.0, 0.2), 0.7, 1500, 0.8),
}
_PAPER = {"backbone": "gcn", "negatives": 0, "weight_decay": 1e-5, "checkpoints": 10}


def resolve_settings(preset: str, method: MethodName, data: str, nodes: int, *changes: Mapping[str, Any]) -> Settings:
    """A preset's values for a graph, under each of `changes` in turn and then the method's own.

    Only `paper` looks at the graph's name.
    """
    if preset == "paper" or method.base == "untrained":  # that control is GRACE's encoder under any preset
        row = _PAPER_ROWS.get(data.removeprefix("planetoid-") if preset == "paper" else "", _PAPER_ROWS["cora"])
        values = _PAPER | dict(zip(_PAPER_KEYS, row, strict=True))
    else:
        values = DEFAULT | {"ifl_budget": max(1, min(MOST_BUDGET, nodes // NODES_PER_PAIR))}
    for change in (*changes, dict(method.changes)):
        spelled = {key.replace("-", "_"): None if value == "none" else value for key, value in change.items()}
        values |= ({"ifl_threshold": None} if "ifl_budget" in spelled else {}) | spelled  # a budget means: by budget
    return Settings.parse(values)
