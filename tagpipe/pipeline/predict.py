"""A fitted pipeline's answers for a graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.preprocessing import normalize

from tagpipe.pipeline.fitted import Embedded, FittedState
from tagpipe.runtime.arguments import as_path
from tagpipe.runtime.arrays import Embeddings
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
    _rows: Embeddings
    labels: list[str] | None
    confidences: np.ndarray | None
    encoded: int = 0

    @classmethod
    def of(cls, state: FittedState, ids: Sequence[str], embedded: Embedded) -> Self:
        rows = embedded.embeddings(state.readout)
        if state.head is None:
            return cls(ids, rows, None, None, embedded.encoded)
        probabilities = state.head.predict_proba(embedded.nodes, embedded.asked)
        labels = [state.classes[code] for code in state.head.classes[probabilities.argmax(axis=1)]]
        return cls(ids, rows, labels, probabilities.max(axis=1), embedded.encoded)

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

    def to_frame(self) -> "pd.DataFrame":
        """The columns id, label and confidence."""
        import pandas as pd

        return pd.DataFrame(self._columns())

    def to_csv(self, path: str | Path | None = None) -> str:
        """The same as CSV text, which is also written to `path` if there is one."""
        columns = self._columns()
        columns["confidence"] = (f"{value:.4f}" for value in columns["confidence"])
        text = csv_text([list(columns), *zip(*columns.values(), strict=True)])
        if path is not None:
            write_atomically(as_path(path, "path"), text)
        return text

    def _columns(self) -> dict[str, Any]:
        if self.labels is None or self.confidences is None:
            raise TagpipeError("That run had no labels, so it predicts none. Ask for embeddings, with --out FILE.npy.")
        return {"id": list(self.ids), "label": self.labels, "confidence": self.confidences}


def position_of(node: str, ids: Sequence[str]) -> int:
    if node not in ids:
        raise TagpipeError(f"There is no node {node!r}. Ids are strings, such as {ids[0]!r}.")
    return ids.index(node)


def named_columns(run: Path, state: FittedState) -> dict[str, Any]:
    """A pipeline of format 1 does not know its columns, but the result beside it has those that flags named."""
    result = run / "result.json"
    return read_document(result).get("plan", {}) if state.graph is None and result.is_file() else {}
