"""The paper's layout (a row for each model and method, a column for each graph, and Δ rows), and a CSV of the runs."""

import re
from typing import NamedTuple

from tagpipe.benchmark.frames import run_rows
from tagpipe.benchmark.results import Result
from tagpipe.config.method_name import MethodName
from tagpipe.report import wording
from tagpipe.runtime.spreadsheets import csv_text

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"} | {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "\n": " ",
    "±": r"$\pm$",
    "Δ": r"$\Delta$",
    "−": "$-$",
    "–": "--",
}


class TableCell(NamedTuple):
    text: str
    best: bool = False  # on validation


class TableRow(NamedTuple):
    model: str
    method: str
    entries: list[TableCell]
    is_delta: bool = False


class Layout(NamedTuple):
    columns: list[str]
    rows: list[TableRow]
    caption: str


def paper_layout(result: Result) -> Layout:
    groups = wording.by_data(result)
    cells = {(cell.data, cell.model, cell.method): cell for cell in result.cells}
    best = {(choice.data, choice.model, choice.method) for choice in result.recommended}
    deltas = {(each.data, *each.first): each for each in result.differences if each.kind == "correction"}
    rows = []
    for model in dict.fromkeys(cell.model for cell in result.cells):
        methods = dict.fromkeys(cell.method for cell in result.cells if cell.model == model)
        keys = {method: [(data, model, method) for data in groups] for method in methods}
        for method, row in keys.items():
            rows.append(
                TableRow(
                    model, method, [TableCell(wording.score(cells[k]) if k in cells else "–", k in best) for k in row]
                )
            )
        for method, row in keys.items():
            if any(key in deltas for key in row):
                entries = [TableCell(wording.points(deltas[key]) if key in deltas else "–") for key in row]
                rows.append(
                    TableRow(model, f"Δ {method} − {MethodName.parse(method).uncorrected}", entries, is_delta=True)
                )
    caption = "Test accuracy in percent, mean ± standard deviation over seeds. Bold is best on validation."
    columns = [f"{data} ({wording.conditions(own)})" for data, own in groups.items()]
    return Layout(columns, rows, f"{caption} {wording.interval_note(result)}" if deltas else caption)


def markdown(result: Result) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*_<>\[\]|&$~])", r"\\\1", " ".join(text.splitlines()))

    layout = paper_layout(result)
    lines = [["model", "method", *map(escape, layout.columns)], ["---", "---", *["---:"] * len(layout.columns)]]
    for row in layout.rows:
        lines.append(
            [escape(row.model), escape(row.method), *(f"**{e.text}**" if e.best else e.text for e in row.entries)]
        )
    said = [
        f"- **{escape(data)}.** {escape(' '.join(wording.verdicts(result, data)))}\n"
        for data in wording.by_data(result)
        if wording.verdicts(result, data)
    ]
    for data, cells in wording.by_data(result).items():
        if shift := wording.shift_table(cells):
            header, *rows = ([escape(text) for text in row] for row in (shift.header, *shift.rows))
            rule = ["---", "---", *["---:"] * (len(header) - 2)]
            said.append(f"\n{_piped([header, rule, *rows])}\n**{escape(data)}.** {escape(shift.note)}\n")
    return f"{_piped(lines)}\n{layout.caption}\n\n" + "".join(said)


def _piped(lines: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def latex(result: Result) -> str:
    """A `table` that needs the booktabs package."""

    def escape(text: str) -> str:
        return "".join(_LATEX.get(character, character) for character in text)

    layout = paper_layout(result)
    lines = [" & ".join(map(escape, ["Model", "Method", *layout.columns])) + r" \\"]
    for row, before in zip(layout.rows, [None, *layout.rows], strict=False):
        opens = before is None or before.model != row.model
        entries = [rf"\textbf{{{escape(e.text)}}}" if e.best else escape(e.text) for e in row.entries]
        lines += [r"\midrule"] * opens + [
            " & ".join([escape(row.model) * opens, escape(row.method), *entries]) + r" \\"
        ]
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{escape(layout.caption)}}}",
            rf"\begin{{tabular}}{{ll{'r' * len(layout.columns)}}}",
            r"\toprule",
            *lines,
            r"\bottomrule",
            r"\end{tabular}",
            "\\end{table}\n",
        ]
    )


def csv(result: Result) -> str:
    return csv_text(run_rows(result))
