"""Changes to a project's classes: a table of classes adds, describes, renames and merges them."""

from collections.abc import Sequence

from tagpipe.data.classes import ClassRow
from tagpipe.data.labels import spelling_key
from tagpipe.labelling.label_log import LabelLog


def change_classes(log: LabelLog, rows: Sequence[ClassRow], before: Sequence[ClassRow], origin: str) -> None:
    """Apply the difference between two versions of a table, so that changes from elsewhere are kept."""
    if set(rows) == set(before):
        return
    answers, earlier = log.answers, {row.label for row in before}
    descriptions, renames = dict(answers.descriptions), dict[str, str]()
    for label in earlier - {row.label for row in rows}:
        descriptions.pop(label, None)
    known = {spelling_key(label): label for label in [*answers.used_labels(), *answers.descriptions]}
    descriptions |= {row.label: "" for row in rows if row.label in known.values() and row.label not in descriptions}
    for row in (row for row in rows if row not in before):
        label = row.label
        if label in earlier and label not in descriptions:  # it may have been renamed since
            label = answers.renamed.get(spelling_key(label), label)
        for old in (*row.replaces, label):
            if (old := known.get(spelling_key(old), old)) != label:
                renames[old] = label
                descriptions.pop(old, None)
        descriptions[label] = row.description
    log.set_classes(origin, rows, descriptions, renames)


def listed_rows(log: LabelLog) -> list[ClassRow]:
    """Return a row for each class that is listed or has a label."""
    descriptions = log.answers.descriptions
    return [
        ClassRow(label, descriptions.get(label, ""))
        for label in sorted(log.answers.spelling().classes, key=spelling_key)
    ]
