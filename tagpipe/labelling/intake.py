"""Brings the labels of the node table, of the user's tables and of the project's filled-in files into the log."""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from tagpipe.data.cells import as_number
from tagpipe.data.classes import ClassRow, read_class_rows
from tagpipe.data.graph import TextGraph
from tagpipe.data.label_tables import LabelTable, own_labels, read_labels
from tagpipe.data.labels import spelling_key
from tagpipe.labelling.answers import SKIP, Source, text_hash
from tagpipe.labelling.audit import audit_order, reach
from tagpipe.labelling.class_list import change_classes
from tagpipe.labelling.first_format import is_first_format, round_of_first_format
from tagpipe.labelling.label_log import LOG, LabelLog, Round
from tagpipe.runtime.errors import TagpipeError, log
from tagpipe.runtime.files import digest

# The files that a project writes and that a user may type in, in the order in which they are read.
FILLED_IN: dict[str, Source] = {
    "to-audit.csv": "audit",
    "to-label.csv": "suggestion",
    "predictions.csv": "review",
    "review.csv": "review",
    "labels.csv": "review",
    "suspects.csv": "review",
}
CLASSES = "classes.csv"
ANSWERED = "answered"  # the folder that keeps each file as the user left it
DATA = "DATA"  # the origin of the node table's labels
_COPY_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".ods")
_ROUNDING = 0.006  # of a confidence, by a spreadsheet that shows two places
Said = dict[int, tuple[str, ...]]  # the labels of each node as they were written; none for a blank cell


def is_typed_in(label_log: LabelLog, path: Path) -> bool:
    """Whether one of the project's files holds something that the log does not."""
    return path.is_file() and digest(path.read_bytes()) not in label_log.digests(path.name)


