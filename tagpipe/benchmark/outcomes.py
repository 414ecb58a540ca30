"""Each node's outcome in a run, packed for JSON."""

import base64
import zlib
from typing import Self

import numpy as np

from tagpipe.config.records import Record


def _pack_integers(values: np.ndarray) -> str:
    """Encode small integers for JSON: little-endian int32, compressed by zlib, in base64."""
    return base64.b64encode(zlib.compress(values.astype("<i4").tobytes())).decode()


class Outcomes(Record):
    """Which nodes were tested and which were right, as base64 of one bit a node."""

    tested: str
    correct: str
    classes: str | None = None  # the tested nodes' true classes and then their predicted ones

    @classmethod
    def pack(cls, size: int, test: np.ndarray, correct: np.ndarray, classes: np.ndarray | None = None) -> Self:
        """`correct` is [tested], and `classes` is [2, tested]. Both are in the order of `test`."""

        def bits(nodes: np.ndarray) -> str:
            return base64.b64encode(np.packbits(np.bincount(nodes, minlength=size) > 0).tobytes()).decode()

        packed = None if classes is None else _pack_integers(classes[:, np.argsort(test)])
        return cls(tested=bits(test), correct=bits(test[correct]), classes=packed)

    def unpack(self) -> np.ndarray:
        """Return for each node 1 if it was right, 0 if wrong, and NaN if it was not tested."""
        tested, correct = (
            np.unpackbits(np.frombuffer(base64.b64decode(bits), np.uint8)) for bits in (self.tested, self.correct)
        )
        return np.where(tested, correct.astype(np.float32), np.nan)
