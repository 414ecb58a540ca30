"""Recognises a table of labels that was copied, moved or renamed, and perhaps edited since."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tagpipe.labelling.label_log import LabelLog

MIN_REPEATED = 0.5  # of an earlier table's labels


class Lineage(NamedTuple):
    origin: str  # under which the log keeps the table's answers
    repeated: set[str]  # the nodes whose rows are only what an earlier version of the table had said


def _was_left_behind(earlier: Path, table: Path, log_file: Path) -> bool:
    """Whether an earlier table is gone, or lies beside another copy of the project as `table` lies beside this one."""
    beside_earlier = (earlier.parent / os.path.relpath(log_file.resolve(), table.parent)).resolve()
    return not earlier.exists() or (beside_earlier.is_file() and beside_earlier != log_file.resolve())


def lineage_of(
    label_log: LabelLog, said: Mapping[str, tuple[str, ...]], ids: Sequence[str], origin: str, given: Sequence[str]
) -> Lineage:
    """Hold a table's rows against the tables that were read before. `given` has the origins of this run's tables.

    An earlier table is a version of this one if it has the same file name, or if this one repeats half of its labels.
    It is the very same table only if its file is gone too, or stayed behind with the project's original. Only then does
    a blank cell take its label back, since two people's tables may be much alike.
    """
    versions, moved = [], {}
    for other in (each for each in label_log.origins() if each != origin):
        before = {node: labels for node in ids if (labels := label_log.last_said(other, node))}
        share = sum(said.get(node) == labels for node, labels in before.items()) / max(1, len(before))
        is_file = Path(other).is_absolute() and Path(origin).is_absolute()
        has_name = is_file and Path(other).name == Path(origin).name
        if share >= MIN_REPEATED or has_name:
            versions.append(other)
            if is_file and other not in given and _was_left_behind(Path(other), Path(origin), label_log.path):
                moved[other] = has_name, share
    preceding = given[: given.index(origin)]
    if not label_log.digests(origin) and moved:
        origin = max(moved, key=moved.__getitem__)

    def is_repeated(node: str, labels: tuple[str, ...]) -> bool:
        current = label_log.answers.current(node)
        is_rival = current and current.origin in (*versions, *preceding)
        if current and is_rival and label_log.last_said(current.origin, node) != labels:
            return False  # among versions, and among the tables of one run, the last one wins
        return not label_log.last_said(origin, node) and any(
            label_log.last_said(other, node) == labels for other in versions
        )

    return Lineage(origin, {node for node, labels in said.items() if labels and is_repeated(node, labels)})
