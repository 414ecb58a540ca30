"""The caveats that change what a score means. Every format shows them beside the score."""

from collections.abc import Sequence

from tagpipe.benchmark.results import Cell, Run
from tagpipe.config.settings import WITHOUT_TRAINING

MARKS = "†‡§¶!"
FALLBACK, CUT, BELOW_MAJORITY, NAMES, WARNED = list(MARKS)
MANY_CUT = 0.25
MAJORITY_GAP = 0.005  # a smaller one is not worth a warning
MAX_WARNINGS = 5  # in a legend
_MEANINGS = {
    FALLBACK: "fell back to the features, plain or smoothed, so the score owes nothing to the method's network",
    CUT: f"had over {MANY_CUT:.0%} of their texts cut to fit the model",
    BELOW_MAJORITY: "scored below always answering the commonest class",
    NAMES: "used the class names as evidence",
}


def is_below_majority(run: Run) -> bool:
    return (run.test_accuracy or 0) < (run.majority_accuracy or 0) - MAJORITY_GAP


def caveats(run: Run) -> dict[str, str]:
    """Return what a reader must know of one run's score, by the mark that stands for it."""
    found = {}
    if run.readout in WITHOUT_TRAINING:
        found[FALLBACK] = f"Fell back to `{run.readout}`, with no training."
    if is_below_majority(run):
        found[BELOW_MAJORITY] = "Below the majority class."
    if len(run.warnings) > len(found):  # each of those two comes with a warning of its own
        found[WARNED] = " ".join(run.warnings)
    if run.truncated_share > MANY_CUT:
        found[CUT] = f"{run.truncated_share:.0%} of the texts were cut."
    if run.class_names:
        found[NAMES] = "Used the class names."
    return found


def marks(cell: Cell, said: Sequence[str] = ()) -> str:
    """Return the marks of a cell: those of any of its runs, and one for its warnings that are not already `said`."""
    found = {mark for run in cell.runs for mark in caveats(run)} | {WARNED for w in cell.warnings if w not in said}
    return "".join(mark for mark in MARKS if mark in found)


def fallbacks(cell: Cell) -> int:
    return sum(FALLBACK in caveats(run) for run in cell.runs)


def legend(cells: Sequence[Cell]) -> str:
    """Explain the marks that these cells have, with how many of the marked cells' runs each concerns."""
    sentences = []
    for mark, meaning in _MEANINGS.items():
        if runs := [run for cell in cells if mark in marks(cell) for run in cell.runs]:
            count = sum(mark in caveats(run) for run in runs)
            sentences.append(f"{mark} In the marked cells, {count} of {len(runs)} runs {meaning}.")
    of_runs = [text for cell in cells for run in cell.runs if WARNED in caveats(run) for text in run.warnings]
    if warnings := list(dict.fromkeys([*(text for cell in cells for text in cell.warnings), *of_runs])):
        more = len(warnings) - MAX_WARNINGS
        sentences += [WARNED, *warnings[:MAX_WARNINGS], *[f"The result has {more} more warnings."] * (more > 0)]
    return " ".join(sentences)
