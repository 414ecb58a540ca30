"""A result's numbers and headings in words, the same in every format."""

from collections.abc import Sequence

from tagpipe.benchmark.cells import Cell, CellGroup, Summary
from tagpipe.benchmark.marks import marks
from tagpipe.benchmark.results import Difference, Rank, Result
from tagpipe.config.plan import SCORES, Roles, Score
from tagpipe.report.names import ShortNames
from tagpipe.runtime.text import duration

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
CLOCKS = {"cpu": "CPU", "device": "device", "wall": "wall"}


def other_score(result: Result) -> Score:
    """Return the task's score that does not decide."""
    return next(each for each in SCORES[result.task] if each != result.score)


def percent(summary: Summary | None) -> str:
    return summary.percent() if summary else "–"


def score(cell: Cell, deciding: Score = "accuracy", said: tuple[str, ...] = ()) -> str:
    """Return the test score with the cell's marks."""
    return "failed" if cell.error else f"{percent(cell.scored(deciding))} {marks(cell, said)}".strip()


def points(gap: Difference | Rank) -> str:
    bounds = "" if gap.low is None or gap.high is None else f" [{100 * gap.low:+z.1f}, {100 * gap.high:+z.1f}]"
    return f"{100 * gap.mean:+z.1f}{bounds}".replace("-", "−")


def share(fraction: float) -> str:
    return "under 1%" if 0 < fraction < 0.01 else f"{fraction:.0%}"


def encoding_time(cell: Cell) -> str:
    """Return what the cell's features took, with the clock."""
    if cell.cost is None:
        return duration(cell.encoding_seconds)
    earlier = ", in an earlier run" if cell.cost.earlier_share == 1 else ", partly in an earlier run"
    return (
        f"{duration(cell.cost.seconds)} of {CLOCKS[cell.cost.clock]} time{earlier if cell.cost.earlier_share else ''}"
    )


def count(number: float, noun: str) -> str:
    return f"{number:,g} {noun}{'s' * (number != 1)}"


def contrast(difference: Difference, names: ShortNames) -> str:
    (model, method) = difference.first
    (other_model, other_method) = difference.second
    if model == other_model:
        where = f" on {names.model(model)}" if len(names.models) > 1 else ""
        return f"{names.method(method)} − {names.method(other_method)}{where}"
    if method == other_method:
        return f"{names.model(model)} − {names.model(other_model)} under {names.method(method)}"
    return f"{names.cell(model, method)} − {names.cell(other_model, other_method)}"


def answer(difference: Difference) -> str:
    """Return the answer and, where it is undecided, what would settle it."""
    if difference.answer == "undecided" and difference.seeds_needed:
        return f"undecided: try {difference.seeds_needed} seeds"
    return difference.answer


def discrepancy(cell: Cell) -> str:
    return f"{summary.mean:.3f}" if (summary := cell.summary("discrepancy")) else "–"


def roles(domains: Roles) -> str:
    hidden = ", with the other nodes hidden" if domains.hidden else ""
    return f"Trained on {', '.join(domains.source)}{hidden}; chosen on {', '.join(domains.val)}."


def seed_counts(cells: Sequence[Cell]) -> list[int]:
    return sorted({len(cell.runs) for cell in cells if cell.runs}) or [0]


def seeds(cells: Sequence[Cell]) -> str:
    fewest, *more = seed_counts(cells)
    return f"{fewest} to {more[-1]} seeds" if more else count(fewest, "seed")


def spread(cells: Sequence[Cell]) -> str:
    """Say what a score is the mean of."""
    if seed_counts(cells) == [1]:
        return "from one seed."
    text = f"mean ± standard deviation over {seeds(cells)}."
    if len(seed_counts(cells)) > 1:
        text += " Means over different seeds are not paired; a difference uses the shared seeds."
    return text


def split(name: str) -> str:
    """The tasks of links and clusters have their own names in place of a split's."""
    return f"task {name}" if name in SCORES else f"split {name}"


def conditions(group: CellGroup) -> str:
    """Return what stands beside every score: the split and the number of seeds."""
    return f"{split(group.split)}, {seeds(group.cells)}"


def scope(result: Result, cells: Sequence[Cell]) -> str:
    """Say in one sentence what the differences between these cells are about."""
    if not result.paired_t:
        return "An earlier release stored these intervals: they add the luck of the graph, so are wider than today's."
    graph = "this graph" if len({cell.data for cell in cells}) == 1 else "its own graph"
    fixed = dict.fromkeys(cell.split for cell in cells if cell.has_fixed_test)
    if result.task == "clusters":
        return f"A difference is about {graph}, over random initialisations; clustering has no split."
    if all(cell.has_fixed_test for cell in cells):
        return f"A difference is about the fixed test nodes of {graph}, and not about other splits."
    exception = f"; under {' and '.join(fixed)}, about that split alone" if fixed else ""
    return f"A difference is about {graph}, over random splits and initialisations{exception}."


def interval_note(result: Result) -> str:
    test = " from the paired t-test over seeds" if result.paired_t else ""
    looks = ", and allow for stopping at 5, 10 or 20 seeds" if result.plan.get("seeds") == "auto" else ""
    return (
        f"Differences are in points of test {SCORE_NAMES[result.score]}, on the seeds that both cells have. Their "
        f"{result.level:.0%} intervals{test} have Holm's correction within each family of questions{looks}. "
        f"“As good” is within {count(result.margin, 'point')} either way."
    )
