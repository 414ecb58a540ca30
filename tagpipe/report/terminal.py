"""A result for the terminal. Users' text is always a `Text`, so brackets in it are never markup."""

from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from tagpipe.benchmark.marks import legend, marks
from tagpipe.benchmark.results import Cell, CellGroup, Result, cell_groups
from tagpipe.report import phrases
from tagpipe.report.layout import ReportTable, differences_table, labels_tables, ranking_tables, shift_table
from tagpipe.report.names import ShortNames
from tagpipe.report.sentences import verdicts
from tagpipe.runtime.text import printable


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


def render(result: Result) -> Iterator[RenderableType]:
    """The verdicts come last, where a terminal leaves them in view."""
    result = result.printable()
    names = ShortNames.of(result.cells)
    for task in cell_groups(result.cells):
        for model in dict.fromkeys(cell.model for cell in task.cells):
            yield Text(f"\n{task.data} · {names.model(model)} · {phrases.conditions(task)}", style="bold")
            yield _scores([cell for cell in task.cells if cell.model == model], names)
        if note := _note(task):
            yield Text(note, style="dim")
        if shift := shift_table(result, task):
            yield from _titled(shift)
        if result.differences_of(task):
            yield from _titled(differences_table(result, task))
    if result.differences:
        yield Text(phrases.interval_note(result), style="dim")
    for each in [*labels_tables(result), *ranking_tables(result)]:
        yield from _titled(each)
    found, rankings = verdicts(result), len(result.rankings())
    for heading, sentences in found[rankings:] + found[:rankings]:
        yield from (Text(f"\n{heading}", style="bold"), Text("\n".join(sentences)))


def _titled(shown: ReportTable) -> Iterator[RenderableType]:
    yield Text(f"\n{shown.title}", style="bold")
    yield table(shown.header, shown.rows, right=shown.header[shown.names :])
    yield from [Text(shown.note, style="dim")] * bool(shown.note)


def _note(task: CellGroup) -> str:
    majority = next(filter(None, (cell.summary("majority_accuracy") for cell in task.cells)), None)
    if majority is None:
        return ""
    sizes = next(run.split_sizes for cell in task.cells for run in cell.runs)
    labels = "Labels: {train:,} to train, {val:,} to validate, {test:,} to test.".format(**sizes)
    note = f"Percent, ± the standard deviation over seeds. Majority class: {majority.mean:.1%}. {labels}"
    return f"{note}\n{legend(task.cells)}".strip()


def _scores(cells: list[Cell], names: ShortNames) -> Table:
    columns = {
        "method": [names.method(cell.method) for cell in cells],
        "validation": [phrases.percent(cell.summary("val_accuracy")) for cell in cells],
        "test": ["failed" if cell.error else phrases.percent(cell.summary()) for cell in cells],
        "": [marks(cell) for cell in cells],
        "macro-F1": [phrases.percent(cell.summary("test_macro_f1")) for cell in cells],
        "ROC-AUC": [phrases.percent(cell.summary("test_roc_auc")) for cell in cells],
        "discrepancy": ["" if cell.roles else phrases.discrepancy(cell) for cell in cells],
        "s": [f"{took.mean:.1f}" if (took := cell.summary("train_seconds")) else "–" for cell in cells],
        "loss": [phrases.loss_kind(cell) for cell in cells],
        "pairs": [phrases.pairs_used(cell) for cell in cells],
    }
    shown = {name: values for name, values in columns.items() if set(values) - {"", "–"}}
    return table(
        list(shown),
        zip(*shown.values(), strict=True),
        right=["validation", "test", "macro-F1", "ROC-AUC", "discrepancy", "s"],
    )
