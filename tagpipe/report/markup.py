"""A result as Markdown and as LaTeX."""

import re
from collections.abc import Iterator
from textwrap import indent

from tabulate import tabulate

from tagpipe.benchmark.cells import cell_groups
from tagpipe.benchmark.marks import BELOW_MAJORITY, CUT, FALLBACK, NAMES
from tagpipe.benchmark.results import Result
from tagpipe.report import layout, phrases
from tagpipe.report.command import Command
from tagpipe.report.layout import CHOSEN, Bold, ReportTable, split_marks
from tagpipe.report.sentences import verdicts

_INTERVAL = re.compile(r" (\[.*\])")
_LATEX = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {mark: f"{{{mark}}}" for mark in "[]*"}  # or a row that starts with one would be an argument of \\
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "`": r"\textasciigrave{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " ", "\r": " ", "“": "``", "”": "''"}
    | {"±": r"$\pm$", "Δ": r"$\Delta$", "−": "$-$", "–": "--"}
    | {FALLBACK: r"$^\dagger$", CUT: r"$^\ddagger$", BELOW_MAJORITY: r"$^\S$", CHOSEN: r"$^\diamond$"}
    | {NAMES: r"$^\P$"}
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
    groups = cell_groups(result.cells)
    for heading, sentences in verdicts(result):
        parts += [f"**{escape_markdown(heading)}**", "\n".join(map(_markdown_item, sentences))]
    scores = [layout.scores_table(result, groups, score) for score in layout.shown_scores(result)]
    differences = [layout.differences_table(result, group) for group in groups if result.differences_of(group)]
    for table in [*scores, *layout.further_tables(result), *differences]:
        parts += [f"## {escape_markdown(table.title)}", markdown_table(table)]
    if differences:
        parts.append(phrases.interval_note(result))
    return "\n\n".join(parts) + "\n"


def _markdown_item(sentence: str) -> str:
    if isinstance(sentence, Command):
        return "\n" + indent(sentence, " " * 6) + "\n"  # a block of code, within the item before it
    return f"- {escape_markdown(sentence)}"


def latex(result: Result) -> str:
    """Each table as a float. They need booktabs, and one that is too wide shrinks where graphicx is loaded."""
    scores = [table for score in layout.shown_scores(result) for table in layout.paper_tables(result, score)]
    return "\n".join(map(_latex_table, [*scores, *layout.further_tables(result)]))


def _with_intervals_below(rows: list[list[str]]) -> Iterator[list[str]]:
    """Give the intervals of a row of differences a row of their own, which keeps the columns narrow."""
    for name, *entries in rows:
        found = [_INTERVAL.search(entry) for entry in entries]
        yield [name, *(_INTERVAL.sub("", entry) if " [" in entry else entry for entry in entries)]
        if any(found):
            yield ["", *(match[1] if match else "" for match in found)]


def _latex_table(table: ReportTable) -> str:
    def escape(text: str) -> str:
        return text.translate(_LATEX)

    def entry(text: str) -> str:
        number, marks = split_marks(text)
        shown = rf"\textbf{{{escape(number)}}}" if isinstance(text, Bold) else escape(number)
        return shown + rf"\rlap{{{escape(marks)}}}" * bool(marks)

    lines = []
    column = table.names
    if table.spans:
        headings = []
        rules = []
        for name, width in table.spans:
            headings.append(rf"\multicolumn{{{width}}}{{c}}{{{escape(name)}}}")
            rules.append(rf"\cmidrule(lr){{{column + 1}-{column + width}}}")
            column += width
        lines += [" & ".join(["", *headings]) + r" \\", " ".join(rules)]
    lines.append(" & ".join(map(escape, table.header)) + r" \\")
    rows = list(_with_intervals_below(table.rows)) if table.spans else table.rows
    before = ""
    for number, row in enumerate(rows):
        follows_delta = bool(table.spans) and (not before or before.startswith("Δ"))
        if number == 0 or (row[0] and (table.grouped or follows_delta)):
            lines.append(r"\midrule")
        lines.append(" & ".join([*map(escape, row[: table.names]), *map(entry, row[table.names :])]) + r" \\")
        before = row[0]
    columns = "l" * table.names + r"r@{\hspace{1.6em}}" * (len(table.header) - table.names)  # with room for marks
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
