"""`inspect` and `encode-features`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tagpipe
from tagpipe.cli.options import Device, Json, Model, ModelFlags, ReadingFlags, keywords
from tagpipe.cli.output import show, show_facts, show_json
from tagpipe.runtime import processes

MAX_CLASSES = 12


def inspect(data: str, /, *, json: Json = False, reading: ReadingFlags | None = None) -> None:
    """Tell what a graph really holds."""
    from tagpipe.data.description import summarise

    graph = tagpipe.load(data, **keywords(reading))
    facts = summarise(graph)
    if json:
        return show_json(facts)
    sizes = sorted(facts["class_sizes"].items(), key=lambda pair: -pair[1])
    facts |= {
        "homophily": None
        if facts["homophily"] is None
        else f"{facts['homophily']:.2f} of edges join nodes of one class",
        "columns": ", ".join(facts["columns"]),
        "class_sizes": ", ".join(f"{name} {size}" for name, size in sizes[:MAX_CLASSES])
        + ", …" * (len(sizes) > MAX_CLASSES),
        "dropped_edges": ", ".join(
            f"{n:,} {cause.replace('_', ' ')}" for cause, n in facts["dropped_edges"].items() if n
        ),
        "warnings": None,
        "first_text": graph.texts and graph.texts[0][:200],
    }
    return show_facts((key.replace("_", " "), value) for key, value in facts.items())


def encode_features(
    data: str,
    /,
    *,
    model: Model = None,
    out: Path | None = None,
    scaled: bool = False,
    dry_run: bool = False,
    check: bool = False,
    split: str = "10/10/80",
    device: Device = None,
    json: Json = False,
    options: ModelFlags | None = None,
    reading: ReadingFlags | None = None,
) -> int:
    """Encode a graph's texts into the cache.

    `--layer` and `--pooling` also take lists here, such as 4,8,12: all are cached from one pass.

    Args:
        out: Also write the pooled vectors to this .npy file, in the node table's order, or to this .pt file as a
            PyG Data. The ids and the recipe go in NAME.ids.json.
        scaled: Write the rows that the pipeline's methods get, which suit a network of your own.
        dry_run: Show what would be done and what it would cost, without loading weights.
        check: Compare the fast path with a slow reference on a few of the texts, with the real weights.
        split: For `--layer auto`, which reads the training and validation labels of seed 0.
    """
    graph = tagpipe.load(data, **keywords(reading))
    from tagpipe.pipeline import export

    wanted, variants = export.model_and_variants(model, graph, keywords(options), device or "auto")
    if not (dry_run or check):
        with processes.joined(device or "auto"):
            facts = export.encode_features(graph, wanted, variants[0], split, out, scaled)
        summary = f"{facts['nodes']:,} nodes × {facts['dim']:,} columns in {facts['seconds']:.1f} s: "
        summary += f"{facts['encoded']:,} texts encoded, {facts['truncated']:,} cut."
        if out:
            summary += (
                f" Wrote {out}." if scaled else f" Wrote {out}, unscaled: for a network of your own, add --scaled."
            )
        show_json(facts) if json else show(summary)
        return 0

    from tagpipe.pipeline.preview import preview

    facts = preview(graph, wanted, variants, dry_run=dry_run, check=check)
    if json:
        show_json(facts)
    else:
        for plan in facts["plans"]:
            show_facts(_plan_lines(plan))
        for each in facts["checks"]:
            outcome = "passed" if each["passed"] else "FAILED"
            found = f"error {each['error']:.1e}, allowed {each['tolerance']:g}"
            if each["cosine"] is not None:
                found = f"cosine {each['cosine']:.4f}, needed {1 - each['tolerance']:g}"
            show(f"{outcome}  {each['name']} ({found})")
    return 0 if all(each["passed"] for each in facts["checks"]) else 1


def _plan_lines(plan: dict[str, Any]) -> Iterator[tuple[str, object]]:
    yield from ((key, plan[key]) for key in ("model", "access", "revision"))
    for key, value in plan["recipe"].items():
        shown = repr(value) if key == "template" else value
        yield key.replace("_", " "), f"{shown} ({plan['why'][key]})" if key in plan["why"] else shown
    yield "the model sees", plan["example"]
    if "truncated_share" in plan:
        yield "cut", f"{plan['truncated_share']:.0%} of the texts"
    yield "cache", f"{plan['cached']:,} nodes are cached; {plan['to_encode']:,} distinct texts are to encode"
    yield "", plan["miss"]
    if plan["to_generate"]:
        yield "to generate", f"{plan['to_generate']:,} texts, which the estimate leaves out"
    if "estimated_seconds" in plan:
        seconds = plan["estimated_seconds"]
        yield "time", f"about {seconds:.0f} s" if seconds < 120 else f"about {seconds / 60:,.0f} min"
        yield "memory", f"about {plan['estimated_bytes'] / 1e9:.1f} GB, for {plan['parameters'] / 1e6:,.0f}M parameters"
