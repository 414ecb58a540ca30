"""What the feature stage reads of a graph."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from tagpipe.runtime.arrays import Matrix


class Corpus(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def ids(self) -> Sequence[str]: ...

    @property
    def texts(self) -> Sequence[str] | None: ...

    @property
    def columns(self) -> Mapping[str, Sequence[str]]: ...

    @property
    def edge_index(self) -> np.ndarray: ...

    @property
    def x(self) -> Matrix | None: ...

    @property
    def y(self) -> np.ndarray:
        """Read only to refuse a prompt whose column gives the label away."""

    def __len__(self) -> int: ...
