"""From finished cells to a result: what to recommend, which differences are real, and what would settle the rest."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from tagpipe.benchmark.cells import Cell, CellGroup, cell_groups
from tagpipe.benchmark.questions import best_on_validation, families
from tagpipe.benchmark.ranking import rankings
from tagpipe.benchmark.results import Choice, Difference, Result
from tagpipe.benchmark.statistics import LEVEL, Estimate, holm_divisor, paired_difference
from tagpipe.config.model_spec import GIVEN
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
    answered = set()
    margin = plan.margin / 100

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


class Verdict:
    """What to use on one graph under one split. It follows from a result alone, so a stored result has one too.

    Attributes:
        leader: The best cell on validation that a user would run. With no validation it is the highest on the test.
        over_ppr: A trained leader minus `ppr` on the same model.
        advised: The leader, or `ppr` where the leader is shown to be within the margin of `ppr`.
    """

    def __init__(self, result: Result, group: CellGroup) -> None:
        self.result = result
        self.group = group
        self.cells = {(cell.model, cell.method): cell for cell in group.cells}
        self.differences = result.differences_of(group)
        self.leader = self._leader()
        self.over_ppr = None
        if self.leader and self.leader.is_trained:
            self.over_ppr = self._gap(self.leader, self.cells.get((self.leader.model, "ppr")))
        self.advised = self.leader
        if self.over_ppr and self.is_within_margin(self.over_ppr):
            self.advised = self.cells[self.over_ppr.second]

    def _leader(self) -> Cell | None:
        candidates = [cell for cell in self.group.cells if cell.scored(self.result.score) and cell.is_candidate]
        if len(self.group.cells) < 2 or not candidates:
            return None
        choice = self.result.choice_of(self.group)
        named = [(choice.model, choice.method)] if choice else []
        named += [each.first for each in self.differences if each.family == "methods" and not choice]
        if named and self.cells[named[0]].is_candidate:  # an earlier release could choose a network with no epochs
            return self.cells[named[0]]
        highest = max(candidates, key=lambda cell: (standing(cell, self.result), not cell.is_trained))
        return best_on_validation(candidates, self.result.score) or highest

    def _gap(self, first: Cell, second: Cell | None) -> Difference | None:
        """Return `first` minus `second`, if the comparison asked about that pair."""
        wanted = (first.model, first.method), second and (second.model, second.method)
        both_ways = (gap for each in self.differences for gap in (each, each.reversed()))
        return next((gap for gap in both_ways if (gap.first, gap.second) == wanted), None)

    def is_within_margin(self, gap: Difference) -> bool:
        """Whether the first is shown to be less than the margin above the second."""
        return gap.high is not None and 100 * gap.high < self.result.margin

    def overtaking(self, cell: Cell) -> list[Difference]:
        """Return the differences that show a method to be better on the test, perhaps by more than the margin."""
        rivals = [other for other in self.group.cells if other.model == cell.model and other.is_candidate]
        gaps = filter(None, (self._gap(rival, cell) for rival in rivals))
        return [gap for gap in gaps if gap.answer == "better" and not self.is_within_margin(gap)]

    @property
    def skips_training(self) -> bool:
        """Whether a trained method was tried, and the advice is one with no training that none of those overtakes."""
        cell = self.advised
        if cell is None or cell.is_trained or any(self.cells[gap.first].is_trained for gap in self.overtaking(cell)):
            return False
        return any(other.is_trained and other.runs and other.model == cell.model for other in self.group.cells)

    @property
    def gains_without_training(self) -> bool:
        """Whether the leader beats `ppr`, and its own control with no epochs is shown to have most of that gain."""
        gain = self.over_ppr
        if gain is None or gain.answer != "better":
            return False
        own = (each for each in self.differences if each.family == "training" and each.first == gain.first)
        training = next(own, None)
        if training is None or training.high is None:
            return False
        most = training.mean if training.answer in ("as good", "worse") else training.high
        return most < gain.mean / 2

    def model_gaps(self) -> list[Difference]:
        """Return the leader minus each other model, without features from elsewhere, whose cost is not known."""
        if self.leader is None or GIVEN in self.leader.feature_sources:
            return []
        own = [each for each in self.differences if each.first == (self.leader.model, self.leader.method)]
        return [gap for gap in own if gap.family == "models" and GIVEN not in self.cells[gap.second].feature_sources]

    def over_cheaper_model(self) -> Difference | None:
        """Compare the leader with the cheapest model that is as good, else the closest cheaper, else the cheapest."""

        def seconds(cell: tuple[str, str]) -> float:
            return self.cells[cell].encoding_seconds

        cheaper = [gap for gap in self.model_gaps() if seconds(gap.second) < seconds(gap.first)]
        cheaper.sort(key=lambda gap: seconds(gap.second))
        as_good = [gap for gap in cheaper if self.is_within_margin(gap)]
        undecided = sorted((gap for gap in cheaper if gap.answer != "better"), key=lambda gap: gap.mean)
        return next(iter(as_good or undecided or cheaper), None)


def standing(cell: Cell, result: Result) -> float:
    """Return the mean validation score, or the test score where there is no validation."""
    summary = cell.scored(result.score, "val") or cell.scored(result.score)
    return summary.mean if summary else 0.0
