"""A labelling run and an explanation for the terminal."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.console import RenderableType
from rich.text import Text

from tagpipe.labelling.report import label_phrases
from tagpipe.labelling.schema import Excerpt, Explanation, LabelSummary
from tagpipe.report.terminal import table
from tagpipe.runtime.text import printable

MAX_CLASSES = 20


def render_summary(summary: LabelSummary, folder: Path | None = None) -> Iterator[RenderableType]:
    if summary.groups:
        rows = [
            (each.name, f"{each.size:,}", ", ".join(each.words[2:6]), each.typical[0].text[:60])
            for each in summary.groups
        ]
        yield from ("", table(["group", "size", "more words", "a typical text"], rows, right=["size"]))
    if summary.classes:
        yield from _classes(summary)
    yield Text(f"\n{label_phrases.headline(summary)}", style="bold")
    yield Text("\n".join(label_phrases.sentences(summary)))
    if folder:
        found = (
            f"labels are in {folder / 'predictions.csv'}"
            if summary.classes
            else f"groups are in {folder / 'groups.csv'}"
        )
        yield Text(f"The {found}, and the report is {folder / 'report.html'}.")
        yield Text(f"\nNext: {label_phrases.next_step(summary, folder)}", style="bold")


def _classes(summary: LabelSummary) -> Iterator[RenderableType]:
    largest = sorted(summary.per_class, key=lambda each: -each.given - each.predicted)[:MAX_CLASSES]
    columns = {
        "class": [each.label for each in largest],
        "given": [f"{each.given:,}" for each in largest],
        "predicted": [f"{each.predicted:,}" for each in largest],
        "accepted": [f"{each.accepted:,}" if summary.accepted else "" for each in largest],
        "recall": [label_phrases.interval(each.recall) for each in largest],
        "typical words": [", ".join(each.words[:4]) for each in largest],
    }
    shown = {name: cells for name, cells in columns.items() if set(cells) - {"", "–"}}
    yield from (
        "",
        table(list(shown), zip(*shown.values(), strict=True), right=["given", "predicted", "accepted", "recall"]),
    )
    if summary.classes > MAX_CLASSES:
        yield Text(f"The {MAX_CLASSES} largest of {summary.classes:,} classes.", style="dim")


def render_explanation(explanation: Explanation) -> Iterator[RenderableType]:
    each = explanation
    answer = f"{each.label}, with confidence {each.confidence:.2f}{'' if each.calibrated else ' (not calibrated)'}"
    if each.given is not None:
        answer = f"{each.given}, as given. The model, which has seen that label, says {answer}"
    yield Text(
        printable(f"{each.id}: {answer}." + f" The runner-up is {each.runner_up}." * bool(each.runner_up)), "bold"
    )
    yield Text(printable(each.text))
    if each.words is None:
        yield Text("\nThe model has no TF-IDF part, so it cannot name the words that count.")
    else:
        yield Text(printable(f"\nIts words that are typical of {each.label}: {', '.join(each.words) or 'none'}."))
    if each.nearest_name:
        yield Text(printable(f"The class names alone point to {each.nearest_name}."))
    if each.labelled_nodes:
        yield from (Text("\nThe labelled nodes that weigh most", "bold"), _nodes(each.labelled_nodes, "weight"))
    if each.degree:
        yield Text(f"\nIts neighbours: {each.agreeing:,} of {each.degree:,} have the same label", "bold")
        yield _nodes(each.neighbours, "confidence")
    else:
        yield Text("\nIt has no neighbours.")


def _nodes(nodes: Sequence[Excerpt], score: str) -> RenderableType:
    rows = [
        (node.id, node.predicted, "given" if node.given and score != "weight" else f"{node.score:.2f}", node.text[:70])
        for node in nodes
    ]
    return table(["id", "label", score, "text"], rows, right=[score])
