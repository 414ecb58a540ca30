"""A result's numbers and headings in words, the same in every format."""

from tagpipe.benchmark.conclusions import Difference, Rank
from tagpipe.benchmark.marks import marks
from tagpipe.benchmark.results import Cell, CellGroup, Result, Summary
from tagpipe.config.plan import Score
from tagpipe.report.names import ShortNames

FAMILIES = {
    "models": "Models, under each method",
    "reading": "Against TF-IDF on the same text",
    "edges": "Edges against none",
    "training": "Training against none",
    "corrections": "Corrections against their base",
    "methods": "Methods, on the best model",
}
SCORE_NAMES = {
    "accuracy": "accuracy",
    "macro-f1": "macro-F1",
    "mrr": "MRR",
    "roc-auc": "ROC AUC",
    "nmi": "NMI",
    "ari": "ARI",
}


def percent(summary: Summary | None) -> str:
    return summary.percent() if summary else "–"


def score(cell: Cell, deciding: Score = "accuracy", said: tuple[str, ...] = ()) -> str:
    """Return the test score with the cell's marks."""
    return "failed" if cell.error else f"{percent(cell.scored(deciding))} {marks(cell, said)}".strip()


def points(gap: Difference | Rank) -> str:
    bounds = "" if gap.low is None or gap.high is None else f" [{100 * gap.low:+z.1f}, {100 * gap.high:+z.1f}]"
    return f"{100 * gap.mean:+z.1f}{bounds}".replace("-", "−")


def seconds(cost: float) -> str:
    return f"{cost:.1f} s" if cost < 10 else f"{cost:.0f} s" if cost < 120 else f"{cost / 60:,.0f} min"


def count(number: float, noun: str) -> str:
    return f"{number:,g} {noun}{'s' * (number != 1)}"


def contrast(difference: Difference, names: ShortNames) -> str:
    (model, method), (other_model, other_method) = difference.first, difference.second
    if model == other_model:
        where = f" on {names.model(model)}" if len(names.models) > 1 else ""
        return f"{names.method(method)} − {names.method(other_method)}{where}"
    if method == other_method:
        return f"{names.model(model)} − {names.model(other_model)} under {names.method(method)}"
    return f"{names.cell(model, method)} − {names.cell(other_model, other_method)}"


def answer(difference: Difference) -> str:
    """Return the answer and, where it is undecided, what would settle it."""
    if difference.answer != "undecided":
        return difference.answer
    if difference.seeds_needed:
        return f"undecided: try {difference.seeds_needed} seeds"
    return "undecided: over 1,000 seeds"


def pairs_used(cell: Cell) -> str:
    names = cell.runs[0].pairs if cell.runs else {}
    return ", ".join(f"{name} {round(sum(run.pairs[name] for run in cell.runs) / len(cell.runs)):,}" for name in names)


def loss_kind(cell: Cell) -> str:
    settings = cell.settings
    if not cell.is_trained:
        return "control"
    if "negatives" not in settings:
        return "supervised" if cell.kind == "supervised" else "its own"
    kind = f"{settings['negatives']} sampled" if settings["negatives"] else "exact"
    return f"{kind}, batches of {settings['batch_size']}" if settings.get("batch_size") else kind


def discrepancy(cell: Cell) -> str:
    return f"{summary.mean:.3f}" if (summary := cell.summary("discrepancy")) else "–"


def conditions(task: CellGroup) -> str:
    """Return what stands beside every score: the split and the number of seeds."""
    return f"split {task.split}, {count(task.seeds, 'seed')}"


def interval_note(result: Result) -> str:
    note = f"Differences are paired, in points of test {SCORE_NAMES[result.score]}, with {result.level:.0%} intervals"
    return (
        f"{note} that allow for shared and linked nodes. Holm's correction applies within each family of questions, "
        f"on each graph and split. “As good” is within {count(result.margin, 'point')} either way."
    )
