"""Other tools' exports: the headings by which each is known, and what its columns mean."""

import html
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tagpipe.config.reading import Reading
from tagpipe.data.cells import literal_items
from tagpipe.data.readers.node_columns import ID_NAMES, LABEL_NAMES, TEXT_NAMES, TEXT_PARTS, as_label, not_classes
from tagpipe.data.readers.rows import Table, as_name, from_records, header_key
from tagpipe.runtime.errors import TagpipeError, log

Record = dict[str, Any]
# A converter takes the table's name, its records and the label column that the user named. It returns a record for
# each node and the column of the tool's labels, if there is one.
Converted = tuple[list[Record], str | None]

_STUDIO_FIELDS = ("annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement")
_OWN_FIELDS = ("suggested", "confidence", "given", "score")  # a table of tagpipe's may have been labelled there
MIN_ANSWERED = 0.8  # of the rows of a flat export, for a column to be taken for the answers


def _groups(records: Iterable[Record], *keys: str) -> list[list[Record]]:
    """Return the records of each node, which the first of `keys` that is filled in names."""
    groups = defaultdict(list)
    for number, record in enumerate(records):
        groups[next(filter(None, (as_name(record.get(key)) for key in keys)), number)].append(record)
    return list(groups.values())


def _agreed(name: str, column: str, tasks: Iterable[tuple[Record, list[Any]]]) -> Converted:
    """Return each task with the answer on which its annotators agree."""
    records, disputed = [], 0
    for task, answers in tasks:
        labels = [label for answer in answers if (label := as_label(answer, name, column))]
        agree = len({frozenset(literal_items(label) or [label]) for label in labels}) < 2
        records.append(task | {column: labels[0] if labels and agree else ""})
        disputed += not agree
    if disputed:
        log.warning("%s: the annotators of %d text(s) disagree, so those have no label.", name, disputed)
    return records, column


def _only(name: str, columns: Sequence[str]) -> str:
    if len(columns) > 1:
        raise TagpipeError(
            f"{name} could have its labels in any of {', '.join(columns)}. Name one with --label-column, or remove "
            "the others."
        )
    return columns[0] if columns else "label"


def _label_studio(name: str, tasks: list[Record], named: str | None) -> Converted:
    """A task has annotations, and each of those a result for each question. Predictions are no labels."""
    if not any(isinstance(task["annotations"], list) for task in tasks):
        return tasks, None
    for task in tasks:
        kept = [each for each in task["annotations"] or () if not each.get("was_cancelled")]
        task["annotations"] = [each for each in kept if each.get("ground_truth")] or kept
    results = [[result for each in task["annotations"] for result in each.get("result") or ()] for task in tasks]
    choices = [[each for each in own if {"choices", "taxonomy"} & set(each.get("value") or ())] for own in results]
    questions = sorted({each.get("from_name", "label") for own in choices for each in own})
    if any(results) and not questions:
        raise TagpipeError(f"{name} has no choices for whole texts. Export a project that has a <Choices> tag.")
    column = named if named and named in questions else _only(name, questions)
    answers = ([each["value"] for each in own if each.get("from_name", "label") == column] for own in choices)
    return _agreed(name, column, zip(tasks, answers, strict=True))


def _label_studio_flat(name: str, rows: list[Record], named: str | None) -> Converted:
    """A row is an annotation. Its answer is under the question's name, among the task's own fields."""
    known = set(map(header_key, (*_STUDIO_FIELDS, *_OWN_FIELDS, *ID_NAMES, *TEXT_NAMES, *TEXT_PARTS)))
    cells = {key: [as_name(row[key]) for row in rows] for key in rows[0] if header_key(key) not in known}
    columns = [key for key, each in cells.items() if any(each) and not not_classes(each, key, False, True)]
    usual = [key for key in columns if key == "label" and sum(map(bool, cells[key])) >= MIN_ANSWERED * len(rows)]
    column = named if named and any(cells.get(named, ())) else _only(name, usual or columns)
    return _agreed(name, column, ((each[0], [row.get(column) for row in each]) for each in _groups(rows, "id")))


def _prodigy(name: str, rows: list[Record], named: str | None) -> Converted:
    """A row is a question: whether `label` is right, or which of `options` to `accept`."""
    answers = [as_name(row["answer"]) for row in rows]
    if not any(answers) or set(answers) - {"accept", "reject", "ignore", ""}:
        return rows, None  # the answers to some other kind of question
    if left_out := len(rows) - answers.count("accept"):
        log.warning("%s: %d row(s) whose `answer` is not `accept` give no label.", name, left_out)
    column, tasks = "accept" if "accept" in rows[0] else "label", []
    for group in _groups(rows, "id", "_input_hash"):
        accepted = [row for row in group if as_name(row["answer"]) == "accept"]
        chosen = [_options(row) for row in accepted if row.get("accept") is not None]
        asked = [row["label"] for row in accepted if row.get("accept") is None and row.get("label") is not None]
        tasks.append((group[0] | {"label": ""}, chosen or [asked]))
    return _agreed(name, column, tasks)


def _options(row: Record) -> Any:
    """Return the accepted options, by their text where their id is a number."""
    if not isinstance(row.get("options"), list) or not isinstance(row["accept"], list):
        return row["accept"]
    texts = {as_name(each["id"]): each.get("text") for each in row["options"] if as_name(each["id"]).isdecimal()}
    return [texts.get(as_name(option)) or option for option in row["accept"]]


