"""The verdict: a few plain sentences on what to use, and on what each part of the pipeline adds."""

from collections.abc import Iterator, Sequence

from tagpipe.benchmark.conclusions import Choice, Difference, Rank
from tagpipe.benchmark.marks import BELOW_MAJORITY, CUT, caveats, fallbacks
from tagpipe.benchmark.results import Cell, CellGroup, Result, cell_groups
from tagpipe.config.method_name import MethodName
from tagpipe.config.model_spec import GIVEN, TFIDF
from tagpipe.report import phrases
from tagpipe.report.names import ShortNames

_QUESTIONS = {"edges": "Do the edges help?", "training": "Does training help?"}
_REPLIES = {"better": "Yes", "worse": "No, it is worse", "as good": "No, not by the margin"}


class Verdict:
    """The sentences about one graph under one split."""

    def __init__(self, result: Result, task: CellGroup) -> None:
        self.result, self.task, self.names = result, task, ShortNames.of(result.cells)
        self.cells = {(cell.model, cell.method): cell for cell in task.cells}
        self.differences = result.differences_of(task)

    def sentences(self) -> list[str]:
        choice = self.result.choice_of(self.task)
        scored = [cell for cell in self.task.cells if cell.summary()]
        leader = self.cells[choice.model, choice.method] if choice else scored[0] if scored else None
        found = []
        if leader and choice:
            found += [self._use(leader), *self._cheapest(leader), *self._language_model(leader)]
        elif len(scored) > 1:
            found.append("The split has no validation nodes, so nothing is recommended.")
        if leader:
            found += [*self._parts(leader), *self._optimism(choice)]
        failed = [cell for cell in self.task.cells if cell.error]
        return found + [f"{self.names.cell(cell.model, cell.method)} failed: {cell.error}" for cell in failed]

    def _use(self, leader: Cell) -> str:
        score = self.result.score
        text = (
            f"Use {self.names.cell(leader.model, leader.method)}. It is the best on validation, and its test "
            f"{phrases.SCORE_NAMES[score]} is {phrases.percent(leader.scored(score))}%."
        )
        if fell := fallbacks(leader):
            text += f" In {fell} of {phrases.count(len(leader.runs), 'seed')} it fell back to untrained features."
        if below := sum(BELOW_MAJORITY in caveats(run) for run in leader.runs):
            text += f" In {phrases.count(below, 'seed')} it was below always answering the commonest class."
        return f"{text} {caveats(leader.runs[0]).get(CUT, '')}".strip()

    def _against_models(self, leader: Cell) -> list[tuple[Difference, Cell]]:
        own = [each for each in self.differences if each.first == (leader.model, leader.method)]
        return [(each, self.cells[each.second]) for each in own if each.second[0] != leader.model]

    def _cheapest(self, leader: Cell) -> Iterator[str]:
        if not (rivals := self._against_models(leader)):
            return
        name, cost = self.names.model(leader.model), phrases.seconds(leader.encoding_seconds)
        cheaper = sorted(
            (pair for pair in rivals if pair[1].encoding_seconds < leader.encoding_seconds),
            key=lambda pair: pair[1].encoding_seconds,
        )
        close = [pair for pair in cheaper if pair[0].high is not None and 100 * pair[0].high < self.result.margin]
        open_ = sorted((pair for pair in cheaper if pair[0].answer != "better"), key=lambda pair: pair[0].mean)
        if not cheaper:
            yield f"It is also the cheapest model, at {cost} to encode."
            return
        gap, rival = (close or open_ or cheaper)[0]
        other = self.names.model(rival.model)
        costs = f"takes {phrases.seconds(rival.encoding_seconds)} to encode against {cost}"
        lead = f"{name} leads it by {phrases.points(gap)}"
        if close:
            yield f"The cheapest model that is as good is {other}, which {costs}: {lead}."
        elif open_:
            doubt = f"The closest, {other}, {costs}: {lead}. {_remedy(gap)}"
            yield f"No cheaper model is shown to be as good. {doubt}".strip()
        else:
            yield f"Every cheaper model is worse. The cheapest, {other}, {costs}: {lead}."

    def _language_model(self, leader: Cell) -> Iterator[str]:
        pairs = [(gap, (leader, rival)) for gap, rival in self._against_models(leader)]
        if _parts_of(leader) == {TFIDF}:
            pairs = [(gap.reversed(), (rival, leader)) for gap, (_, rival) in pairs]
        gaps = [gap for gap, (a, b) in pairs if _parts_of(a) - {TFIDF, GIVEN} and _parts_of(b) == {TFIDF}]
        if gaps:
            best = max(gaps, key=lambda gap: _validation(self.cells[gap.first], self.result))
            joined = TFIDF in _parts_of(self.cells[best.first])
            question = "Does a language model add to TF-IDF?" if joined else "Does a language model beat TF-IDF?"
            yield f"{question} {self._replies([best])}"

    def _parts(self, leader: Cell) -> Iterator[str]:
        """Answer for the leader's model, and count the answers on the others."""
        questions: dict[str, list[Difference]] = {}
        for each in self.differences:
            if each.family == "corrections":
                added = " with ".join(MethodName.parse(each.first[1]).corrections)
                questions.setdefault(f"Does {added} help?", []).append(each)
            elif each.family in _QUESTIONS:
                questions.setdefault(_QUESTIONS[each.family], []).append(each)
        for question, gaps in questions.items():
            own = [each for each in gaps if each.first[0] == leader.model] or gaps[:1]
            text = f"{question} {self._replies(own)}"
            others = [each for each in gaps if each not in own]
            for verdict in ("better", "worse"):
                if models := dict.fromkeys(self.names.model(e.first[0]) for e in others if e.answer == verdict):
                    text += f" Of the other models, it is {verdict} on {', '.join(models)}."
            yield text

    def _replies(self, gaps: Sequence[Difference]) -> str:
        replies = []
        for gap in gaps:
            reply = _REPLIES.get(gap.answer, "Undecided")
            if gap.answer == "better" and 100 * (gap.high or 0) < self.result.margin:
                reply += ", by less than the margin"
            cell = self.cells[gap.first]
            replies.append(f"{reply}: {phrases.contrast(gap, self.names)} is {phrases.points(gap)}.")
            if gap.family != "models" and (fell := fallbacks(cell)):
                replies.append(
                    f"It fell back to untrained features in {fell} of {phrases.count(len(cell.runs), 'seed')}."
                )
            replies.append(_remedy(gap))
        return " ".join(filter(None, replies))

    def _optimism(self, choice: Choice | None) -> Iterator[str]:
        if choice and choice.optimism is not None and round(100 * choice.optimism, 1) > 0:
            yield (
                f"The leader's score may be optimistic by {100 * choice.optimism:.1f} points, since one seed's "
                "validation nodes are another's test nodes: choosing within each seed alone scores that much less."
            )