@dataclass(frozen=True, eq=False)
class Intake:
    log: LabelLog
    graph: TextGraph  # as it is now
    earlier: TextGraph | None  # as it was when the project's files were written
    folder: Path | None
    audit_seed: int

    def take_all(self, tables: Sequence[Any], classes: Any) -> None:
        """Later answers win. A table that is read again adds only the rows that have changed in it."""
        self._take_classes(classes)
        self._record(dict(enumerate(own_labels(self.graph))), self.graph, "data", DATA)
        if self.folder and is_first_format(self.folder) and not any(self.log.rounds()):
            self._take_first_format(self.folder)
        own = {(self.folder / name).resolve() for name in FILLED_IN} if self.folder else set()
        for index, source in enumerate(tables):
            if not (isinstance(source, str | Path) and Path(source).expanduser().is_file()):
                self._take_table(source, f"labels[{index}]")
            elif (path := Path(source).expanduser().resolve()) not in own:
                self._take_file(Path(source).expanduser(), str(path))
        self.take_own_files()

    def take_own_files(self) -> None:
        self._take_own_classes()
        for name, source in FILLED_IN.items() if self.folder else ():
            self._take_own_file(name, source)

    def _take_own_classes(self, is_handed_back: bool = False) -> None:
        """The drafts of the groups become classes once the file is edited, or is named as the table of classes."""
        if self.folder and (is_handed_back or is_typed_in(self.log, self.folder / CLASSES)):
            written = [ClassRow(label, text) for label, text, _ in self.log.last_classes("written")]
            change_classes(self.log, read_class_rows(self.folder / CLASSES), written, CLASSES)
            if is_typed_in(self.log, self.folder / CLASSES):
                self._keep(self.folder / CLASSES)

    def _take_classes(self, classes: Any) -> None:
        source = self.graph.class_table if classes is None else classes
        own = self.folder / CLASSES if self.folder else None
        is_own = isinstance(source, str | Path) and own is not None and Path(source).resolve() == own.resolve()
        if source is not None and not is_own:
            rows = read_class_rows(source)
            before = [ClassRow(label, text, tuple(old)) for label, text, old in self.log.last_classes("classes")]
            if classes is None and isinstance(source, Path) and not before:
                log.info("The %d classes of %s are used.", len(rows), source)
            change_classes(self.log, rows, before, "classes")
        self._take_own_classes(is_own)
        # Without a list, the node table's classes are the list: there `skip` is a class, and a name may have no label.
        if not self.log.answers.descriptions:
            used = {label for labels in own_labels(self.graph) for label in labels}
            if set(self.graph.classes) - used or SKIP in map(spelling_key, used):
                change_classes(self.log, [ClassRow(label) for label in self.graph.classes], [], DATA)

    def _take_first_format(self, folder: Path) -> None:
        """Open a folder that `label` wrote before there were projects."""
        written, given, classes = round_of_first_format(folder)
        if not self.log.answers.descriptions:
            change_classes(self.log, classes, [], "label.json")
        standing, positions = self.log.answers.standing, self.graph.positions
        said = {
            positions[node]: labels
            for node, labels in given.items()
            if node in positions and (node not in standing or set(standing[node][-1].labels) != set(labels))
        }
        if lost := [node for node in given if node not in positions]:
            raise TagpipeError(
                f"{folder} has a label for {lost[0]!r}, which is no node of {self.graph.name}. Run the command on the "
                "data that it was made from, or choose another --out."
            )
        self._record(said, self.graph, "table", "probabilities.csv")
        self.log.add_round(written, {}, exported=True)
        suspects = folder / "suspects.csv"  # it had no column to fill in
        if suspects.is_file() and b"label" not in suspects.read_bytes().partition(b"\n")[0].lower():
            self._keep(suspects)

    def _take_file(self, path: Path, origin: str) -> None:
        content, known = digest(path.read_bytes()), self.log.digests(origin)
        if self.graph.label_sets is not None:  # its cells then mean something else
            content += " multi-label"
        # A file that was moved, or that the project wrote, says nothing new.
        if content not in (known[-1:] or self.log.digests()):
            self._take_table(path, origin)
            self.log.note_file(origin, content)

    def _take_own_file(self, name: str, source: Source) -> None:
        assert self.folder is not None
        path = self.folder / name
        for copy in sorted(self.folder.glob(f"{path.stem}*")):  # such as a spreadsheet's to-label.xlsx
            if copy != path and copy.suffix.lower() in _COPY_SUFFIXES:
                self._take_file(copy, copy.name)
        if not is_typed_in(self.log, path):
            return
        content = path.read_bytes()
        table, graph = self._read(path, self.earlier or self.graph, self.graph)
        origin = f"{name} {digest(content)[:8]}"  # the next version of this file has other rows
        if name == "labels.csv":
            self._take_changed_labels(table, graph, origin)
        else:
            self._record(self._answers_in(table, graph, path), graph, source, origin, path)
        self._keep(path, content)

    def _take_table(self, source: Any, origin: str) -> None:
        table, graph = self._read(source, self.graph, self.earlier)
        if not any(row.labels for row in table.rows):
            log.warning("%s has no labels: its label column is empty.", table.name)
        path = Path(source) if isinstance(source, str | Path) else None
        kind: Source = "review" if {"suggested", "accepted"} & {*table.header} else "table"
        if path and path.stem.startswith(("to-label", "to-audit")):
            kind = FILLED_IN[f"{path.stem[:8]}.csv"]
        self._record(self._answers_in(table, graph, path), graph, kind, origin, table.name)

    def _read(self, source: Any, graph: TextGraph, other: TextGraph | None) -> tuple[LabelTable, TextGraph]:
        """Read a table, which may have been filled in before or after the data changed."""
        try:
            return read_labels(source, graph), graph
        except TagpipeError as error:
            if other is None or other is graph:
                raise
            try:
                return read_labels(source, other), other
            except TagpipeError:
                raise error from None

    def _answers_in(self, table: LabelTable, graph: TextGraph, path: Path | None) -> Said:
        """Of a table of predictions, only the rows that the user changed are answers."""
        if "suggested" in table.header or not {"confidence", "runnerup", "accepted"} & {*table.header}:
            return {row.node: row.labels for row in table.rows}
        if written := _closest_round(table, graph, self._rounds_for(path)):
            return {node: labels for node, labels in _changed(table, graph, written).items() if labels}
        if {"runnerup", "accepted"} & {*table.header}:
            raise TagpipeError(
                f"{table.name} is a table of predictions that this project did not write, so your corrections "
                "cannot be told from the model's guesses. Use the project that wrote it, or hand in only the "
                "rows that you checked, as id,label."
            )
        return {row.node: row.labels for row in table.rows}

    def _rounds_for(self, path: Path | None) -> list[Round]:
        """Return this project's exported rounds, and those of the project that the file lies in."""
        rounds = list(self.log.rounds(exported=True))
        if path is None or (self.folder and path.parent.resolve() == self.folder.resolve()):
            return rounds
        if (path.parent / LOG).is_file():
            with closing(LabelLog(path.parent)) as other:
                rounds = [*other.rounds(exported=True), *rounds]
        return [round_of_first_format(path.parent)[0], *rounds] if is_first_format(path.parent) else rounds

    def _take_changed_labels(self, table: LabelTable, graph: TextGraph, origin: str) -> None:
        written = next(self.log.rounds(exported=True), Round(0, {}, {}))
        given = {node: label for node, label in written.labels.items() if written.confidences[node] == 1}
        changed = _changed(table, graph, written._replace(labels=given))
        for node in (node for node, labels in changed.items() if not labels):
            for answer in self.log.answers.standing.get(graph.ids[node], ()):
                self.log.withdraw(answer, origin)
        self._record(changed, graph, "review", origin, table.name)
        if missing := len(given.keys() - {graph.ids[row.node] for row in table.rows}):
            log.warning("%s lacks %d label(s), which are kept. To take one back, empty its cell.", table.name, missing)

    def _record(self, said: Said, graph: TextGraph, source: Source, origin: str, name: object = None) -> None:
        standing, spelling = self.log.answers.standing, self.log.answers.spelling()
        changed = {
            node: labels for node, labels in said.items() if labels != self.log.last_said(origin, graph.ids[node])
        }
        audited = self._audit_answers(said, graph, source == "audit") if changed else set()
        # The audit's answers come first, so that it stands for the table's other nodes too.
        for node in sorted(changed, key=lambda node: node not in audited):
            own = standing.get(graph.ids[node], ())
            if not changed[node]:
                for answer in (answer for answer in own if answer.origin == origin):
                    self.log.withdraw(answer, origin)
                continue
            labels = spelling.read(changed[node])
            kind: Source = "audit" if node in audited else "table" if source == "audit" else source
            if own and own[-1].labels == labels and source != "review":
                kind = own[-1].source  # it is the same answer, in one more file
            self.log.add_answer(graph.ids[node], changed[node], labels, kind, origin, text_hash(graph, node))
        if name and (count := sum(map(bool, changed.values()))):
            log.info("%s: %s new answer(s).", name, f"{count:,}")

    def _audit_answers(self, said: Said, graph: TextGraph, is_audit_file: bool) -> set[int]:
        """Return the table's nodes that answer the audit. Its blank rows show that too, and so do its answers alone."""
        standing = self.log.answers.standing
        order = [node for node in audit_order(graph.ids, self.audit_seed).tolist() if graph.ids[node] not in standing]
        present = np.array([node in said for node in order], bool)
        filled = np.array([bool(said.get(node)) for node in order], bool)
        top = int(present.cumprod().sum()) if is_audit_file else 0  # a small audit is no proof by itself
        return set(order[: max(reach(present), reach(filled), top)])

    def _keep(self, path: Path, content: bytes | None = None) -> None:
        """Keep a copy of a file that was typed in, with any notes in it, and allow it to be written again."""
        kept = path.parent / ANSWERED / f"{datetime.now():%Y-%m-%d %H.%M.%S} {path.name}"
        kept.parent.mkdir(exist_ok=True)
        shutil.copyfile(path, kept)
        self.log.note_file(path.name, digest(path.read_bytes() if content is None else content))


def _changed(table: LabelTable, graph: TextGraph, written: Round) -> Said:
    def keys(labels: Sequence[str]) -> set[str]:
        return {spelling_key(part) for label in labels for part in label.split(";")} - {""}

    return {
        row.node: row.labels
        for row in table.rows
        if keys(row.labels) != keys([written.labels.get(graph.ids[row.node], "")])
    }


def _closest_round(table: LabelTable, graph: TextGraph, rounds: Sequence[Round]) -> Round | None:
    """Return the round that a table of predictions was written in, which its confidences tell."""
    if "confidence" not in table.header:
        return rounds[0] if len(rounds) == 1 else None
    found = {graph.ids[row.node]: as_number(row.cells["confidence"].replace(",", ".")) for row in table.rows}

    def gaps(written: Mapping[str, float]) -> np.ndarray:
        return np.array(
            [abs(written.get(node, 9) - value) for node, value in found.items() if value is not None] or [9]
        )

    best = min(rounds, key=lambda each: gaps(each.confidences).mean(), default=None)
    return best if best and np.mean(gaps(best.confidences) < _ROUNDING) > 0.9 else None