def _neo4j(name: str, rows: list[Record], named: str | None) -> Converted:
    """APOC lists the relationships below the nodes. A node label that every node has is no class."""
    nodes, neighbours = [], defaultdict(list)
    for row in rows:
        ends = [row.get("_start"), row.get("_end")]
        if row.get("type") == "relationship" and "properties" in row:
            ends = [row["start"]["id"], row["end"]["id"]]
        if as_name(ends[0]):
            neighbours[as_name(ends[0])].append(ends[1])
        else:
            nodes.append(row)
    if neighbours:
        nodes = [node | {"neighbours": neighbours[as_name(node.get("_id", node.get("id")))]} for node in nodes]
    column = _heading(r".*:LABEL|_?labels", rows[0])
    others = {header_key(key) for node in nodes for key in node if key != column and as_name(node[key])}
    if column is None or (named != column and others & {header_key(named or ""), *LABEL_NAMES}):
        return [{key: cell for key, cell in node.items() if key != column} for node in nodes], None
    kinds = [set(re.findall(r'[^;:,"\[\] ][^;:,"\[\]]*', as_name(node[column]))) for node in nodes]
    shared = set.intersection(*kinds) if kinds else set()
    return [node | {column: sorted(own - shared)} for node, own in zip(nodes, kinds, strict=True)], column


def _vosviewer(name: str, items: list[Record], named: str | None) -> Converted:
    """An item's `label` is its name, and its description is HTML."""
    for item in items:
        description = html.unescape(re.sub(r"</?[a-zA-Z][^<>]*>", " ", as_name(item.get("description"))))
        item["description"] = " ".join(description.split()) or item.get("label")
    return [item | {"class": item.get("class")} for item in items], "class"


class Layout(NamedTuple):
    tool: str
    marks: tuple[str, ...]  # patterns, each of which some heading matches
    id: str = ""  # the pattern of the id's heading
    number: str = ""  # the heading of the tool's own number for a row, which is the id only if there is no other
    text: str = ""  # the heading of the text, if no column has a usual name
    fields: str = ""  # the heading of an object whose fields are the user's columns
    convert: Callable[[str, list[Record], str | None], Converted] | None = None


LAYOUTS = (
    Layout("Label Studio", ("data", "annotations"), number="id", fields="data", convert=_label_studio),
    Layout("Label Studio", ("annotator", "annotation_id"), number="id", convert=_label_studio_flat),
    Layout("Prodigy", ("answer", "label|accept"), number="_input_hash", fields="meta", convert=_prodigy),
    Layout("doccano", ("id", "text", "labels?", "Comments"), number="id"),
    Layout("doccano", ("id", "data", "labels?"), number="id", text="data"),
    Layout("Zotero", ("Key", "Item Type"), id="Key"),
    Layout("Neo4j", (r".*:ID([({].*)?",), id=r".*:ID([({].*)?", convert=_neo4j),
    Layout("Neo4j", ("_id", "_labels"), id="_id", convert=_neo4j),
    Layout("Neo4j", ("type", "id", "labels", "properties"), id="id", fields="properties", convert=_neo4j),
    Layout("VOSviewer", ("id", "label", "weight<.*>"), convert=_vosviewer),
)


def _heading(pattern: str, header: Iterable[str]) -> str | None:
    return next((heading for heading in header if pattern and re.fullmatch(pattern, heading)), None)


def apply_layout(table: Table, label_column: str | None) -> tuple[Table, Reading]:
    """Return a tool's export with one row a node, and the columns that the tool means. Any other table is unchanged."""
    matches = (each for each in LAYOUTS if all(_heading(mark, table.header) for mark in each.marks))
    layout = next((each for each in LAYOUTS if each.tool == table.tool) if table.tool else matches, None)
    if layout is None:
        return table, Reading()
    number, label = layout.number, None
    if layout.convert and (records := [dict(zip(table.header, row, strict=True)) for _, row in table.rows]):
        inner = [fields if isinstance(fields := record.get(layout.fields), dict) else {} for record in records]
        # The user's own id takes the place of the tool's number. No other field takes a column's place.
        records = [
            own | record | {key: own[key] for key in own.keys() & {number}}
            for own, record in zip(inner, records, strict=True)
        ]
        number = "" if any(number in own for own in inner) else number
        try:
            records, label = layout.convert(table.name, records, label_column)
        except (AttributeError, KeyError, TypeError):
            raise TagpipeError(
                f"{table.name} has the columns of an export from {layout.tool}, but not its cells. Export it again "
                "as JSON, or rename the columns."
            ) from None
        table = from_records(table.name, lambda: enumerate(records, 1), "entry")
    ids = [
        name for usual in ID_NAMES for name in table.header if header_key(name) == header_key(usual) and name != number
    ]
    has_text = table.column(None, [*TEXT_NAMES, *TEXT_PARTS]) is not None
    return replace(table, tool_number=number), Reading(
        id_column=_heading(layout.id, table.header) or (ids[0] if ids else _heading(number, table.header)),
        text_column=(layout.text,) if layout.text and not has_text else (),
        label_column=label,
    )
