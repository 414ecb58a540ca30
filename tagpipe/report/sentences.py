"""A verdict in a few sentences: what to use, and what each part of the pipeline adds. Nothing is decided here."""

from collections import Counter
from collections.abc import Iterator, Sequence

from tagpipe.benchmark.cells import Cell, CellGroup, cell_groups
from tagpipe.benchmark.marks import BELOW_MAJORITY, CUT, caveats, fallbacks, readouts
from tagpipe.benchmark.ranking import cheapest_as_good
from tagpipe.benchmark.results import Difference, Rank, Result
from tagpipe.benchmark.verdicts import Verdict, standing
from tagpipe.config.model_spec import GIVEN, TFIDF
from tagpipe.config.registry import METHODS, MethodName
from tagpipe.report import phrases
from tagpipe.report.command import train_command
from tagpipe.report.layout import ranking_scope
from tagpipe.report.names import ShortNames
from tagpipe.runtime.text import duration

_QUESTIONS = {"edges": "Do the edges help?", "training": "Does training help?"}
_REPLIES = {"better": "Yes", "worse": "No, it is worse", "as good": "No"}


class VerdictText(Verdict):
    """Puts the verdict on one graph and split into sentences."""

    def __init__(self, result: Result, group: CellGroup) -> None:
        super().__init__(result, group)
        self.names = ShortNames.of(result.cells)

    def headline(self) -> str:
        if (cell := self.advised) is None:
            return ""
        model = self.names.model(cell.model)
        method = self.names.method(cell.method)
        if self.skips_training:
            return f"Skip training: use {method}{f' on {model}' if cell.uses_features else ', which reads no text'}."
        name = f"{model} with {method}" if cell.uses_features else f"{method}, which reads no text"
        return f"Use {name}." if cell.scored(self.result.score, "val") else f"The highest is {name}."

    def sentences(self) -> list[str]:
        """Return them with the most important first."""
        found = []
        if self.leader and self.advised:
            found += [self._use(self.leader, self.advised), *self.command()]
        found += failures(self.group.cells, self.names)
        if self.differences:
            found.append(phrases.scope(self.result, self.group.cells))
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
        parts = [self.headline(), test]
        margin = phrases.count(self.result.margin, "point")
        if self.over_ppr and advised is not leader:
            name = self.names.method(leader.method)
            parts.append(f"{name} is {best}, but gains less than {margin} over it: {phrases.points(self.over_ppr)}.")
        elif is_validated:
            unbeaten = f", and no trained method is shown to beat it by {margin}" if self.skips_training else ""
            parts.append(f"It is {best}{unbeaten}.")
        if not is_validated:
            parts += ["With no validation, it is picked by its test score, which flatters it.", self._shown(leader)]
        for gap in sorted(self.overtaking(advised), key=lambda gap: -gap.mean)[:1]:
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
        if self.gains_without_training:
            readout = readouts(leader)[0]
            source = "the untrained backbone" if readout == "learned" else f"the readout ({readout})"
            text += f" That gain comes mostly from {source}, and not from training."
        yield text

    def _cheapest(self, leader: Cell) -> Iterator[str]:
        if not self.model_gaps():
            return
        name = self.names.model(leader.model)
        cost = phrases.encoding_time(leader)
        if (gap := self.over_cheaper_model()) is None:
            yield f"{name} is also the cheapest model to encode, at {cost}."
            return
        rival = self.cells[gap.second]
        other = self.names.model(rival.model)
        costs = f"encodes in {phrases.encoding_time(rival)} against {cost}"
        lead = f"{name} − {other} is {phrases.points(gap)}"
        if self.is_within_margin(gap):
            yield f"The cheapest model that is as good is {other}, which {costs}: {lead}."
        elif gap.answer != "better":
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
            and self.cells[gap.first].feature_sources - {TFIDF, GIVEN}
            and self.cells[gap.second].feature_sources == {TFIDF}
        ]
        if not gaps:
            return
        whole = max(gaps, key=lambda gap: (gap.first[1] == leader.method, standing(self.cells[gap.first], self.result)))
        model = self.cells[whole.first]
        question = f"Does a language model {'add to' if TFIDF in model.feature_sources else 'beat'} TF-IDF"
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
        reply = _REPLIES.get(gap.answer, "Undecided")
        cell = self.cells[gap.first]
        if gap.answer in ("better", "as good") and self.is_within_margin(gap):
            reply += f", {'by under' if gap.answer == 'better' else 'it is within'} "
            reply += phrases.count(self.result.margin, "point")
        parts = [f"{reply}: {phrases.contrast(gap, self.names)} is {phrases.points(gap)}."]
        if gap.family in ("training", "corrections") and (fell := fallbacks(cell)):
            parts.append(f"It fell back to untrained features in {fell} of {phrases.count(len(cell.runs), 'seed')}.")
        return " ".join([*parts, _remedy(gap)]).strip()

    def _optimism(self) -> Iterator[str]:
        choice = self.result.choice_of(self.group)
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
    names = ShortNames.of(result.cells)
    (first, *others) = ranks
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
    if not by_model or any(GIVEN in cell.feature_sources for cell in result.cells if cell.runs):
        return found  # the cost of features that were made elsewhere is not known
    cheaper = [rank for rank in others if rank.encoding_seconds < first.encoding_seconds]
    if best := cheapest_as_good(ranks, result.margin):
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
    every = [VerdictText(result, group) for group in cell_groups(result.cells)]
    advice = Counter(verdict.headline() for verdict in every if verdict.advised)
    if not advice:
        return ""
    ((text, count),) = advice.most_common(1)
    skipped = sum(verdict.skips_training for verdict in every)
    cases = "graphs" if len({cell.split for cell in result.cells}) == 1 else "graphs and splits"
    cases = "splits" if len({cell.data for cell in result.cells}) == 1 else cases
    if count == len(every):
        return f"{text} That is the advice for each of the {count} {cases}."
    text = f"What is best differs among the {len(every)} {cases}."
    return f"{text} Skip training on {skipped} of them." if skipped else text


def headline(result: Result) -> str:
    """Return the answer in a line."""
    groups = cell_groups(result.cells)
    rankings = list(result.rankings().values())
    if len(groups) == 1:
        return VerdictText(result, groups[0]).headline()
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
        (f"{task.data}, {phrases.conditions(task)}", VerdictText(result, task).sentences())
        for task in cell_groups(result.cells)
    ]
    return [(heading, sentences) for heading, sentences in found if sentences]
