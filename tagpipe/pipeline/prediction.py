"""A fitted pipeline's answers for a graph, and the one schema of every table of predictions."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tagpipe.data.graph import TextGraph
from tagpipe.heads.base import Embeddings, Head
from tagpipe.runtime.arguments import as_path
from tagpipe.runtime.arrays import DenseRows
from tagpipe.runtime.errors import TagpipeError
from tagpipe.runtime.files import write_atomically
from tagpipe.runtime.scratch import LazyRows
from tagpipe.runtime.spreadsheets import columns_as_csv

if TYPE_CHECKING:
    import pandas as pd

# Every table of predictions has some of these columns, in this order. `probabilities` is a p(CLASS) for each class.
COLUMNS = ("id", "label", "confidence", "given", "runner_up", "accepted", "probabilities")
BRIEF = COLUMNS[:3]
DETAILED = (*BRIEF, "runner_up", "accepted", "probabilities")


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """What `predict` returns: one entry a node, in the node table's order.

    Attributes:
        ids: The nodes.
        labels: The likeliest label of each, or None if the run had no labels.
        confidences: The probability of that label.
        classes: The labels that the columns of `probabilities` stand for.
        probabilities: [nodes, classes].
        encoded: How many texts had to go through a language model.
    """

    ids: Sequence[str]
    rows: DenseRows
    classes: Sequence[str]
    probabilities: np.ndarray
    chosen: np.ndarray  # boolean [nodes, classes]
    confidences: np.ndarray | None
    runners_up: np.ndarray  # [nodes]: the likeliest class that was not chosen, or −1
    accepted: np.ndarray  # boolean [nodes]
    given: np.ndarray  # boolean [nodes]: whether the label is the user's own
    encoded: int = 0
    texts: Sequence[str] | None = None

    @classmethod
    def of(
        cls,
        graph: TextGraph,
        embeddings: Embeddings,
        readout: str,
        head: Head | None,
        classes: Sequence[str],
        encoded: int = 0,
        queries: np.ndarray | None = None,
    ) -> Self:
        """Ask the head about a graph. `queries` are the graph's rows in the embeddings, if those hold more nodes."""
        ids = graph.ids
        every = embeddings[readout]
        nobody = np.zeros(len(ids), bool)
        rows = every if queries is None else LazyRows((len(queries), every.shape[1]), lambda at: every[queries[at]])
        if head is None:
            empty = np.zeros((len(ids), 0), bool)
            return cls(ids, rows, [], empty, empty, None, np.full(len(ids), -1), nobody, nobody, encoded, graph.texts)
        probabilities = head.predict_proba(embeddings, queries)
        chosen, confidences = head.answers(probabilities)
        accepted = head.accepts(embeddings, np.arange(len(ids)) if queries is None else queries, chosen, confidences)
        accepted &= graph.readable
        names = [classes[code] for code in head.classes]
        seconds = runners_up(probabilities, chosen)
        return cls(
            ids, rows, names, probabilities, chosen, confidences, seconds, accepted, nobody, encoded, graph.texts
        )

    def __repr__(self) -> str:
        return f"Prediction(nodes={len(self.ids)}, labels={len(set(self.labels or ()))})"

    @cached_property
    def labels(self) -> list[str] | None:
        return joined_labels(self.chosen, self.classes) if self.classes else None

    @cached_property
    def embeddings(self) -> np.ndarray:
        """[nodes, width]."""
        return np.asarray(self.rows)

    def similar(self, node: str, count: int = 10) -> list[tuple[str, float]]:
        """Return the ids of the `count` nodes most similar to this one, with their cosines."""
        from tagpipe.ops.search import closest_rows  # which imports torch

        own = position_of(node, self.ids)
        (cosines,), (others,) = closest_rows(self.rows[np.array([own])], self.rows, max(count, 0) + 1)
        ranked = zip(others, cosines.tolist(), strict=True)
        return [(self.ids[other], cosine) for other, cosine in ranked if other != own][:count]

    def to_frame(self, details: bool = False) -> "pd.DataFrame":
        """Return id, label and confidence; with `details` also runner_up, accepted and the probabilities."""
        import pandas as pd

        return pd.DataFrame(self.columns(DETAILED if details else BRIEF))

    def to_csv(self, path: str | Path | None = None, details: bool = False) -> str:
        """Return the same as CSV text, which is also written to `path` if there is one."""
        text = columns_as_csv(self.columns(DETAILED if details else BRIEF))
        if path is not None:
            write_atomically(as_path(path, "path"), text)
        return text

    def columns(self, names: Collection[str]) -> dict[str, Any]:
        """Return those of `COLUMNS` that are named."""
        if self.labels is None:
            raise TagpipeError("That run had no labels, so it predicts none. Ask for embeddings, with --out FILE.npy.")
        columns = {
            "id": list(self.ids),
            "label": self.labels,
            "confidence": self.confidences,
            "given": self.given,
            "runner_up": np.array([*self.classes, ""], object)[self.runners_up].tolist(),
            "accepted": self.accepted,
        }
        table = {name: column for name, column in columns.items() if name in names}
        if "probabilities" in names:
            table |= {f"p({label})": column for label, column in zip(self.classes, self.probabilities.T, strict=True)}
        return table


def joined_labels(chosen: np.ndarray, classes: Sequence[str]) -> list[str]:
    """For each row of a boolean [nodes, classes], return its labels joined by `;`."""
    return [";".join(classes[code] for code in np.flatnonzero(row).tolist()) for row in chosen]


def runners_up(probabilities: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Return each node's likeliest class among those that were not chosen, or −1 if all were."""
    return np.where(chosen.all(axis=1), -1, np.where(chosen, -1, probabilities).argmax(axis=1))


def position_of(node: str, ids: Sequence[str]) -> int:
    if node not in ids:
        raise TagpipeError(f"There is no node {node!r}. Ids are strings, such as {ids[0]!r}.")
    return ids.index(node)
