"""From finished cells to a result: what to recommend, which differences are real, and what would settle the rest."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from tagpipe.benchmark.conclusions import Choice, Difference
from tagpipe.benchmark.questions import best_on_validation, families
from tagpipe.benchmark.ranking import rankings
from tagpipe.benchmark.results import Cell, Result, cell_groups
from tagpipe.benchmark.statistics import LEVEL, Estimate, holm_divisor, paired_difference
from tagpipe.config.plan import Plan, Score

SEED_COUNTS = (5, 10, 20, 30, 50, 100, 200, 500, 1000)  # those that a remedy may name


def conclude(plan: Plan, cells: Sequence[Cell]) -> Result:
    recommended = []
    for group in cell_groups(cells):
        candidates = [cell for cell in group.cells if cell.scored(plan.score) and cell.is_candidate]
        if len(group.cells) > 1 and (leader := best_on_validation(candidates, plan.score)):
            names = leader.model_dump(include={"data", "split", "model", "method"})
            recommended.append(Choice(**names, optimism=_optimism(leader, candidates, plan.score)))
    return Result(
        plan=plan.model_dump(mode="json", exclude_none=True),
        cells=list(cells),
        recommended=recommended,
        differences=differences(plan, cells),
        ranking=rankings(cells, plan),
        level=LEVEL,
    )


def _optimism(leader: Cell, cells: Sequence[Cell], score: Score) -> float | None:
    """Measure how far the leader's test score is above that of choosing a cell in each seed, from that seed alone.

    One seed's validation nodes are another's test nodes, so the leader was chosen on nodes that it is tested on. The
    choice in each seed is free of that. It also has fewer labels to go on, so the figure errs on the high side.
    """
    if leader.has_fixed_test or len(leader.runs) < 2:
        return None
    gaps = []
    for run in leader.runs:
        rivals = [run, *(other for cell in cells for other in cell.runs if other.seed == run.seed)]
        chosen = max(rivals, key=lambda each: each.scored(score, "val") or 0)
        gaps.append((run.scored(score) or 0) - (chosen.scored(score) or 0))
    return fmean(gaps)


def differences(plan: Plan, cells: Sequence[Cell]) -> list[Difference]:
    """Answer the questions about each graph and split."""
    groups = ([cell for cell in group.cells if cell.scored(plan.score)] for group in cell_groups(cells))
    return [each for scored in groups if len(scored) > 1 for each in _answers(scored, plan)]


def _answers(cells: Sequence[Cell], plan: Plan) -> Iterator[Difference]:
    """A pair that two families ask about is answered in the first."""
    answered, margin = set(), plan.margin / 100

    def estimated(first: Cell, second: Cell) -> Estimate:
        return paired_difference(first.runs, second.runs, plan.score, plan.seeds == "auto")

    for family, asked, possible in families(cells, plan.score):
        comparisons = holm_divisor([estimated(*pair) for pair in possible])
        for first, second in asked:
            if (pair := frozenset([id(first), id(second)])) in answered:
                continue
            answered.add(pair)
            estimate = estimated(first, second)
            interval = estimate.interval(comparisons)
            answer = interval.answer(margin)
            yield Difference(
                data=first.data,
                split=first.split,
                family=family,
                first=(first.model, first.method),
                second=(second.model, second.method),
                **interval._asdict(),
                answer=answer,
                seeds=estimate.count,
                seeds_needed=seeds_needed(estimate, comparisons, margin) if answer == "undecided" else None,
            )


def seeds_needed(estimate: Estimate, comparisons: int, margin: float) -> int | None:
    """Return about how many seeds would give an answer if the gap and its spread stayed, or None if over 1,000."""
    if estimate.count < 2:
        return SEED_COUNTS[0]
    projections = (replace(estimate, count=count, error_share=1.0) for count in SEED_COUNTS if count > estimate.count)
    return next((each.count for each in projections if each.interval(comparisons).answer(margin) != "undecided"), None)
