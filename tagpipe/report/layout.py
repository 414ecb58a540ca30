"""A result's tables, laid out once for the terminal, HTML, Markdown and LaTeX."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from tagpipe.benchmark.marks import MARKS, WARNED, fallbacks, legend, marks
from tagpipe.benchmark.results import Cell, CellGroup, Result, Summary, cell_groups
from tagpipe.config.method_name import MethodName
from tagpipe.report import phrases
from tagpipe.report.names import ShortNames

CHOSEN = "◇"


class Bold(str):
    """The text of a table's entry that is set in bold."""


class ReportTable(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str
    names: int  # the leading columns that hold names; the others hold numbers
    grouped: bool = False  # whether a row whose first entry is filled in opens a group


def split_marks(entry: str) -> tuple[str, str]:
    """Separate a number from the marks after it, so that a format can align the digits."""
    number = entry.rstrip(f"{MARKS}{CHOSEN} ")
    return number, entry[len(number) :].replace(" ", "")


def all_tables(result: Result) -> list[ReportTable]:
    shifts = [table for task in cell_groups(result.cells) if (table := shift_table(result, task))]
    return [*ranking_tables(result), scores_table(result), *labels_tables(result), *shifts]


def scores_table(result: Result) -> ReportTable:
    """A row for each method and a column for each model, graph by graph. With one model, the graphs are the columns."""
    names, tasks = ShortNames.of(result.cells), cell_groups(result.cells)
    entries = [_entries(result, task) for task in tasks]
    if has_several_models(result):
        header, rows = ["graph", "method", *names.models.values()], []
        for task, own in zip(tasks, entries, strict=True):
            for number, row in enumerate(_rows(names, [(own, model) for model in names.models])):
                rows.append([_heading(task) if number == 0 else "", *row])
    else:
        headings = [_heading(task, names.model(task.cells[0].model) * (len(names.models) > 1)) for task in tasks]
        header = ["method", *headings]
        rows = _rows(names, [(own, task.cells[0].model) for task, own in zip(tasks, entries, strict=True)])
    notes = [_what_is_shown(result, names), _emphasis(result), legend(result.cells), names.spelled_out()]
    notes += [f"Δ is the paired difference, with its {result.level:.0%} interval."] * any(
        each.family == "corrections" for each in result.differences
    )
    several = has_several_models(result)
    return ReportTable("Scores", header, rows, " ".join(filter(None, notes)), 1 + several, grouped=several)


def has_several_models(result: Result) -> bool:
    return any(len({cell.model for cell in task.cells}) > 1 for task in cell_groups(result.cells))


Entries = dict[tuple[str, str, bool], str]  # by model, method, and whether it is the difference from the base method


def _entries(result: Result, task: CellGroup) -> Entries:
    def shown(cell: Cell) -> float:
        summary = cell.scored(result.score)
        return round(100 * summary.mean, 1) if summary and 2 * fallbacks(cell) <= len(cell.runs) else -1

    choice, highest, entries = result.choice_of(task), max(0, *map(shown, task.cells)), {}
    for cell in task.cells:
        text = phrases.score(cell, result.score, task.warnings)
        text += f" {CHOSEN}" * bool(choice and (choice.model, choice.method) == (cell.model, cell.method))
        entries[cell.model, cell.method, False] = Bold(text) if shown(cell) == highest and task.cells[1:] else text
    cells = {(cell.model, cell.method): cell for cell in task.cells}
    for each in result.differences_of(task):
        if each.family == "corrections":
            entries[*each.first, True] = f"{phrases.points(each)} {marks(cells[each.first], task.warnings)}".strip()
    return entries


def _rows(names: ShortNames, columns: Sequence[tuple[Entries, str]]) -> list[list[str]]:
    keys = sorted(dict.fromkeys(key[1:] for entries, _ in columns for key in entries), key=lambda key: key[1])
    rows = []
    for method, is_delta in keys:
        name = names.method(method)
        name = f"Δ {name} − {names.method(str(MethodName.parse(method).uncorrected))}" if is_delta else name
        rows.append([name, *(entries.get((model, method, is_delta), "–") for entries, model in columns)])
    return rows


def _heading(task: CellGroup, model: str = "") -> str:
    return f"{task.data} ({task.split}{', ' * bool(model)}{model})" + f" {WARNED}" * bool(task.warnings)


def _what_is_shown(result: Result, names: ShortNames) -> str:
    seeds = " or ".join(dict.fromkeys(str(task.seeds) for task in cell_groups(result.cells)))
    model = f" with {next(iter(names.models.values()))}" if len(names.models) == 1 else ""
    spread = "from one seed" if seeds == "1" else f"mean ± standard deviation over {seeds} seeds"
    return f"Test {phrases.SCORE_NAMES[result.score]} in percent{model}, {spread}."


def _emphasis(result: Result) -> str:
    aside = ", leaving aside cells that mostly fell back" * any(map(fallbacks, result.cells))
    chosen = f" {CHOSEN} is the best on validation, which is the one to use." * bool(result.recommended)
    return f"Bold is the highest for each graph and split{aside}.{chosen}" if result.cells[1:] else ""


def labels_tables(result: Result) -> Iterator[ReportTable]:
    """Each graph's scores against the number of labels. With one model, the table of scores shows that already."""
    names = ShortNames.of(result.cells)
    for data, tasks in curves_of(result).items() if has_several_models(result) else ():
        columns = [_entries(result, task) for task in tasks]
        rows, before = [], None
        for model, method, _ in dict.fromkeys(key for entries in columns for key in entries if not key[2]):
            scores = [entries.get((model, method, False), "–") for entries in columns]
            rows.append([names.model(model) if model != before else "", names.method(method), *scores])
            before = model
        header = ["model", "method", *(f"{task.split} ({task.labels:,} labels)" for task in tasks)]
        notes = [_what_is_shown(result, names), _emphasis(result), legend([c for task in tasks for c in task.cells])]
        yield ReportTable(f"{data}, by the number of labels", header, rows, " ".join(filter(None, notes)), 2, True)


def curves_of(result: Result) -> dict[str, list[CellGroup]]:
    """Return the tasks of each graph that has several splits, from the fewest labels to the most."""
    groups: dict[str, list[CellGroup]] = {}
    for task in cell_groups(result.cells):
        groups.setdefault(task.data, []).extend([task] if task.labels else [])
    return {data: sorted(tasks, key=lambda task: task.labels) for data, tasks in groups.items() if len(tasks) > 1}


def ranking_tables(result: Result) -> Iterator[ReportTable]:
    names = ShortNames.of(result.cells)
    for split, ranks in result.rankings().items():
        cells = [cell for cell in result.cells if cell.split == split and cell.summary()]
        rows, ranked = [], []
        for rank in ranks:
            own = [c for c in cells if c.method == rank.method and c.model in (rank.model, *rank.model.split(", "))]
            ranked += own
            found = "".join(dict.fromkeys("".join(map(marks, own))))
            places = "–".join(dict.fromkeys(map(str, (rank.best_place, rank.worst_place))))
            gap = [phrases.points(rank), rank.answer] if rank.answer else ["", ""]
            score, cost = f"{100 * rank.score:.1f} {found}".strip(), phrases.seconds(rank.encoding_seconds)
            rows.append([places, names.model(rank.model), names.method(rank.method), score, *gap, cost])
        name = phrases.SCORE_NAMES[result.score]
        best = " A model has the method that is best for it on validation." * has_several_models(result)
        note = (
            f"Mean test {name} over the graphs.{best} The places "
            f"are all that the paired differences allow at {result.level:.0%}, with Holm's correction over all pairs. "
            f"They speak of these graphs, and not of a new one. {legend(ranked)}"
        )
        header = ["place", "model", "method", name, "against the first", "answer", "encoding"]
        title = f"Across {len({cell.data for cell in cells})} graphs ({split})"
        yield ReportTable(title, header, rows, note.strip(), 3)


def shift_table(result: Result, task: CellGroup) -> ReportTable | None:
    """The scores in each domain, if the graph was split by domain."""
    names, cells = ShortNames.of(result.cells), [cell for cell in task.cells if cell.runs and cell.runs[0].test_domains]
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
    note = f"Trained on {', '.join(roles.source)}{', with the other nodes hidden' * roles.hidden}; chosen on "
    note += f"{', '.join(roles.val)}. Test accuracy in percent"
    note += ", with ROC-AUC in brackets." if any(each.roc_auc is not None for each in domains.values()) else "."
    counts = ", ".join(f"{name} {each.nodes:,}" for name, each in domains.items())
    note += f" Every seed tests the same nodes ({counts}). Discrepancy is the mean distance between source domains."
    header = ["model", "method", "in domain", *domains, "discrepancy"]
    return ReportTable(f"{task.data}, domain by domain", header, rows, note, 2)


def differences_table(result: Result, task: CellGroup) -> ReportTable:
    names, rows, before = ShortNames.of(result.cells), [], ""
    for each in result.differences_of(task):
        family = phrases.FAMILIES[each.family]
        rows.append(
            [family * (family != before), phrases.contrast(each, names), phrases.answer(each), phrases.points(each)]
        )
        before = family
    title = f"Differences on {_heading(task)}"
    return ReportTable(title, ["family", "difference", "answer", "points"], rows, "", 3, grouped=True)
