"""A fitted pipeline's answers for a graph."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.preprocessing import normalize

from tagpipe.pipeline.fitted import Embedded, FittedState
from tagpipe.runtime.arguments import as_path
from tagpipe.runtime.arrays import DenseRows
from tagpipe.runtime.errors import TagpipeError
from tagpipe.runtime.files import read_document, write_atomically
from tagpipe.runtime.scratch import chunks
from tagpipe.runtime.spreadsheets import csv_text

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """What `predict` returns: one entry a node, in the node table's order.

    Attributes:
        ids: The nodes.
        labels: The likeliest label of each, or None if the run had no labels.
        confidences: The probability of that label.
        encoded: How many texts had to go through a language model.
    """

    ids: Sequence[str]
    _rows: DenseRows
    labels: list[str] | None
    confidences: np.ndarray | None
    encoded: int = 0
    _details: Callable[[], dict[str, Any]] = dict

    @classmethod
    def of(cls, state: FittedState, ids: Sequence[str], embedded: Embedded) -> Self:
        rows = embedded.embeddings(state.readout)
        if state.head is None:
            return cls(ids, rows, None, None, embedded.encoded)
        probabilities = state.head.predict_proba(embedded.nodes, embedded.asked)
        classes, least = [state.classes[code] for code in state.head.classes], state.head.accepted_from
        chosen, confidences = state.head.answers(probabilities)

        def details() -> dict[str, Any]:
            accepted = confidences >= (np.inf if least is None else least)
            by_class = {f"p({label})": column for label, column in zip(classes, probabilities.T, strict=True)}
            return {"runner_up": runners_up(probabilities, chosen, classes), "accepted": accepted} | by_class

        return cls(ids, rows, joined_labels(chosen, classes), confidences, embedded.encoded, details)

    def __repr__(self) -> str:
        return f"Prediction(nodes={len(self.ids)}, labels={len(set(self.labels or ()))})"

    @cached_property
    def embeddings(self) -> np.ndarray:
        """[nodes, width]."""
        return np.asarray(self._rows)

    def similar(self, node: str, count: int = 10) -> list[tuple[str, float]]:
        """The ids of the `count` nodes most similar to this one, with their cosines."""
        own, nodes = position_of(node, self.ids), np.arange(len(self.ids))
        query = normalize(self._rows[nodes[[own]]])[0]
        cosines = np.concatenate([normalize(self._rows[nodes[part]]) @ query for part in chunks(*self._rows.shape)])
        ranked = np.argsort(-cosines, kind="stable")
        return [(self.ids[other], float(cosines[other])) for other in ranked[ranked != own][:count]]

    def to_frame(self, details: bool = False) -> "pd.DataFrame":
        """The columns id, label and confidence; with `details` also runner_up, accepted and the probabilities."""
        import pandas as pd

        return pd.DataFrame(self._columns(details))

    def to_csv(self, path: str | Path | None = None, details: bool = False) -> str:
        """The same as CSV text, which is also written to `path` if there is one."""
        text = columns_as_csv(self._columns(details))
        if path is not None:
            write_atomically(as_path(path, "path"), text)
        return text

    def _columns(self, details: bool) -> dict[str, Any]:
        if self.labels is None or self.confidences is None:
            raise TagpipeError("That run had no labels, so it predicts none. Ask for embeddings, with --out FILE.npy.")
        return {"id": list(self.ids), "label": self.labels, "confidence": self.confidences} | (
            self._details() if details else {}
        )


def joined_labels(chosen: np.ndarray, classes: Sequence[str] | np.ndarray) -> list[str]:
    """For each row of a boolean [nodes, classes], its labels joined by `;`."""
    return [";".join(classes[code] for code in np.flatnonzero(row).tolist()) for row in chosen]


def runners_up(probabilities: np.ndarray, chosen: np.ndarray, classes: Sequence[str]) -> list[str]:
    """Each node's likeliest class among those that were not chosen."""
    best = np.where(chosen, -1, probabilities).argmax(axis=1)
    return ["" if taken[code] else classes[code] for code, taken in zip(best, chosen, strict=True)]


def columns_as_csv(columns: Mapping[str, Any]) -> str:
    """Arrays of numbers are written to four places, and boolean ones as `true` and `false`."""

    def cells(column: Any) -> Any:
        if not isinstance(column, np.ndarray):
            return column
        return (str(value).lower() if column.dtype == bool else f"{value:.4f}" for value in column.tolist())

    return csv_text(chain([list(columns)], zip(*map(cells, columns.values()), strict=True)))


def position_of(node: str, ids: Sequence[str]) -> int:
    if node not in ids:
        raise TagpipeError(f"There is no node {node!r}. Ids are strings, such as {ids[0]!r}.")
    return ids.index(node)


def named_columns(run: Path, state: FittedState) -> dict[str, Any]:
    """A pipeline of format 1 does not know its columns, but the result beside it has those that flags named."""
    result = run / "result.json"
    return read_document(result).get("plan", {}) if state.graph is None and result.is_file() else {}
