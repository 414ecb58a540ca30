"""The verdict: a few plain sentences on what to use, and on what each part of the pipeline adds."""

from collections import Counter
from collections.abc import Iterator, Sequence

from tagpipe.benchmark.conclusions import Difference, Rank
from tagpipe.benchmark.marks import BELOW_MAJORITY, CUT, caveats, fallbacks, readouts
from tagpipe.benchmark.questions import best_on_validation
from tagpipe.benchmark.results import Cell, CellGroup, Result, cell_groups
from tagpipe.config.method_name import MethodName
from tagpipe.config.model_spec import GIVEN, TFIDF
from tagpipe.config.registry import METHODS
from tagpipe.report import phrases
from tagpipe.report.command import train_command
from tagpipe.report.layout import ranking_scope
from tagpipe.report.names import ShortNames
from tagpipe.runtime.text import duration

_QUESTIONS = {"edges": "Do the edges help?", "training": "Does training help?"}
_REPLIES = {"better": "Yes", "worse": "No, it is worse", "as good": "No"}


class Verdict:
    """The sentences about one graph under one split.

    Attributes:
        leader: The best cell on validation that a user would run. With no validation it is the highest on the test.
        advised: The leader, or `ppr` on its model where a trained leader is shown to be within the margin of that.
    """

    def __init__(self, result: Result, task: CellGroup) -> None:
        self.result, self.task, self.names = result, task, ShortNames.of(result.cells)
        self.cells = {(cell.model, cell.method): cell for cell in task.cells}
        self.differences = result.differences_of(task)
        self.leader = self.advised = self._leader()
        self.over_ppr = None
        if self.leader and self.leader.is_trained:
            self.over_ppr = self._gap(self.leader, self.cells.get((self.leader.model, "ppr")))
        if self.over_ppr and self._is_within_margin(self.over_ppr):
            self.advised = self.cells[self.over_ppr.second]

    def _leader(self) -> Cell | None:
        candidates = [cell for cell in self.task.cells if cell.scored(self.result.score) and cell.is_candidate]
        if len(self.task.cells) < 2 or not candidates:
            return None
        choice = self.result.choice_of(self.task)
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

    def _is_within_margin(self, gap: Difference) -> bool:
        """Whether the first is shown to be less than the margin above the second."""
        return gap.high is not None and 100 * gap.high < self.result.margin

    def _overtaking(self, cell: Cell) -> list[Difference]:
        """Return the differences that show a method to be better on the test, perhaps by more than the margin."""
        rivals = [other for other in self.task.cells if other.model == cell.model and other.is_candidate]
        gaps = filter(None, (self._gap(rival, cell) for rival in rivals))
        return [gap for gap in gaps if gap.answer == "better" and not self._is_within_margin(gap)]

    @property
    def skips_training(self) -> bool:
        """Whether a trained method was tried, and the advice is one with no training that none of those overtakes."""
        cell = self.advised
        if cell is None or cell.is_trained or any(self.cells[gap.first].is_trained for gap in self._overtaking(cell)):
            return False
        return any(other.is_trained and other.runs and other.model == cell.model for other in self.task.cells)

    def headline(self) -> str:
        if (cell := self.advised) is None:
            return ""
        model, method = self.names.model(cell.model), self.names.method(cell.method)
        if self.skips_training:
            return f"Skip training: use {method}{f' on {model}' if cell.uses_features else ', which reads no text'}."
        name = f"{model} with {method}" if cell.uses_features else f"{method}, which reads no text"
        return f"Use {name}." if cell.scored(self.result.score, "val") else f"The highest is {name}."

    def sentences(self) -> list[str]:
        """Return them with the most important first."""
        found = []
        if self.leader and self.advised:
            found += [self._use(self.leader, self.advised), *self.command()]
        found += failures(self.task.cells, self.names)
        if self.differences:
            found.append(phrases.scope(self.result, self.task.cells))
        if self.leader:
            found += [*self._against_ppr(self.leader), *self._language_model(self.leader), *self._parts(self.leader)]
            found += [*self._cheapest(self.leader), *self._optimism()]
        return found

    def command(self) -> list[str]:
        """Return the command that trains the advised cell, with what a user must know to run it."""
        if (cell := self.advised) is None:
            return []
        if (command := train_command(self.result, cell)) is None:
            return [f"To fit it, call tagpipe.train with the same graph, model and options, and {cell.method!r}."]
        if (base := MethodName.parse(cell.method).base) in METHODS.built_in:
            return [command]
        return [command, f"Unless {base} is installed, write its package.module:Class in its place."]

    def _use(self, leader: Cell, advised: Cell) -> str:
        score = self.result.score
        is_validated = leader.scored(score, "val") is not None
        best = "the best on validation" if is_validated else "the highest"
        test = f"Its test {phrases.SCORE_NAMES[score]} is {phrases.percent(advised.scored(score))}%."
        parts, margin = [self.headline(), test], phrases.count(self.result.margin, "point")
        if self.over_ppr and advised is not leader:
            name = self.names.method(leader.method)
            parts.append(f"{name} is {best}, but gains less than {margin} over it: {phrases.points(self.over_ppr)}.")
        elif is_validated:
            unbeaten = f", and no trained method is shown to beat it by {margin}" if self.skips_training else ""
            parts.append(f"It is {best}{unbeaten}.")
        if not is_validated:
            parts += ["With no validation, it is picked by its test score, which flatters it.", self._shown(leader)]
        for gap in sorted(self._overtaking(advised), key=lambda gap: -gap.mean)[:1]:
            parts.append(f"On the test, though, {self.names.method(gap.first[1])} is better: {phrases.points(gap)}.")
        if fell := fallbacks(advised):
            parts.append(f"In {fell} of {phrases.count(len(advised.runs), 'seed')} it fell back to untrained features.")
        if below := sum(BELOW_MAJORITY in caveats(run) for run in advised.runs):
            parts.append(f"In {phrases.count(below, 'seed')} it was below always answering the commonest class.")
        return " ".join(filter(None, [*parts, caveats(advised.runs[0]).get(CUT)]))

    def _shown(self, leader: Cell) -> str:
        """Say which of the cells that the highest was held against it is shown to be better than."""
        own = [each for each in self.differences if each.first == (leader.model, leader.method)]
        gaps = [each for each in own if self.cells[each.second].is_candidate]
        name = self.names.method(leader.method)
        if close := [self.names.cell(*each.second) for each in gaps if each.answer != "better"]:
            return f"{name} is not shown to be better than {', '.join(close)}."
        return f"{name} is better than all {len(gaps)} that it was held against." if len(gaps) > 1 else ""

    def _against_ppr(self, leader: Cell) -> Iterator[str]:
        """Say whether a trained leader beats plain smoothing, and whether its training is why."""
        if (gain := self.over_ppr) is None or self.advised is not leader:
            return
        text = f"Does it beat ppr, which needs no training? {self._reply(gain)}"
        own = (each for each in self.differences if each.family == "training" and each.first == gain.first)
        if gain.answer == "better" and (training := next(own, None)) and training.high is not None:
            most = training.mean if training.answer in ("as good", "worse") else training.high
            if most < gain.mean / 2:
                readout = readouts(leader)[0]
                source = "the untrained backbone" if readout == "learned" else f"the readout ({readout})"
                text += f" That gain comes mostly from {source}, and not from training."
        yield text

    def _against_models(self, leader: Cell) -> list[tuple[Difference, Cell]]:
        """Leave out features that were made elsewhere, whose cost is not known."""
        own = [each for each in self.differences if each.first == (leader.model, leader.method)]
        rivals = [(each, self.cells[each.second]) for each in own if each.family == "models"]
        return [
            (gap, rival) for gap, rival in rivals if GIVEN not in phrases.parts_of(rival) | phrases.parts_of(leader)
        ]

    def _cheapest(self, leader: Cell) -> Iterator[str]:
        if not (rivals := self._against_models(leader)):
            return
        name, cost = self.names.model(leader.model), phrases.encoding_time(leader)
        cheaper = sorted(
            (pair for pair in rivals if pair[1].encoding_seconds < leader.encoding_seconds),
            key=lambda pair: pair[1].encoding_seconds,
        )
        close = [pair for pair in cheaper if self._is_within_margin(pair[0])]
        open_ = sorted((pair for pair in cheaper if pair[0].answer != "better"), key=lambda pair: pair[0].mean)
        if not cheaper:
            yield f"{name} is also the cheapest model to encode, at {cost}."
            return
        gap, rival = (close or open_ or cheaper)[0]
        other = self.names.model(rival.model)
        costs = f"encodes in {phrases.encoding_time(rival)} against {cost}"
        lead = f"{name} − {other} is {phrases.points(gap)}"
        if close:
            yield f"The cheapest model that is as good is {other}, which {costs}: {lead}."
        elif open_:
            doubt = f"The closest, {other}, {costs}: {lead}. {_remedy(gap)}"
            yield f"No cheaper model is shown to be as good. {doubt}".strip()
        else:
            yield f"Every cheaper model is worse. The cheapest, {other}, {costs}: {lead}."

    def _language_model(self, leader: Cell) -> Iterator[str]:
        """Answer against TF-IDF on the whole texts, and against TF-IDF on as much of them as the model read."""
        gaps = [
            gap
            for each in self.differences
            for gap in (each, each.reversed())
            if each.family == "models"
            and phrases.parts_of(self.cells[gap.first]) - {TFIDF, GIVEN}
            and phrases.parts_of(self.cells[gap.second]) == {TFIDF}
        ]
        if not gaps:
            return
        whole = max(gaps, key=lambda gap: (gap.first[1] == leader.method, standing(self.cells[gap.first], self.result)))
        model = self.cells[whole.first]
        question = f"Does a language model {'add to' if TFIDF in phrases.parts_of(model) else 'beat'} TF-IDF"
        if not (cut := model.runs[0].truncated_share):
            yield f"{question}? {self._reply(whole)}"
            return
        yield f"{question} on the whole text? {self._reply(whole)}"
        shortened = f"{phrases.share(cut)} of the texts cut"
        if same := [each for each in self.differences if each.family == "reading" and each.first[0] == model.model]:
            yield f"And TF-IDF on only what the model read, with {shortened}? {self._reply(same[0])}"
        else:
            yield f"The model had {shortened}, and no control here read as little."

    def _parts(self, leader: Cell) -> Iterator[str]:
        """Answer for the best cell on the leader's model, and count the answers for the others."""
        questions: dict[str, list[Difference]] = {}
        for each in self.differences:
            if each.family == "corrections":
                added = " with ".join(MethodName.parse(each.first[1]).corrections)
                questions.setdefault(f"Does {added} help?", []).append(each)
            elif each.family in _QUESTIONS:
                questions.setdefault(_QUESTIONS[each.family], []).append(each)
        for question, gaps in questions.items():
            own = max(gaps, key=lambda gap: self._nearness(gap, leader))
            others = Counter(gap.answer for gap in gaps if gap is not own)
            tally = ", ".join(f"{count} {answer}" for answer, count in others.most_common())
            text = f"{question} {self._reply(own)}"
            yield f"{text} Other methods or models: {tally}." if others else text

    def _nearness(self, gap: Difference, leader: Cell) -> tuple[bool, bool, float]:
        cell = self.cells[gap.first]
        return cell is leader, cell.model == leader.model, standing(cell, self.result)

    def _reply(self, gap: Difference) -> str:
        reply, cell = _REPLIES.get(gap.answer, "Undecided"), self.cells[gap.first]
        if gap.answer in ("better", "as good") and self._is_within_margin(gap):
            reply += f", {'by under' if gap.answer == 'better' else 'it is within'} "
            reply += phrases.count(self.result.margin, "point")
        parts = [f"{reply}: {phrases.contrast(gap, self.names)} is {phrases.points(gap)}."]
        if gap.family in ("training", "corrections") and (fell := fallbacks(cell)):
            parts.append(f"It fell back to untrained features in {fell} of {phrases.count(len(cell.runs), 'seed')}.")
        return " ".join([*parts, _remedy(gap)]).strip()

    def _optimism(self) -> Iterator[str]:
        choice = self.result.choice_of(self.task)
        if choice and choice.optimism is not None and round(100 * choice.optimism, 1) > 0:
            yield (
                f"The leader's score may be optimistic by {100 * choice.optimism:.1f} points, since one seed's "
                "validation set overlaps another's test set."
            )


