"""A result's tables, laid out once for HTML, Markdown and LaTeX."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from tagpipe.benchmark.cells import Cell, CellGroup, Summary, cell_groups
from tagpipe.benchmark.marks import MARKS, WARNED, fallbacks, legend, marks, setup
from tagpipe.benchmark.ranking import MIN_GRAPHS
from tagpipe.benchmark.results import Result
from tagpipe.config.model_spec import GIVEN
from tagpipe.config.plan import Score
from tagpipe.config.registry import MethodName
from tagpipe.report import phrases
from tagpipe.report.names import ShortNames
from tagpipe.runtime.text import duration

CHOSEN = "◇"
MAX_PAPER_COLUMNS = 8  # of scores; further graphs go to another table


class Bold(str):
    """The text of a table's entry that is set in bold."""


class ReportTable(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str
    names: int  # the leading columns that hold names; the others hold numbers
    grouped: bool = False  # whether a row whose first entry is filled in opens a group
    spans: Sequence[tuple[str, int]] = ()  # headings above the numbers' own, each with its count of columns


def split_marks(entry: str) -> tuple[str, str]:
    """Separate a number from the marks after it, so that a format can align the digits."""
    number = entry.rstrip(f"{MARKS}{CHOSEN} ")
    return number, entry[len(number) :].replace(" ", "")


def further_tables(result: Result) -> list[ReportTable]:
    """Return the tables that follow the scores in Markdown and LaTeX."""
    shifts = [shift_table(result, group) for group in cell_groups(result.cells)]
    return [*ranking_tables(result), *filter(None, shifts), cost_table(result)]


def shown_scores(result: Result) -> list[Score]:
    """Links and clusters are reported by both of their scores."""
    return [result.score] if result.task == "nodes" else [result.score, phrases.other_score(result)]


def scores_table(result: Result, groups: Sequence[CellGroup], score: Score) -> ReportTable:
    """A row for each method and a column for each model, graph by graph. With one model, the graphs are the columns."""
    names = ShortNames.of(result.cells)
    cells = [cell for group in groups for cell in group.cells]
    entries = [_entries(result, group, score) for group in groups]
    title = f"Test {phrases.SCORE_NAMES[score]}"
    note = _note(result, cells, score)
    if not has_several_models(result):
        models = [group.cells[0].model for group in groups]
        shown = [names.model(model) if len(names.models) > 1 else "" for model in models]
        headings = map(_heading, groups, shown)
        return ReportTable(title, ["method", *headings], _rows(names, list(zip(entries, models, strict=True))), note, 1)
    models = list(dict.fromkeys(cell.model for cell in cells))
    header = ["method", *map(names.model, models)]
    blocks = [_rows(names, [(own, model) for model in models]) for own in entries]
    if len(groups) == 1:
        return ReportTable(f"{title} on {_heading(groups[0])}", header, blocks[0], note, 1)
    rows = [
        ["" if number else _heading(group), *row]
        for group, block in zip(groups, blocks, strict=True)
        for number, row in enumerate(block)
    ]
    return ReportTable(title, ["graph", *header], rows, note, 2, grouped=True)


def paper_tables(result: Result, score: Score) -> Iterator[ReportTable]:
    """Lay out the scores as the IFL paper does, with the graphs as groups of columns. The controls follow apart."""
    for split in dict.fromkeys(cell.split for cell in result.cells):
        cells = [cell for cell in result.cells if cell.split == split]
        trained = [cell for cell in cells if cell.is_trained and not cell.reads_like]
        controls = [cell for cell in cells if not cell.is_trained or cell.reads_like]
        for title, own in (("Methods", trained), ("Controls", controls)):
            groups = cell_groups(own)
            step = max(1, MAX_PAPER_COLUMNS // max((len(_models(group)) for group in groups), default=1))
            for start in range(0, len(groups), step):
                yield _paper_table(result, f"{title}, {phrases.split(split)}", groups[start : start + step], score)


def _paper_table(result: Result, title: str, groups: Sequence[CellGroup], score: Score) -> ReportTable:
    names = ShortNames.of(result.cells)
    whole = {group[:2]: group for group in cell_groups(result.cells)}
    columns = []
    spans = []
    for group in groups:
        shown = {(cell.model, cell.method) for cell in group.cells}
        entries = {key: text for key, text in _entries(result, whole[group[:2]], score).items() if key[:2] in shown}
        columns += [(entries, model) for model in _models(group)]
        spans.append((f"{group.data} {WARNED}" if whole[group[:2]].warnings else group.data, len(_models(group))))
    header = ["method", *(names.model(model) for _, model in columns)]
    note = _note(result, [cell for group in groups for cell in group.cells], score)
    return ReportTable(title, header, _rows(names, columns), note, 1, spans=spans)


def _models(group: CellGroup) -> list[str]:
    return list(dict.fromkeys(cell.model for cell in group.cells))


def has_several_models(result: Result) -> bool:
    return any(len(_models(group)) > 1 for group in cell_groups(result.cells))


Entries = dict[tuple[str, str, bool], str]  # by model, method, and whether it is the difference from the base method


def _entries(result: Result, task: CellGroup, score: Score) -> Entries:
    def shown(cell: Cell) -> float:
        summary = cell.scored(score)
        return round(100 * summary.mean, 1) if summary and 2 * fallbacks(cell) <= len(cell.runs) else -1

    choice = result.choice_of(task)
    highest = max(0, *map(shown, task.cells))
    entries = {}
    for cell in task.cells:
        text = phrases.score(cell, score, task.warnings)
        if choice and (choice.model, choice.method) == (cell.model, cell.method):
            text += f" {CHOSEN}"
        entries[cell.model, cell.method, False] = Bold(text) if shown(cell) == highest and task.cells[1:] else text
    cells = {(cell.model, cell.method): cell for cell in task.cells}
    for each in result.differences_of(task):
        if each.family == "corrections" and score == result.score:
            entries[*each.first, True] = f"{phrases.points(each)} {marks(cells[each.first], task.warnings)}".strip()
    return entries


def _rows(names: ShortNames, columns: Sequence[tuple[Entries, str]]) -> list[list[str]]:
    """Each method stands above its corrected forms, and each of those above its difference from it."""
    keys = list(dict.fromkeys(key[1:] for entries, _ in columns for key in entries))
    bases = {method: str(MethodName.parse(method).uncorrected) for method, _ in keys}
    methods = list(bases)
    order = list(bases.values())
    keys.sort(key=lambda key: (order.index(bases[key[0]]), key[0] != bases[key[0]], methods.index(key[0]), key[1]))
    rows = []
    for method, is_delta in keys:
        name = names.method(method)
        name = f"Δ {name} − {names.method(bases[method])}" if is_delta else name
        rows.append([name, *(entries.get((model, method, is_delta), "–") for entries, model in columns)])
    return rows


def _heading(group: CellGroup, model: str = "") -> str:
    heading = f"{group.data} ({', '.join(filter(None, [group.split, model]))})"
    return f"{heading} {WARNED}" if group.warnings else heading


def _note(result: Result, cells: Sequence[Cell], score: Score) -> str:
    """Say what a table of these cells' scores shows, and what ran."""
    names = ShortNames.of(result.cells)
    keys = {(cell.data, cell.split, (cell.model, cell.method)) for cell in cells}
    model = f" with {next(iter(names.models.values()))}" if len(names.models) == 1 else ""
    notes = [
        f"Test {phrases.SCORE_NAMES[score]} in percent{model}, {phrases.spread(cells)}",
        setup(result.preset, cells),
    ]
    corrected = {(each.data, each.split, each.first) for each in result.differences if each.family == "corrections"}
    if corrected & keys and score == result.score:
        notes.append(f"Δ is the paired difference, with its {result.level:.0%} interval after Holm's correction.")
        notes.append(phrases.scope(result, cells))
    if len(result.cells) > 1:
        aside = ", but for those that mostly fell back" if any(map(fallbacks, result.cells)) else ""
        notes.append(f"Bold is the highest of all methods and controls on a graph and split{aside}.")
    if any((each.data, each.split, (each.model, each.method)) in keys for each in result.recommended):
        notes.append(f"{CHOSEN} is the best on validation.")
    return " ".join(filter(None, [*notes, legend(cells), names.spelled_out(cells)]))


def curves_of(result: Result) -> dict[str, list[CellGroup]]:
    """Return the tasks of each graph that has several splits, from the fewest labels to the most."""
    groups: dict[str, list[CellGroup]] = {}
    for task in cell_groups(result.cells):
        groups.setdefault(task.data, []).extend([task] if task.labels else [])
    return {data: sorted(tasks, key=lambda task: task.labels) for data, tasks in groups.items() if len(tasks) > 1}


def ranking_tables(result: Result) -> Iterator[ReportTable]:
    names = ShortNames.of(result.cells)
    for split, ranks in result.rankings().items():
        cells = [cell for cell in result.cells if cell.split == split and cell.scored(result.score)]
        rows = []
        ranked = []
        for rank in ranks:
            own = [c for c in cells if c.method == rank.method and c.model in (rank.model, *rank.model.split(", "))]
            ranked += own
            found = "".join(dict.fromkeys("".join(map(marks, own))))
            places = "–".join(dict.fromkeys(map(str, (rank.best_place, rank.worst_place))))
            gap = [phrases.points(rank), rank.answer] if rank.answer else ["", ""]
            score = f"{100 * rank.score:.1f} {found}".strip()
            cost = duration(rank.encoding_seconds)
            rows.append([places, names.model(rank.model), names.method(rank.method), score, *gap, cost])
        name = phrases.SCORE_NAMES[result.score]
        notes = [f"Mean test {name} over the graphs."]
        if has_several_models(result):
            notes.append(f"A model has its best method, {'on validation' if result.recommended else 'by that score'}.")
        notes += [ranking_scope(result, split), setup(result.preset, ranked), legend(ranked)]
        note = " ".join([*notes, "The table of costs names the clocks."])
        header = ["place", "model", "method", name, "against the first", "answer", "encoding"]
        if all(rank.low is None for rank in ranks):  # no place and no answer can be told
            header, *rows = ([*row[1:5], row[6]] for row in [header, *rows])
        title = f"Across {len({cell.data for cell in cells})} graphs ({split})"
        yield ReportTable(title, header, rows, note, header.index("method") + 1)


def ranking_scope(result: Result, split: str) -> str:
    """Say what a claim across the graphs rests on."""
    graphs = len({cell.data for cell in result.cells if cell.split == split})
    if not result.paired_t:
        return "An earlier release stored this ranking. Its places speak of these graphs, and not of a new one."
    if graphs < MIN_GRAPHS:
        return f"A claim across graphs has graphs as its units, and {graphs} are too few: it needs {MIN_GRAPHS}."
    return f"The {graphs} graphs are the units of a paired t-test, at {result.level:.0%} with Holm's correction."


def cost_table(result: Result) -> ReportTable:
    """A row for each model on each graph."""
    names = ShortNames.of(result.cells)
    rows = []
    before = None
    cells = {(cell.data, cell.model): cell for cell in result.cells if cell.runs and not cell.reads_like}
    for (data, model), cell in cells.items():
        row = ["" if data == before else data, names.model(model)]
        if cost := cell.cost:
            row += ["–" if number is None else f"{number:,}" for number in (cost.parameters, cost.width, cost.tokens)]
            row += [phrases.share(cost.truncated_share), f"{cost.seconds:,.1f}", phrases.CLOCKS[cost.clock]]
            row += [f"{cost.earlier_share:.0%}", "–" if cost.peak_bytes is None else f"{cost.peak_bytes / 1e6:,.0f}"]
        else:
            row += ["–", "–", "–", phrases.share(cell.runs[0].truncated_share), f"{cell.encoding_seconds:,.1f}"]
            row += ["wall", "–", "–"]
        rows.append(row)
        before = data
    header = ["graph", "model", "parameters", "width", "tokens read", "cut", "seconds", "clock", "earlier", "peak MB"]
    note = (
        "What the features took, before any preset, backbone or readout. “Cut” is the share of texts that were cut to "
        "fit. CPU seconds add up all threads, device seconds are an accelerator's, and wall seconds include waiting. "
        "“Earlier” is the share of the seconds that the cache recorded in an earlier run, perhaps on another machine. "
        "The peak is how far the memory in use rose. A dash is not known, or does not apply."
    )
    if any(GIVEN in cell.feature_sources for cell in cells.values()):
        note += " The cost of features that were made elsewhere is not counted."
    return ReportTable("Cost of encoding", header, rows, note, 2, grouped=True)


def shift_table(result: Result, task: CellGroup) -> ReportTable | None:
    """The scores in each domain, if the graph was split by domain."""
    names = ShortNames.of(result.cells)
    cells = [cell for cell in task.cells if cell.runs and cell.runs[0].test_domains]
    if not cells or (roles := cells[0].roles) is None:
        return None
    domains = cells[0].runs[0].test_domains

    def score(cell: Cell, domain: str) -> str:
        scores = [run.test_domains[domain] for run in cell.runs]
        areas = [each.roc_auc for each in scores if each.roc_auc is not None]
        area = f" ({100 * fmean(areas):.1f})" if areas else ""
        return f"{Summary.of([each.accuracy for each in scores]).percent()}{area} {marks(cell, task.warnings)}".strip()

    rows = [
        [names.model(cell.model), names.method(cell.method), phrases.percent(cell.summary("in_domain_accuracy"))]
        + [score(cell, domain) for domain in domains]
        + [phrases.discrepancy(cell)]
        for cell in cells
    ]
    rows.append(["", "majority class", "", *(f"{100 * each.majority_accuracy:.1f}" for each in domains.values()), ""])
    note = f"{phrases.roles(roles)} Test accuracy in percent"
    note += ", with ROC-AUC in brackets." if any(each.roc_auc is not None for each in domains.values()) else "."
    counts = ", ".join(f"{name} {each.nodes:,}" for name, each in domains.items())
    note += f" Every seed tests the same nodes ({counts}). Discrepancy is the mean distance between source domains."
    note += f" {setup(result.preset, cells)}"
    header = ["model", "method", "in domain", *domains, "discrepancy"]
    return ReportTable(f"{task.data}, domain by domain", header, rows, note, 2)


def differences_table(result: Result, task: CellGroup) -> ReportTable:
    names = ShortNames.of(result.cells)
    rows = []
    before = ""
    for each in result.differences_of(task):
        family = phrases.FAMILIES[each.family]
        found = [phrases.contrast(each, names), phrases.answer(each), phrases.points(each), str(each.seeds)]
        rows.append(["" if family == before else family, *found])
        before = family
    header = ["family", "difference", "answer", "points", "seeds"]
    note = f"{phrases.scope(result, task.cells)} {setup(result.preset, task.cells)}"
    return ReportTable(f"Differences on {_heading(task)}", header, rows, note, 3, grouped=True)
