"""From finished cells to a result: what to recommend, and which differences are real."""

from collections.abc import Iterator, Sequence
from typing import Literal

from tagpipe.benchmark.results import Cell, Choice, Difference, Result
from tagpipe.benchmark.statistics import LEVEL, paired_difference
from tagpipe.config.method_name import MethodName
from tagpipe.config.plan import Plan

Kind = Literal["correction", "control", "choice"]


def conclude(plan: Plan, cells: Sequence[Cell]) -> Result:
    recommended = []
    pairs: dict[frozenset[int], tuple[Kind, Cell, Cell]] = {}
    for data in dict.fromkeys(cell.data for cell in cells):
        scored = [cell for cell in cells if cell.data == data and cell.summary()]
        leader = _best_on_validation(scored)
        if leader and len(scored) > 1:
            recommended.append(Choice(data=data, model=leader.model, method=leader.method))
        for kind, first, second in _worth_asking(scored, leader):
            pairs.setdefault(frozenset([id(first), id(second)]), (kind, first, second))
    differences = [_difference(*pair, comparisons=len(pairs)) for pair in pairs.values()]
    recorded = plan.model_dump(mode="json", exclude_none=True)
    return Result(plan=recorded, cells=list(cells), recommended=recommended, differences=differences, level=LEVEL)


def _best_on_validation(cells: Sequence[Cell]) -> Cell | None:
    scores = [(summary.mean, cell) for cell in cells if (summary := cell.summary("val_accuracy"))]
    return max(scores, key=lambda pair: pair[0])[1] if scores else None


def _worth_asking(cells: Sequence[Cell], leader: Cell | None) -> Iterator[tuple[Kind, Cell, Cell]]:
    """Not every pair: each question widens all the intervals. The questions do not depend on test scores."""
    by_name = {(cell.model, cell.method): cell for cell in cells}
    for cell in cells:
        method = MethodName.parse(cell.method)
        if method.corrections and (base := by_name.get((cell.model, str(method.uncorrected)))):
            yield "correction", cell, base
        if cell.kind != "control" and (control := by_name.get((cell.model, "ppr"))):
            yield "control", cell, control
    if leader is None:
        return
    for model in dict.fromkeys(cell.model for cell in cells):
        own = [cell for cell in cells if cell.model == model and cell is not leader]
        rivals = own if model == leader.model else [_best_on_validation(own)]
        yield from (("choice", leader, rival) for rival in rivals if rival)


def _difference(kind: Kind, first: Cell, second: Cell, comparisons: int) -> Difference:
    mean, low, high = paired_difference(first.runs, second.runs).interval(comparisons)
    verdict: Literal["better", "worse", "no detectable difference", "too few seeds to tell"]
    if low is None or high is None:
        verdict = "too few seeds to tell"
    else:
        verdict = "better" if low > 0 else "worse" if high < 0 else "no detectable difference"
    return Difference(
        data=first.data,
        kind=kind,
        first=(first.model, first.method),
        second=(second.model, second.method),
        mean=mean,
        low=low,
        high=high,
        verdict=verdict,
    )
