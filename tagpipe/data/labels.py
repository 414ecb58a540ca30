"""Label cells to classes. Labels are opaque strings, so a doubtful spelling gets a warning and is never merged."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from tagpipe.data.cells import as_number, literal_items
from tagpipe.runtime.arrays import UNLABELLED
from tagpipe.runtime.errors import log

MULTI_LABEL_ADVICE = "For several labels a node, use `tagpipe label --multi-label`."
# What spreadsheets, pandas and SQL dumps write for a missing value. No one calls a class that.
NO_LABEL = (
    "#N/A",
    "#NAME?",
    "#VALUE!",
    "#REF!",
    "#DIV/0!",
    "#NUM!",
    "#NULL!",
    "#SPILL!",
    "#CALC!",
    "<NA>",
    r"\N",
    "{}",
)
# These may also be real classes, such as NA for North America.
_PERHAPS_NO_LABEL = ("na", "n/a", "n.a", "nan", "nat", "null", "none", "nil", "?", "-", "--", "-1")
_SEPARATORS = re.compile(r"[;|]")


class EncodedLabels(NamedTuple):
    classes: list[str]
    y: np.ndarray  # [N]
    sets: sp.csr_array | None = None  # [N, classes]


def split_labels(cell: str) -> list[str]:
    """The distinct labels in a cell that may hold several.

    >>> split_labels("a; b|a"), split_labels("['a', 'b;c']"), split_labels("[]")
    (['a', 'b'], ['a', 'b;c'], [])
    """
    items = literal_items(cell)
    if items is None:
        items = re.split(r"[,;|]", cell[1:-1]) if cell[:1] + cell[-1:] == "[]" else _SEPARATORS.split(cell)
    return list(dict.fromkeys(filter(None, map(str.strip, items))))


def single_labels(cells: Sequence[str]) -> EncodedLabels:
    """One class a node. An empty cell or list is no label, and a list of one label is that label."""
    cells = _without_markers(cells)
    lists = {cell: items for cell in set(cells) if (items := literal_items(cell)) is not None}
    label_of = {cell: cell for cell in set(cells)} | {
        cell: "".join(items) for cell, items in lists.items() if len(items) < 2
    }
    classes = sorted(set(label_of.values()) - {""})
    _warn_of_doubtful_spellings(classes)
    parts = {label: lists.get(label) or split_labels(label) for label in classes}
    uses = Counter(part for each in parts.values() for part in each)
    # One class may be called `Arts; Crafts`. A combination shares a part with another cell.
    combined = [
        label for label, each in parts.items() if len(each) > 1 and (label in lists or any(uses[p] > 1 for p in each))
    ]
    if combined:
        log.warning(
            "Cells such as %r look like several labels, and each of the %d combination(s) is read as one class. %s",
            combined[0][:60],
            len(combined),
            MULTI_LABEL_ADVICE,
        )
    code = {label: index for index, label in enumerate(classes)} | {"": UNLABELLED}
    return EncodedLabels(classes, np.array([code[label_of[cell]] for cell in cells], np.int64))


def multiple_labels(cells: Sequence[str]) -> EncodedLabels:
    """Any number of classes a node. A node without one is unlabelled, and has an empty row."""
    cells = _without_markers(cells)
    labels_of = {cell: split_labels(cell) for cell in set(cells)}
    classes = sorted({label for labels in labels_of.values() for label in labels})
    _warn_of_doubtful_spellings(classes)
    if all(len(labels) < 2 for labels in labels_of.values()) and any("," in label for label in classes):
        log.warning("No cell has several labels. A comma does not separate them: write a;b, a|b or a list.")
    code = {label: index for index, label in enumerate(classes)}
    indices = np.array([index for cell in cells for index in sorted(map(code.__getitem__, labels_of[cell]))], np.int32)
    starts = np.cumsum([0, *(len(labels_of[cell]) for cell in cells)])
    sets = sp.csr_array((np.ones(len(indices), bool), indices, starts), shape=(len(cells), len(classes)))
    return EncodedLabels(classes, np.full(len(cells), UNLABELLED, np.int64), sets)


def _without_markers(cells: Sequence[str]) -> Sequence[str]:
    if not (markers := Counter(cell for cell in cells if cell in NO_LABEL)):
        return cells
    log.warning(
        "%d label(s) are %s, which is no class, so those nodes are unlabelled. To say so, leave the cell empty.",
        markers.total(),
        " or ".join(markers),
    )
    return ["" if cell in markers else cell for cell in cells]


def _normalised(label: str) -> str:
    """Without the differences of case, spacing and number format that a slip or an export makes."""
    label = " ".join(unicodedata.normalize("NFKC", label).casefold().rstrip(".").split())
    return re.sub(r"[.,]0+$", "", label) if as_number(label.replace(",", ".")) is not None else label


def _warn_of_doubtful_spellings(classes: Sequence[str]) -> None:
    normalised = {label: _normalised(label) for label in classes}
    spellings = Counter(normalised.values())
    if alike := sorted((label for label in classes if spellings[normalised[label]] > 1), key=normalised.__getitem__):
        log.warning("These labels are spelled almost alike, and are separate classes: %s.", ", ".join(alike[:6]))
    if markers := [label for label in classes if normalised[label] in _PERHAPS_NO_LABEL]:
        listed = " and ".join(map(repr, markers))
        log.warning("%s is a class like any other. For a node with no label, leave the cell empty.", listed)
    if objects := [label for label in classes if re.match(r"""\{["'].*["']: """, label)]:
        log.warning("Labels such as %s are objects, not classes. Export the name of each by itself.", objects[0][:60])