def _remedy(gap: Difference) -> str:
    if gap.answer != "undecided":
        return ""
    if gap.low is None:
        return "One seed gives no interval: run more."
    return f"About {gap.seeds_needed} seeds may settle it." if gap.seeds_needed else ""


def standing(cell: Cell, result: Result) -> float:
    """Return the mean validation score, or the test score where there is no validation."""
    summary = cell.scored(result.score, "val") or cell.scored(result.score)
    return summary.mean if summary else 0.0


def failures(cells: Sequence[Cell], names: ShortNames) -> list[str]:
    """Return a sentence for each error, which names the first cell that had it."""
    by_error: dict[str, list[Cell]] = {}
    for cell in cells:
        if cell.error:
            by_error.setdefault(cell.error, []).append(cell)
    found = []
    for error, (first, *others) in by_error.items():
        more = f" and {phrases.count(len(others), 'other cell')}" if others else ""
        found.append(f"{names.cell(first.model, first.method)} on {first.data}{more} failed: {error}")
    return found


def across_graphs(result: Result, ranks: Sequence[Rank]) -> list[str]:
    """Return the sentences about one split's ranking."""
    names, (first, *others) = ShortNames.of(result.cells), ranks
    by_model = len({rank.model for rank in ranks}) > 1

    def name(rank: Rank) -> str:
        return names.model(rank.model) if by_model else names.method(rank.method)

    leader = names.cell(first.model, first.method) if by_model else name(first)
    text = f"{leader} has the highest mean test {phrases.SCORE_NAMES[result.score]}, {first.score:.1%}."
    if all(rank.low is None for rank in others):
        return [text, ranking_scope(result, first.split)]
    close = [name(rank) for rank in others if rank.best_place == 1]
    rivals = f"These could be first too: {', '.join(close)}." if close else "It is better than every other."
    found = [f"{text} {rivals}", ranking_scope(result, first.split)]
    if not by_model or any(GIVEN in phrases.parts_of(cell) for cell in result.cells if cell.runs):
        return found  # the cost of features that were made elsewhere is not known
    cheaper = [rank for rank in others if rank.encoding_seconds < first.encoding_seconds]
    if as_good := [rank for rank in cheaper if rank.low is not None and -100 * rank.low < result.margin]:
        best = min(as_good, key=lambda rank: rank.encoding_seconds)
        costs = (duration(rank.encoding_seconds) for rank in (best, first))
        found.append(
            f"The cheapest model that is as good is {name(best)}, which takes {' to encode against '.join(costs)}."
        )
    else:
        worse = "Every cheaper model is worse." if all(rank.answer == "worse" for rank in cheaper) else ""
        found.append((worse or "No cheaper model is shown to be as good.") if cheaper else "It is also the cheapest.")
    return found


