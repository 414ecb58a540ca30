"""`encode-features --dry-run` and `--check`. Only these import transformers when the cache has every text."""

from collections.abc import Sequence
from typing import Any

from tagpipe.config.model_spec import ModelSpec
from tagpipe.data.graph import TextGraph
from tagpipe.features import inspection
from tagpipe.pipeline.featurizer import Featurizer
from tagpipe.runtime.devices import choose_device
from tagpipe.runtime.errors import TagpipeError


def preview(
    graph: TextGraph,
    model: Featurizer,
    variants: Sequence[Sequence[ModelSpec]],
    *,
    dry_run: bool,
    check: bool,
) -> dict[str, Any]:
    """Plan or check the `variants` of each language model in `model`. Returns what `--json` prints."""
    # Choosing a layer would run the model, so `auto` is looked at as the full depth.
    parts = [
        [spec.updated(layer=None) if spec.layer == "auto" else spec for spec in specs]
        for specs in variants
        if specs[0].is_language_model
    ]
    if not parts:
        raise TagpipeError(f"{model.label} runs no language model, so there is nothing to plan or check.")
    device = choose_device(model.device)
    plans = [inspection.plan(graph, specs, device) for specs in parts] if dry_run else []
    checks = [each for specs in parts for each in inspection.conformance(graph, specs, device)] if check else []
    return {
        "nodes": len(graph),
        "dim": sum(plan.get("dim") or 0 for plan in plans) or None,
        "encoded": 0,
        "truncated": round(len(graph) * max((plan.get("truncated_share", 0) for plan in plans), default=0)),
        "seconds": 0.0,
        "plans": plans,
        "checks": [each._asdict() | {"passed": each.passed} for each in checks],
    }
