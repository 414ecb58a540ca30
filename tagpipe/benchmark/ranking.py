"""One ranking across several graphs, with the range of places that each entry could hold. Graphs are its units."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from statistics import fmean

from tagpipe.benchmark.cells import Cell
from tagpipe.benchmark.results import Rank
from tagpipe.benchmark.statistics import Estimate, Interval, holm_divisor, paired_gaps
from tagpipe.config.plan import Plan, Score

Contender = list[Cell]  # one model and method: its cell on each graph
MIN_GRAPHS = 5  # for an interval: with fewer, nothing shows whether the graphs' differences are near normal


def rankings(cells: Sequence[Cell], plan: Plan) -> list[Rank]:
    """Rank the models under each split, each with its best method on validation. With one model, rank the methods."""
    ranks: list[Rank] = []
    for split in dict.fromkeys(cell.split for cell in cells):
        contenders = _contenders(
            [cell for cell in cells if cell.split == split and cell.scored(plan.score) and cell.is_candidate],
            plan.score,
        )
        if len(contenders) > 1 and len(contenders[0]) > 1:
            ranks += _ranked(sorted(contenders, key=lambda each: -_mean(each, plan.score)), plan)
    return ranks


def cheapest_as_good(ranks: Sequence[Rank], margin: float) -> Rank | None:
    """Return the cheapest entry that costs less than the first, and is shown to be within `margin` points of it."""
    first, *others = ranks
    cheaper = [rank for rank in others if rank.encoding_seconds < first.encoding_seconds]
    as_good = [rank for rank in cheaper if rank.low is not None and -100 * rank.low < margin]
    return min(as_good, key=lambda rank: rank.encoding_seconds, default=None)


def _mean(contender: Contender, score: Score, part: str = "test") -> float:
    return fmean(summary.mean if (summary := cell.scored(score, part)) else 0 for cell in contender)


def _contenders(cells: Sequence[Cell], score: Score) -> list[Contender]:
    """Return those that have a score on every graph. Graphs may each have their own single model, as by default."""
    graphs = {cell.data for cell in cells}
    by_model = len({(cell.data, cell.model) for cell in cells}) > len(graphs)
    groups: dict[tuple[str, str], Contender] = {}
    for cell in cells:
        groups.setdefault((cell.model if by_model else "", cell.method), []).append(cell)
    complete = [group for group in groups.values() if len(group) == len(graphs)]
    if not by_model:
        return complete
    part = "val" if all(cell.scored(score, "val") for cell in cells) else "test"
    complete = [group for group in complete if group[0].uses_features]
    return [
        max((each for each in complete if each[0].model == model), key=lambda each: _mean(each, score, part))
        for model in dict.fromkeys(each[0].model for each in complete)
    ]


def _ranked(contenders: Sequence[Contender], plan: Plan) -> Iterator[Rank]:
    gaps: dict[tuple[int, int], Estimate] = {}
    for (first, own), (second, other) in combinations(enumerate(contenders), 2):
        by_graph = [fmean(paired_gaps(a.runs, b.runs, plan.score)) for a, b in zip(own, other, strict=True)]
        gaps[first, second] = Estimate.of(by_graph if len(by_graph) >= MIN_GRAPHS else [fmean(by_graph)])
    comparisons = holm_divisor(list(gaps.values()))
    beats = [
        pair if gap.mean > 0 else pair[::-1] for pair, gap in gaps.items() if gap.interval(comparisons).excludes_zero
    ]
    for place, own in enumerate(contenders):
        gap = (-gaps[0, place]).interval(comparisons) if place else Interval(0.0, None, None)
        yield Rank(
            split=own[0].split,
            model=", ".join(dict.fromkeys(cell.model for cell in own)),
            method=own[0].method,
            score=_mean(own, plan.score),
            **gap._asdict(),
            answer=gap.answer(plan.margin / 100) if place else None,
            best_place=1 + sum(loser == place for _, loser in beats),
            worst_place=len(contenders) - sum(winner == place for winner, _ in beats),
            encoding_seconds=sum(cell.encoding_seconds for cell in own),
        )
