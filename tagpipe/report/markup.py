"""A result as Markdown and as LaTeX."""

import re

from tabulate import tabulate

from tagpipe.benchmark.marks import BELOW_MAJORITY, CUT, FALLBACK
from tagpipe.benchmark.results import Result, cell_groups
from tagpipe.report import phrases
from tagpipe.report.layout import CHOSEN, Bold, ReportTable, all_tables, differences_table, split_marks
from tagpipe.report.sentences import verdicts

_LATEX = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {mark: f"{{{mark}}}" for mark in "[]*"}  # or a row that starts with one would be an argument of \\
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "`": r"\textasciigrave{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " ", "\r": " ", "“": "``", "”": "''"}
    | {"±": r"$\pm$", "Δ": r"$\Delta$", "−": "$-$", "–": "--"}
    | {FALLBACK: r"$^\dagger$", CUT: r"$^\ddagger$", BELOW_MAJORITY: r"$^\S$", CHOSEN: r"$^\diamond$"}
)


def escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_<>|&$~]|\[(?![+−]))", r"\\\1", " ".join(text.splitlines()))


def markdown_table(table: ReportTable) -> str:
    header = [escape_markdown(name) for name in table.header]
    sides = ["left"] * table.names + ["right"] * (len(header) - table.names)
    rows = [
        [f"**{escape_markdown(text)}**" if isinstance(text, Bold) else escape_markdown(text) for text in row]
        for row in table.rows
    ]
    grid = tabulate(rows, header, "pipe", colalign=sides, disable_numparse=True)
    return f"{grid}\n\n{escape_markdown(table.note)}".strip()


def markdown(result: Result) -> str:
    parts = []
    for heading, sentences in verdicts(result):
        parts += [f"**{escape_markdown(heading)}**", "\n".join(f"- {escape_markdown(each)}" for each in sentences)]
    differences = [differences_table(result, task) for task in cell_groups(result.cells) if result.differences_of(task)]
    for table in all_tables(result) + differences:
        parts += [f"## {escape_markdown(table.title)}", markdown_table(table)]
    return "\n\n".join(parts + [phrases.interval_note(result)] * bool(differences)) + "\n"


def latex(result: Result) -> str:
    """Each table as a float. They need booktabs, and one that is too wide shrinks where graphicx is loaded."""
    return "\n".join(map(_latex_table, all_tables(result)))


def _latex_table(table: ReportTable) -> str:
    def escape(text: str) -> str:
        return text.translate(_LATEX)

    def entry(text: str) -> str:
        number, marks = split_marks(text)
        shown = rf"\textbf{{{escape(number)}}}" if isinstance(text, Bold) else escape(number)
        return shown + rf"\rlap{{{escape(marks)}}}" * bool(marks)

    rows = [[*map(escape, row[: table.names]), *map(entry, row[table.names :])] for row in table.rows]
    rows.insert(0, [escape(name) for name in table.header])
    columns = "l" * table.names + r"r@{\hspace{1.6em}}" * (len(table.header) - table.names)  # with room for marks
    lines = [
        "\\midrule\n" * (number == 1 or (number > 1 and table.grouped and bool(row[0]))) + " & ".join(row) + r" \\"
        for number, row in enumerate(rows)
    ]
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{escape(table.title)}. {escape(table.note)}}}\smallskip",
            r"\providecommand{\resizebox}[3]{#3}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            *lines,
            r"\bottomrule",
            r"\end{tabular}}",
            "\\end{table}\n",
        ]
    )
