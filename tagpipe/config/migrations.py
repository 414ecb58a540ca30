"""Every migration of a stored format. Each takes a document as an earlier release wrote it, and returns today's.

They work on plain JSON and import no component, so a result opens without the package that its method came from.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tagpipe.runtime.errors import log
from tagpipe.runtime.files import read_document

Document = dict[str, Any]

# Up to format 2, a setting was left out where it had this value. Beside it is a setting of the same component.
_UNRECORDED: dict[str, tuple[Any, str | None]] = {
    "head": ("probe", None),
    "precision": ("float32", "backbone"),
    "layers": (2, "activation"),
    "batch_norm": (False, "activation"),
    "projector_hidden": (None, "negatives"),
    "batch_size": (0, "temperature"),
    "removed_share": (0, "negatives"),
    "ifl_form": ("log", "ifl_budget"),
    "ifl_search": ("auto", "ifl_interval"),
    "nap_ranking": ("between", "nap_ratio"),
}
# Format 1 had no such settings, and ran with these values, which are no longer the defaults.
_FORMAT_1_SETTINGS: dict[str, tuple[Any, str | None]] = {
    "scaling": ("storage", None),
    "probe_form": ("multinomial", None),
    "probe_weights": ("balanced", None),
    "probe_grid": ([0.3, 3.0, 30.0, 300.0], None),
    "probe_cautious": (False, None),
    "column_rates": ("adaptive", "centrality"),
}
_FORMAT_1_METHODS: dict[str, Document] = {
    **{name: {"kind": "control"} for name in ("sgc", "ppr", "untrained")},
    "raw": {"kind": "control", "uses_edges": False},
    "gcn": {"kind": "supervised"},
    "gat": {"kind": "supervised"},
}
_FORMAT_1_FAMILIES = {"correction": "corrections", "control": "methods", "choice": "methods"}


def _settings(stored: Mapping[str, Any], version: int) -> Document:
    """Return every setting that a run had. Values that can no longer be set stay, as a record of what ran."""
    implied = _UNRECORDED | _FORMAT_1_SETTINGS if version == 1 else _UNRECORDED
    settings = {key: value for key, (value, beside) in implied.items() if beside is None or beside in stored}
    settings |= stored
    if settings.get("probe_cautious"):
        del settings["probe_cautious"]
    return settings


def _settable(settings: Mapping[str, Any]) -> Document:
    kept = {key: value for key, value in settings.items() if key != "probe_cautious"}
    return kept | {"scaling": "auto"} if kept.get("scaling") == "storage" else kept


def repeatable(settings: Mapping[str, Any]) -> Document:
    """Return a result's settings without the values that can no longer be set, and say if there were any."""
    kept = _settable(settings)
    if retired := [f"{key}={value}".lower() for key, value in settings.items() if kept.get(key, ...) != value]:
        log.warning(
            "That result was made with %s, which tagpipe no longer has. Its numbers may differ.", " and ".join(retired)
        )
    return kept


def format_2_key_settings(settings: Mapping[str, Any]) -> Document:
    """Return the settings as they went into the name of a stored run, or of a search of `tune`, in format 2."""
    implied = {key: value for key, (value, _) in (_UNRECORDED | _FORMAT_1_SETTINGS).items()}
    named = {key: value for key, value in settings.items() if implied.get(key, ...) != value}
    return named | {"probe_cautious": True} if "probe_form" in settings else named


def migrate_result(result: Document) -> Document:
    if (version := result["format"]) >= 3:
        return result
    cells = [_cell(cell, version) for cell in result["cells"]]
    splits = {cell["data"]: cell["split"] for cell in cells}  # of format 1, which had one split
    plan = result.get("plan", {})
    return result | {
        "format": 3,
        "paired_t": False,
        "plan": plan | {"settings": _settable(plan.get("settings", {}))},
        "cells": cells,
        "recommended": [{"split": splits[each["data"]]} | each for each in result.get("recommended", [])],
        "differences": [_difference(each, cells) for each in result.get("differences", [])],
    }


