"""The one place where nodes and edges, however they were read, become a `TextGraph`."""

import unicodedata
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from tagpipe.data.graph import TextGraph
from tagpipe.runtime.arrays import UNLABELLED, Matrix
from tagpipe.runtime.errors import TagpipeError, log


def build_graph(
    name: str,
    ids: Sequence[str],
    edge_index: np.ndarray,
    *,
    labels: Sequence[str] | None = None,
    texts: Sequence[str] | None = None,
    x: Matrix | None = None,
    columns: Mapping[str, Sequence[str]] | None = None,
    unknown_edges: int = 0,
) -> TextGraph:
    """`edge_index` is [2, rows] of node positions, as given. An empty label means none."""
    size = len(ids)
    if size == 0:
        raise TagpipeError(f"{name} has no nodes. Add a row for each node below the header.")
    if edge_index.size and not 0 <= edge_index.min() <= edge_index.max() < size:
        raise TagpipeError(f"{name} has {size} nodes, but its edges run from {edge_index.min()} to {edge_index.max()}.")
    low, high = np.sort(edge_index.astype(np.int64), axis=0)
    proper = low != high
    edges = np.stack(np.divmod(np.unique(low[proper] * size + high[proper]), size))
    if edges.size == 0:
        log.warning("%s has no edges, so the graph methods have nothing but each node's own features.", name)
    if texts and x is None and not any(text.strip() for text in texts):
        log.warning("Every text of %s is empty. --text-column names another column.", name)
    dropped = {
        "self_loops": int((~proper).sum()),
        "duplicates": int(proper.sum()) - edges.shape[1],
        "unknown_ids": unknown_edges,
    }
    classes = sorted(set(labels or ()) - {""})
    _warn_of_odd_labels(classes)
    code = {label: index for index, label in enumerate(classes)} | {"": UNLABELLED}
    y = np.array([code[label] for label in labels or [""] * size], np.int64)
    return TextGraph(
        name, ids, edges, y, classes, texts and [_plain(text) for text in texts], x, columns or {}, dropped
    )


def _plain(text: str) -> str:
    """Plain line ends and spaces, whatever saved the file, and no half of a surrogate pair, which JSON allows."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text if text.isascii() else text.replace("\xa0", " ").encode(errors="replace").decode()


def _warn_of_odd_labels(classes: Sequence[str]) -> None:
    """Labels are opaque, so nothing is merged or dropped; but some spellings are more likely slips."""
    plain = {label: " ".join(unicodedata.normalize("NFKC", label).casefold().rstrip(".").split()) for label in classes}
    spellings = Counter(plain.values())
    if twins := [label for label in classes if spellings[plain[label]] > 1]:
        log.warning("These labels are spelled almost alike, and are separate classes: %s.", ", ".join(twins[:6]))
    if absent := [label for label in classes if plain[label] in ("na", "n/a", "nan", "null", "none", "?", "-", "-1")]:
        listed = " and ".join(map(repr, absent))
        log.warning("%s is a class like any other. For a node with no label, leave the cell empty.", listed)


def resolve_edges(
    pairs: Iterable[tuple[int, str, str]], position: Mapping[str, int], place: Callable[[int], str], drop_unknown: bool
) -> tuple[np.ndarray, int]:
    """Numbered pairs of ids as [2, rows] of positions, and how many were dropped for an id that is no node."""
    ends, unknown, first = array("q"), 0, (0, "")
    for number, source, target in pairs:
        if source in position and target in position:
            ends.append(position[source])
            ends.append(position[target])
        else:
            unknown += 1
            if unknown == 1:
                first = (number, target if source in position else source)
    if unknown > 1 and not ends:
        raise TagpipeError(
            f"{place(first[0])}: {first[1]!r} is not the id of a node, and none of the {unknown:,} edge(s) joins two "
            f"nodes. Their ids are such as {next(iter(position), '')!r}: name another column with --id-column, or add "
            "the missing rows."
        )
    if unknown and not drop_unknown:
        raise TagpipeError(
            f"{place(first[0])}: {first[1]!r} is not the id of a node. {unknown:,} edge(s) name such an id. "
            "Correct the ids, or add --drop-unknown-edges to leave those edges out."
        )
    return np.frombuffer(ends, np.int64).reshape(-1, 2).T, unknown


def index_ids(ids: Sequence[str], place: Callable[[int], str]) -> dict[str, int]:
    """Each id's position. `place` words where a position came from."""
    position: dict[str, int] = {}
    for index, node in enumerate(ids):
        if not node:
            raise TagpipeError(f"{place(index)} has no id. Give it one, or remove the row.")
        if position.setdefault(node, index) != index:
            raise TagpipeError(
                f"The id {node!r} stands twice: {place(position[node])} and {place(index)}. Keep one of the rows."
            )
    return position
