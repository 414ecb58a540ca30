"""The audit: the random sample that tagpipe draws, and on which every claim about the unlabelled nodes rests.

The nodes are ordered by a hash of the seed and their id, and are asked for from the top. Which nodes a person chooses
to label cannot depend on that order, so what is left of its top is a random sample of what is left of the graph.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import xxhash
from scipy.special import xlogy

from tagpipe.labelling.answers import Answers

MIN_LOG_RATIO = 9.0  # nodes that were chosen in another way reach it about once in a thousand tables


def audit_order(ids: Sequence[str], seed: int) -> np.ndarray:
    """Return the nodes in the order in which the audit asks for them. Stored projects depend on it."""
    hashes = [xxhash.xxh3_64_intdigest(f"{seed}:{node}".encode(errors="replace")) for node in ids]
    return np.argsort(np.array(hashes, np.uint64), kind="stable")


def reach(in_table: np.ndarray) -> int:
    """Return how far down the audit's list a table goes, or 0 if it was not made from that list.

    `in_table` marks the table's nodes in the list. This is a likelihood-ratio test for a point at which they thin out.

    >>> reach(np.arange(500) < 40), reach(np.arange(500) % 3 == 0)
    (40, 0)
    """

    def log_likelihood(hits: np.ndarray, size: np.ndarray) -> np.ndarray:
        return xlogy(hits, hits) + xlogy(size - hits, size - hits) - xlogy(size, size)

    ends = np.flatnonzero(in_table) + 1
    hits = np.arange(1, len(ends) + 1)
    total = np.array(len(ends))
    size = np.array(len(in_table))
    ratios = log_likelihood(hits, ends) + log_likelihood(total - hits, size - ends) - log_likelihood(total, size)
    ratios[hits * size <= total * ends] = 0
    return int(ends[ratios.argmax()]) if ratios.max(initial=0) > MIN_LOG_RATIO else 0


@dataclass(frozen=True, eq=False)
class Audit:
    """Each array holds nodes."""

    sample: np.ndarray  # the top of the list, as far as the user went; those without a label are its gaps
    others: np.ndarray  # labelled in other ways since the audit began, so that the sample stands for them too
    open: np.ndarray  # still to be answered, in order

    @classmethod
    def of(
        cls, answers: Answers, positions: Mapping[str, int], order: np.ndarray, size: int, labels_are_random: bool
    ) -> Self:
        never = np.iinfo(np.int64).max
        labelled_at, audited_at = np.full((2, len(order)), never)
        answered, labelled, brought = np.zeros((3, len(order)), bool)
        for name, own in answers.standing.items():
            if (node := positions.get(name)) is not None:
                answered[node], labelled[node] = True, bool(own[-1].labels)
                brought[node] = own[0].source in ("data", "table")
                labelled_at[node] = min((each.entry for each in own if each.labels), default=never)
                audited_at[node] = min((each.entry for each in own if each.source == "audit"), default=never)
        start = audited_at.min()
        listed = order[((labelled_at >= start) | ~labelled)[order]]
        end = int(np.flatnonzero((audited_at < never)[listed]).max(initial=-1)) + 1
        while 0 < end < len(listed) and answered[listed[end]]:
            end += 1
        sample, beyond = listed[:end], listed[end:]
        if labels_are_random:
            sample, beyond = np.union1d(sample, np.flatnonzero(brought)), order
            size -= len(sample) - end
        asked = listed[: max(size, end)]
        return cls(sample, np.setdiff1d(beyond[labelled[beyond]], sample), asked[~answered[asked]])
