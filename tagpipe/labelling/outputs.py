"""Writes a project's files, and records each round, so that what comes back changed can be told."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from tagpipe.labelling.intake import BEING_WRITTEN, CLASSES, FILLED_IN, is_typed_in
from tagpipe.labelling.label_log import LabelLog, Round, listed_rows
from tagpipe.labelling.round_tables import Labelling
from tagpipe.labelling.schema import Group
from tagpipe.runtime.errors import log
from tagpipe.runtime.files import digest, write_atomically
from tagpipe.runtime.spreadsheets import csv_text

BYTE_ORDER_MARK = "\ufeff"  # without it, Excel does not read a file as UTF-8


def round_of(labelling: Labelling) -> Round:
    prediction, confidences = labelling.fit.prediction, labelling.fit.assessment.answers[1]
    confidences = np.where(prediction.given, 1, confidences.astype(float).clip(max=0.9999)).round(4)
    return Round(
        labelling.fit.labels_outside_audit,
        dict(zip(prediction.ids, prediction.labels or (), strict=True)),
        dict(zip(prediction.ids, confidences.tolist(), strict=True)),
    )


def record_round(label_log: LabelLog, labelling: Labelling, exported: bool) -> None:
    fitted = round_of(labelling)
    if not exported or fitted != next(label_log.rounds(exported=True), None):
        figures = labelling.summary.model_dump(include={"labelled", "accuracy", "cross_validated", "accepted"})
        label_log.add_round(fitted, figures, exported)


def write_files(label_log: LabelLog, folder: Path, files: Mapping[str, str], drafts: Sequence[Group]) -> list[str]:
    """Write the files and classes.csv, and return their names. One that was typed in since it was read is left."""
    rows = listed_rows(label_log)
    table = [["label", "description", "replaces"], *([row.label, row.description, ""] for row in rows)]
    if drafts:
        table = [[*row, "note" if row is table[0] else ""] for row in table]
        for each in (each for each in drafts if each.name not in label_log.answers.descriptions):
            table.append(
                [each.name, ", ".join(each.words), "", f"{each.size:,} texts, such as: {each.typical[0].text}"]
            )
        if rows:
            log.info(
                "%s has a draft row for each group. If you edit it, delete those that you do not want.",
                folder / CLASSES,
            )
    files = {**files, CLASSES: csv_text(table)}
    guarded = files.keys() & {*FILLED_IN, CLASSES}
    files |= {name: BYTE_ORDER_MARK + files[name] for name in guarded}
    with label_log.transaction():
        if not is_typed_in(label_log, folder / CLASSES):
            label_log.set_classes("written", rows, dict(label_log.answers.descriptions), {})
        for name in sorted(guarded):  # before it is written, or a kill would make it look typed in
            label_log.note_file(name + BEING_WRITTEN, digest(files[name].encode()))
    written = []
    for name, text in files.items():
        if name in guarded and is_typed_in(label_log, folder / name):
            log.warning("%s was changed meanwhile, and is left as it is. Run `label` to read it.", folder / name)
        else:
            write_atomically(folder / name, text)
            written.append(name)
    with label_log.transaction():
        for name in sorted(guarded.intersection(written)):
            label_log.note_file(name, digest(files[name].encode()))
    return written