def _remedy(gap: Difference) -> str:
    if gap.answer != "undecided":
        return ""
    if gap.low is None:
        return f"One seed gives no interval: run at least {gap.seeds_needed}."
    if gap.seeds_needed:
        return f"About {gap.seeds_needed} seeds would settle it."
    return "It would take over 1,000 seeds to settle it."


def _parts_of(cell: Cell) -> set[str]:
    return {recipe["model"] for recipe in cell.runs[0].features}


def _validation(cell: Cell, result: Result) -> float:
    return summary.mean if (summary := cell.scored(result.score, "val")) else 0.0


def across_graphs(result: Result, ranks: Sequence[Rank]) -> list[str]:
    """Return the sentences about one split's ranking."""
    names, (first, *others) = ShortNames.of(result.cells), ranks
    by_model = len({rank.model for rank in ranks}) > 1

    def name(rank: Rank) -> str:
        return names.model(rank.model) if by_model else names.method(rank.method)

    leader = names.cell(first.model, first.method) if by_model else name(first)
    text = f"{leader} ranks first, with a mean test {phrases.SCORE_NAMES[result.score]} of {first.score:.1%}."
    close = [name(rank) for rank in others if rank.best_place == 1]
    found = [
        f"{text} " + (f"These could be first too: {', '.join(close)}." if close else "It is better than every other.")
    ]
    cheaper = [rank for rank in others if by_model and rank.encoding_seconds < first.encoding_seconds]
    if as_good := [rank for rank in cheaper if rank.low is not None and -100 * rank.low < result.margin]:
        best = min(as_good, key=lambda rank: rank.encoding_seconds)
        costs = (phrases.seconds(rank.encoding_seconds) for rank in (best, first))
        found.append(
            f"The cheapest model that is as good is {name(best)}, which takes {' to encode against '.join(costs)}."
        )
    elif by_model:
        worse = "Every cheaper model is worse." if all(rank.answer == "worse" for rank in cheaper) else ""
        found.append((worse or "No cheaper model is shown to be as good.") if cheaper else "It is also the cheapest.")
    return found


def verdicts(result: Result) -> list[tuple[str, list[str]]]:
    """Return a heading and its sentences for each ranking across graphs, and then for each graph and split."""
    found = [
        (f"Across the graphs, split {split}", across_graphs(result, ranks))
        for split, ranks in result.rankings().items()
    ]
    found += [
        (f"{task.data}, {phrases.conditions(task)}", Verdict(result, task).sentences())
        for task in cell_groups(result.cells)
    ]
    return [(heading, sentences) for heading, sentences in found if sentences]
