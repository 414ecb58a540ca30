"""A result for the terminal. Users' text is always a `Text`, so brackets in it are never markup."""

from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from tagpipe.benchmark.results import Cell, Result
from tagpipe.report import wording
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
    result = result.printable()
    for data, cells in wording.by_data(result).items():
        for model in dict.fromkeys(cell.model for cell in cells):
            own = [cell for cell in cells if cell.model == model]
            yield Text(f"\n{data} · {model} · {wording.conditions(own)}", style="bold")
            yield _scores(own)
        if majority := next(filter(None, (cell.summary("majority_accuracy") for cell in cells)), None):
            sizes = next(run.split_sizes for cell in cells for run in cell.runs)
            labels = "Labels: {train:,} to train, {val:,} to validate, {test:,} to test.".format(**sizes)
            note = f"Percent, ± the standard deviation over seeds. Majority class: {majority.mean:.1%}. {labels}"
            yield Text(note, style="dim")
        if shift := wording.shift_table(cells):
            yield from ("", table(shift.header, shift.rows, right=shift.header[2:]), Text(shift.note, style="dim"))
        if differences := [each for each in result.differences if each.data == data]:
            yield ""
            rows = [(wording.contrast(each), wording.points(each), each.verdict) for each in differences]
            yield table(["difference", "points", "verdict"], rows, right=["points"])
        if sentences := wording.verdicts(result, data):
            yield Text("\n" + "\n".join(sentences))
    if result.differences:
        yield Text(wording.interval_note(result), style="dim")


def _scores(cells: list[Cell]) -> Table:
    columns = {
        "method": [cell.method for cell in cells],
        "validation": [wording.percent(cell.summary("val_accuracy")) for cell in cells],
        "test": [wording.score(cell) for cell in cells],
        "macro-F1": [wording.percent(cell.summary("test_macro_f1")) for cell in cells],
        "ROC-AUC": [wording.percent(cell.summary("test_roc_auc")) for cell in cells],
        "discrepancy": ["" if cell.roles else wording.discrepancy(cell) for cell in cells],
        "s": [f"{took.mean:.1f}" if (took := cell.summary("train_seconds")) else "–" for cell in cells],
        "loss": [wording.loss_kind(cell) for cell in cells],
        "pairs": [wording.pairs_used(cell) for cell in cells],
    }
    shown = {name: values for name, values in columns.items() if set(values) - {"", "–"}}
    return table(
        list(shown),
        zip(*shown.values(), strict=True),
        right=["validation", "test", "macro-F1", "ROC-AUC", "discrepancy", "s"],
    )
