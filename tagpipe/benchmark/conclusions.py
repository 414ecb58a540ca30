"""What a comparison concludes from its cells."""

from typing import Literal, Self

from tagpipe.config.records import Record

Answer = Literal["better", "worse", "as good", "undecided"]
Family = Literal["models", "reading", "edges", "training", "corrections", "methods"]
_OPPOSITES: dict[str, str] = {"better": "worse", "worse": "better"}


class Difference(Record):
    """`first` minus `second` in the test score. Each is a cell's (model, method)."""

    data: str
    split: str
    family: Family
    first: tuple[str, str]
    second: tuple[str, str]
    mean: float
    low: float | None
    high: float | None
    answer: Answer
    seeds: int  # that both cells have
    seeds_needed: int | None = None  # to settle an undecided one; None if that is over 1,000

    def reversed(self) -> Self:
        low, high = (None if bound is None else -bound for bound in (self.high, self.low))
        answer = _OPPOSITES.get(self.answer, self.answer)
        return self.updated(first=self.second, second=self.first, mean=-self.mean, low=low, high=high, answer=answer)


class Choice(Record):
    """The cell with the best validation score on a graph, under one split, of those that a user would run."""

    data: str
    model: str
    method: str
    split: str
    optimism: float | None = None  # of its test score, from choosing on nodes that other seeds test


class Rank(Record):
    """One entry of a ranking across graphs. `mean`, `low`, `high` and `answer` compare it with the first entry."""

    split: str
    model: str
    method: str
    score: float  # the mean over the graphs
    mean: float
    low: float | None  # None if the graphs are too few for an interval
    high: float | None
    answer: Answer | None
    best_place: int
    worst_place: int
    encoding_seconds: float  # for all the graphs
