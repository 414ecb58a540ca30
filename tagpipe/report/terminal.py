"""A result for the terminal. Users' text is always a `Text`, so brackets in it are never markup."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console, RenderableType
from rich.constrain import Constrain
from rich.table import Table
from rich.text import Text

from tagpipe.benchmark.cells import Cell, Summary, cell_groups
from tagpipe.benchmark.marks import backbone, legend, marks, readouts, setup
from tagpipe.benchmark.results import Result
from tagpipe.benchmark.verdicts import standing
from tagpipe.report import phrases
from tagpipe.report.command import Command
from tagpipe.report.names import ShortNames, repositories
from tagpipe.report.sentences import VerdictText, across_graphs, failures, overview
from tagpipe.runtime.text import printable

WIDTH = 80  # at which lines are counted; a wider terminal needs no more of them
MAX_LINES = 49  # which leaves one for the path of the report
MAX_VERDICT_LINES = 27
MAX_OVERVIEW_LINES = 19  # for several graphs or splits, whose table is longer
MAX_NOTE_LINES = 10
MAX_SENTENCE_LINES = 7
_NAMES = ("graph", "split", "model", "method", "backbone", "readout", "")  # the columns that hold no numbers


def table(header: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[str] = ()) -> Table:
    """The columns named in `right` hold numbers."""
    grid = Table(box=box.SIMPLE_HEAD, show_header=any(header), pad_edge=False, show_edge=False)
    for name in header:
        grid.add_column(
            Text(printable(name)), justify="right" if name in right else "left", no_wrap=name in right, overflow="fold"
        )
    for row in rows:
        grid.add_row(*(Text(printable(str(cell))) for cell in row))
    return grid


def as_typed(command: str) -> Text:
    """A command gets no further line breaks, so that it can be copied."""
    return Text(command, "cyan", no_wrap=True)


def render(result: Result) -> list[RenderableType]:
    """Return the verdict and one table, in at most `MAX_LINES`. What does not fit is left to the report."""
    result = result.printable()
    verdicts = [VerdictText(result, group) for group in cell_groups(result.cells)]
    if len(verdicts) == 1:
        group = verdicts[0].group
        heading = f"{group.data}, {phrases.conditions(group)}"
        cells = _by_interest(verdicts[0])
        said = _within([heading, *verdicts[0].sentences()], MAX_VERDICT_LINES)
        notes = _about_the_split(cells[0])
    else:
        cells = [verdict.advised or _by_interest(verdict)[0] for verdict in verdicts]
        said = _within(["Verdict", *filter(None, _overall(result, verdicts))], MAX_OVERVIEW_LINES)
        notes = []
    said[0].stylize("bold")

    def page(shown: list[Cell]) -> list[RenderableType]:
        is_scored = any(cell.scored(result.score) for cell in shown)
        scores = f"Test scores in percent, {phrases.spread(shown)}" if is_scored else "Nothing was scored."
        below = [setup(result.preset, shown, by_method=False), scores, legend(shown), *notes]
        below.append(repositories(cell.model for cell in shown if not cell.reads_like))
        parts = [*said, Text(), _scores(result, shown), *_within(list(filter(None, below)), MAX_NOTE_LINES, "dim")]
        if len(result.cells) > 1:
            hidden = len(result.cells) - len(shown)
            rest = f"the {phrases.count(hidden, 'other cell')}" if hidden else "the charts"
            parts.append(Text(f"report.html (with --out) has {rest}, all differences and the costs.", "dim"))
        return parts

    count = min(len(cells), MAX_LINES)
    while count > 1 and _height(*page(cells[:count])) > MAX_LINES:
        count -= 1
    return page(cells[:count])


def _height(*parts: RenderableType) -> int:
    console = Console(width=WIDTH)
    return sum(len(console.render_lines(part)) for part in parts)


def _within(sentences: Sequence[str], lines: int, style: str = "") -> list[Text]:
    """Return the sentences in their order, without those that no longer fit. A very long one is cut short."""
    kept: list[Text] = []
    for sentence in sentences:
        text = as_typed(sentence) if isinstance(sentence, Command) else Text(sentence, style)
        while _height(text) > MAX_SENTENCE_LINES and not isinstance(sentence, Command):
            text = text[: min(len(text), MAX_SENTENCE_LINES * WIDTH) - 10].append("…")
        if _height(*kept, text) <= lines or not kept:
            kept.append(text)
    return kept


def _overall(result: Result, verdicts: Sequence[VerdictText]) -> list[str]:
    """Return the sentences about several graphs or splits."""
    found = []
    if verdicts[0].advised:
        found += [f"{overview(result)} The table has the pick for each. For its first row:", *verdicts[0].command()]
    found += failures(result.cells, verdicts[0].names)[:1]
    across = {split: across_graphs(result, ranks) for split, ranks in result.rankings().items()}
    found += [f"Across the graphs ({split}), {sentences[0]}" for split, sentences in across.items()]
    found += dict.fromkeys(sentences[1] for sentences in across.values())
    if result.differences:
        found.append(phrases.scope(result, result.cells))
    return found


def _by_interest(verdict: VerdictText) -> list[Cell]:
    """Order the cells: the pick, then those with its model or its method, then the rest, each by its standing."""
    pick = verdict.advised or verdict.group.cells[0]

    def interest(cell: Cell) -> tuple[bool, bool, float]:
        return cell is pick, cell.model == pick.model or cell.method == pick.method, standing(cell, verdict.result)

    return sorted(verdict.group.cells, key=interest, reverse=True)


def _about_the_split(first: Cell) -> list[str]:
    if (majority := first.summary("majority_accuracy")) is None:
        return []
    sizes = "Labels: {train:,} to train, {val:,} to validate, {test:,} to test.".format(**first.runs[0].split_sizes)
    notes = [f"The majority class scores {100 * majority.mean:.1f}. {sizes}"]
    if first.roles:
        by_domain = [
            f"{name} {Summary.of([run.test_domains[name].accuracy for run in first.runs]).percent()}"
            for name in first.runs[0].test_domains
        ]
        notes.append(f"{phrases.roles(first.roles)} The first row's accuracy by domain: {', '.join(by_domain)}.")
    return notes


def _scores(result: Result, cells: Sequence[Cell]) -> RenderableType:
    """A row for each cell. Several graphs or splits take the room of the lesser scores."""
    names = ShortNames.of(result.cells)
    other = phrases.other_score(result)

    def means(summaries: Iterable[Summary | None]) -> list[str]:
        return [f"{100 * each.mean:.1f}" if each else "–" for each in summaries]

    def varies(key: str) -> bool:
        return len({getattr(cell, key) for cell in result.cells}) > 1

    columns = {
        "graph": [cell.data if varies("data") else "" for cell in cells],
        "split": [cell.split if varies("split") else "" for cell in cells],
        "model": [names.model(cell.model) for cell in cells],
        "method": [names.method(cell.method) for cell in cells],
        "backbone": [backbone(cell) for cell in cells],
        "readout": ["/".join(readouts(cell)) for cell in cells],
        phrases.SCORE_NAMES[result.score]: [
            "failed" if cell.error else phrases.percent(cell.scored(result.score)) for cell in cells
        ],
        "": [marks(cell) for cell in cells],
    }
    if not varies("data") and not varies("split"):
        if cells[0].roles:
            columns["in domain"] = means(cell.summary("in_domain_accuracy") for cell in cells)
        else:
            columns[phrases.SCORE_NAMES[other]] = means(cell.scored(other) for cell in cells)
            columns["validation"] = means(cell.scored(result.score, "val") for cell in cells)
        if len(result.cells) == 1 and result.task == "nodes":
            columns["AUC"] = means(cell.summary("test_roc_auc") for cell in cells)
        columns["discrepancy"] = [phrases.discrepancy(cell) for cell in cells]
    shown = {name: values for name, values in columns.items() if set(values) - {"", "–"}}
    grid = table(list(shown), zip(*shown.values(), strict=True), [name for name in shown if name not in _NAMES])
    grid.padding = (0, 0, 0, 0)
    return Constrain(grid, WIDTH)
