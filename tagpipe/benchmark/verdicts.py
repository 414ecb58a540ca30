"""From finished cells to a result: what to recommend, which differences are real, and what would settle the rest."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

import numpy as np

from tagpipe.benchmark.conclusions import Choice, Difference, Family
from tagpipe.benchmark.outcomes import pack_integers
from tagpipe.benchmark.questions import best_on_validation, families
from tagpipe.benchmark.ranking import rankings
from tagpipe.benchmark.results import Cell, Result, cell_groups
from tagpipe.benchmark.statistics import LEVEL, Estimate, holm_divisor, paired_difference
from tagpipe.config.plan import Plan, Score

SEED_COUNTS = (5, 10, 20, 30, 50, 100)  # those that a remedy may name


def conclude(plan: Plan, cells: Sequence[Cell], communities: Mapping[str, np.ndarray] | None = None) -> Result:
    """Judge the cells. `communities` are by graph; the nodes of a graph without them count as independent."""
    communities, recommended, differences = communities or {}, list[Choice](), list[Difference]()
    for task in cell_groups(cells):
        scored = [cell for cell in task.cells if cell.summary()]
        if len(scored) < 2:
            continue
        if leader := best_on_validation(scored, plan.score):
            names = leader.model_dump(include={"data", "split", "model", "method"})
            recommended.append(Choice(**names, optimism=_optimism(leader, scored, plan.score)))
        differences += _differences(scored, plan, communities.get(task.data))
    return Result(
        plan=plan.model_dump(mode="json", exclude_none=True),
        cells=list(cells),
        recommended=recommended,
        differences=differences,
        ranking=rankings(cells, plan, communities),
        level=LEVEL,
        communities={data: pack_integers(each) for data, each in communities.items()},
    )


def _optimism(leader: Cell, cells: Sequence[Cell], score: Score) -> float | None:
    """Measure how far the leader's test score is above that of choosing a cell in each seed, from that seed alone.

    One seed's validation nodes are another's test nodes, so the leader was chosen on nodes that it is tested on. The
    choice in each seed is free of that. It also has fewer labels to go on, so the figure errs on the high side.
    """
    if len({run.outcomes and run.outcomes.tested for run in leader.runs}) < 2:
        return None  # every seed tests the same nodes, and none of them is in validation
    gaps = []
    for run in leader.runs:
        rivals = [run, *(other for cell in cells for other in cell.runs if other.seed == run.seed)]
        chosen = max(rivals, key=lambda each: each.scored(score, "val") or 0)
        gaps.append((run.scored(score) or 0) - (chosen.scored(score) or 0))
    return fmean(gaps)


def _differences(cells: Sequence[Cell], plan: Plan, communities: np.ndarray | None) -> Iterator[Difference]:
    """A pair that two families ask about is answered in the first."""
    estimates: dict[tuple[int, int], Estimate] = {}
    answered = set()

    def estimated(first: Cell, second: Cell) -> Estimate:
        if (id(first), id(second)) not in estimates:
            found = paired_difference(first.runs, second.runs, plan.score, communities)
            estimates[id(first), id(second)], estimates[id(second), id(first)] = found, -found
        return estimates[id(first), id(second)]

    for family, asked, possible in families(cells, plan.score):
        comparisons = holm_divisor([estimated(*pair) for pair in possible])
        for first, second in asked:
            if (pair := frozenset([id(first), id(second)])) not in answered:
                answered.add(pair)
                yield _difference(family, first, second, estimated(first, second), comparisons, plan.margin / 100)


def _difference(
    family: Family, first: Cell, second: Cell, estimate: Estimate, comparisons: int, margin: float
) -> Difference:
    interval = estimate.interval(comparisons)
    answer = interval.answer(margin)
    return Difference(
        data=first.data,
        split=first.split,
        family=family,
        first=(first.model, first.method),
        second=(second.model, second.method),
        **interval._asdict(),
        answer=answer,
        seeds_needed=seeds_needed(estimate, comparisons, margin) if answer == "undecided" else None,
    )


def seeds_needed(estimate: Estimate, comparisons: int, margin: float) -> int | None:
    """Return about how many seeds would give an answer if the gap stayed as it is, or None if seeds cannot."""
    if estimate.seeds < 2:
        return SEED_COUNTS[0]
    counts = (count for count in SEED_COUNTS if count > estimate.seeds)
    return next((n for n in counts if estimate.with_seeds(n).interval(comparisons).answer(margin) != "undecided"), None)