def overview(result: Result) -> str:
    """Sum up the advice on several graphs or splits."""
    every = [Verdict(result, group) for group in cell_groups(result.cells)]
    advice = Counter(verdict.headline() for verdict in every if verdict.advised)
    if not advice:
        return ""
    ((text, count),), skipped = advice.most_common(1), sum(verdict.skips_training for verdict in every)
    cases = "graphs" if len({cell.split for cell in result.cells}) == 1 else "graphs and splits"
    cases = "splits" if len({cell.data for cell in result.cells}) == 1 else cases
    if count == len(every):
        return f"{text} That is the advice for each of the {count} {cases}."
    text = f"What is best differs among the {len(every)} {cases}."
    return f"{text} Skip training on {skipped} of them." if skipped else text


def headline(result: Result) -> str:
    """Return the answer in a line."""
    groups, rankings = cell_groups(result.cells), list(result.rankings().values())
    if len(groups) == 1:
        return Verdict(result, groups[0]).headline()
    if len(rankings) != 1:
        return overview(result)
    first = rankings[0][0]
    return f"{ShortNames.of(result.cells).cell(first.model, first.method)} has the highest mean over the graphs."


def verdicts(result: Result) -> list[tuple[str, list[str]]]:
    """Return a heading and its sentences for each ranking across graphs, and then for each graph and split."""
    found = [
        (f"Across the graphs, {phrases.split(split)}", across_graphs(result, ranks))
        for split, ranks in result.rankings().items()
    ]
    found += [
        (f"{task.data}, {phrases.conditions(task)}", Verdict(result, task).sentences())
        for task in cell_groups(result.cells)
    ]
    return [(heading, sentences) for heading, sentences in found if sentences]
