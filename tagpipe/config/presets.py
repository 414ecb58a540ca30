"""The values of the settings: ours, and the papers'."""

from collections.abc import Mapping
from typing import Any

from tagpipe.config.settings import CONTRASTIVE, SUPERVISED, MethodName, Settings
from tagpipe.runtime.errors import TagpipeError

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
    "fanouts": (5, 3),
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
# Chosen on validation for this graph's bag of words, where the row's values move IFL too little to matter.
_IFL_BY_GRAPH = {"planetoid-cora": {"ifl_threshold": 0.5, "ifl_weight": 0.03}}

# Over the graph's row. The architectures are their papers'; docs/settings.md says which values are ours.
_INFOMAX = {"hidden": 512, "layers": 1, "activation": "prelu", "learning_rate": 1e-3, "weight_decay": 0.0}
_NO_NEGATIVES = {"hidden": 256, "batch_norm": True, "activation": "prelu", "learning_rate": 5e-4, "epochs": 100}
_SUPERVISED = {"hidden": 64, "activation": "relu", "learning_rate": 1e-2, "weight_decay": 5e-4, "epochs": 100}
_OTHERS: dict[str, dict[str, Any]] = {
    "dgi": _INFOMAX | {"epochs": 200},
    "mvgrl": _INFOMAX | {"epochs": 100},
    "bgrl": _NO_NEGATIVES | {"edge_drop": 0.5, "column_drop": 0.5},
    "gbt": _NO_NEGATIVES | {"edge_drop": 0.5, "column_drop": 0.5},
    "gcn": _SUPERVISED | {"edge_drop": 0.2, "column_drop": 0.5},
    "gat": _SUPERVISED | {"edge_drop": 0.2, "column_drop": 0.5, "backbone": "gat"},
}


def resolve_settings(preset: str, method: MethodName, data: str, nodes: int, *changes: Mapping[str, Any]) -> Settings:
    """A preset's values for a graph, under each of `changes` in turn and then the method's own.

    Only `paper` looks at the graph's name. Our recipe is for GRACE and GCA; every other method is its paper's.
    """
    if preset == "default" and method.base in CONTRASTIVE:
        values = DEFAULT | {"ifl_budget": max(1, min(MOST_BUDGET, nodes // NODES_PER_PAIR))}
    else:
        row = _PAPER_ROWS.get(data.removeprefix("planetoid-") if preset == "paper" else "", _PAPER_ROWS["cora"])
        values = _PAPER | dict(zip(_PAPER_KEYS, row, strict=True)) | _OTHERS.get(method.base, {})
    asked = merged(*changes, dict(method.changes))
    if preset == "paper" and "ifl_threshold" not in asked:
        values |= _IFL_BY_GRAPH.get(data, {})
    if method.base not in CONTRASTIVE:
        asked.pop("batch_size", None)
    settings = Settings.parse(values | asked)
    if method.base in SUPERVISED and settings.backbone != method.base:
        raise TagpipeError(f"The method {method.base} is named after its backbone. Give the others NAME:backbone=...")
    if settings.removed_share and method.corrections:
        raise TagpipeError("removed_share is an ablation of plain InfoNCE. Leave out it or the correction.")
    return Settings.parse(values | _in_passes(values, settings.batch_size, nodes) | asked)


def merged(*changes: Mapping[str, Any]) -> dict[str, Any]:
    """Later changes win, and the keys are spelled as the settings are."""
    values: dict[str, Any] = {}
    for change in changes:
        spelled = {key.replace("-", "_"): None if value == "none" else value for key, value in change.items()}
        values |= ({"ifl_threshold": None} if "ifl_budget" in spelled else {}) | spelled  # a budget means: by budget
    return values


def _in_passes(values: Mapping[str, Any], batch_size: int, nodes: int) -> dict[str, int]:
    """A preset's epochs count updates. A pass in batches makes many, so fewer passes give at least as many."""
    if not batch_size:
        return {}
    preset, steps = Settings.parse(values), max(1, -(-nodes // batch_size))
    fewest = 1 if preset.ifl_warmup == 0 else 2  # one to warm up, and one with the correction
    return {"epochs": max(fewest, -(-preset.epochs // steps)), "ifl_interval": -(-preset.ifl_interval // steps)}