def _cell(cell: Document, version: int) -> Document:
    facts = _FORMAT_1_METHODS.get(cell["method"].partition(":")[0], {}) if version == 1 else {}
    if cell.get("error") and not cell.get("settings"):  # it failed before it had any
        return cell | facts
    return cell | facts | {"settings": _settings(cell.get("settings", {}), version)}


def _difference(stored: Document, cells: list[Document]) -> Document:
    """Format 1 had a `kind` and a `verdict` in place of the family and the answer, and format 2 had all four."""
    difference = dict(stored)
    kind = difference.pop("kind")
    verdict = difference.pop("verdict")
    family = _FORMAT_1_FAMILIES[kind] if stored["first"][0] == stored["second"][0] else "models"
    answer = verdict if verdict in ("better", "worse") else "undecided"
    own = [
        cell for cell in cells if [cell["data"], cell["model"], cell["method"]] == [stored["data"], *stored["first"]]
    ]
    cell = next(cell for cell in own if cell["split"] == stored.get("split", cell["split"]))
    return {"split": cell["split"], "family": family, "answer": answer, "seeds": len(cell["runs"])} | difference


def migrate_pipeline(stored: Document, arrays: Document, folder: Path) -> tuple[Document, Document]:
    """Return the description and the arrays of the pipeline in a folder."""
    if (version := stored["format"]) <= 2:
        result = folder / "result.json"
        plan = read_document(result).get("plan", {}) if result.is_file() else {}
        if version == 1:
            stored, arrays = _pipeline_of_format_1(stored, arrays, plan)
        stored, arrays = _pipeline_of_format_2(stored, arrays, plan, version)
    return _pipeline_of_format_3(stored, arrays) if version <= 3 else (stored, arrays)


def _pipeline_of_format_1(stored: Document, arrays: Document, plan: Document) -> tuple[Document, Document]:
    """Format 1 had only the probe, and kept no graph. Its result names the columns that flags named."""
    words = stored["tfidf_words"]
    probe = stored["probe"]
    parts = {
        "tfidf": words and {"words": words, "tokenisation": "words"},
        "head": probe
        and probe | {"readout": stored["readout"], "calibrated": probe["sharpness"] != 1, "estimate": None},
        "graph": {"read_from": {key: value for key, value in plan.items() if key.endswith("_column")}},
        "row_norm": "l2",
        "versions": {},
    }
    return stored | parts, {key.replace("probe.", "head.", 1): value for key, value in arrays.items()}


def _pipeline_of_format_2(
    stored: Document, arrays: Document, plan: Document, version: int
) -> tuple[Document, Document]:
    """Format 2 did not keep the seed, the preset and the domains, but `train` left them in its result."""
    second = stored.get("companion")
    changes = {
        "settings": _settable(_settings(stored["settings"], version)),
        "head": stored["head"] and _renamed(stored["head"]),
        "auxiliary": second and second | {"settings": _settable(_settings(second["settings"], version))},
        "graph": {"read_from": {}, "columns": []} | (stored["graph"] or {}),
        "standardised": False,
        "seed": plan.get("seeds", [0])[0],
        "preset": plan.get("preset", "default"),
        "domains": plan.get("domains"),
    }
    return stored | changes, _renamed(arrays)


def _pipeline_of_format_3(stored: Document, arrays: Document) -> tuple[Document, Document]:
    """Up to format 3, the ensemble accepted by confidence alone, and did not keep which labels were random."""
    stored = stored | {"descriptions": stored["graph"].get("classes")}
    if "head.truth" not in arrays:
        return stored, arrays
    least = stored["head"]["accepted_from"]
    added = {"head.sampled": arrays["head.truth"].any(axis=1), "head.unscaling": arrays["head.names"][:0]}
    head = stored["head"] | {"acceptance": None if least is None else {"min_confidence": least}}
    return stored | {"head": head}, arrays | added


def _renamed(stored: Document) -> Document:
    return {
        key.replace("sharpness", "inverse_temperature").replace("companion", "auxiliary"): (
            _renamed(value) if isinstance(value, dict) else value
        )
        for key, value in stored.items()
    }
