"""Tables that would pass for the edges of these nodes, and are not."""

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tagpipe.data.build import find_node
from tagpipe.data.cells import as_number
from tagpipe.data.readers.headers import filled
from tagpipe.runtime.errors import TagpipeError

SAMPLE_ROWS = 1000
REMEDY = "Save one edge on each row, below the header source,target."

Sample = list[list[str]]
Pair = tuple[int, str, str]  # a row's number, and the two ends of its edge


def count_ids(cells: Sequence[str], position: Mapping[str, int]) -> int:
    return sum(find_node(cell, position) is not None for cell in cells)


def refuse_other_shapes(name: str, rows: Sample, position: Mapping[str, int]) -> None:
    """Refuse a matrix and a transposed list. The first row and column may hold names, so only the rest counts."""
    width = max(map(filled, rows))
    if width > 2 and min(width, SAMPLE_ROWS - 2) <= len(rows) <= width + 1:
        values = {as_number(cell or "0") for row in rows[1:20] for cell in row[1:]}
        tiny = values <= {0, 1} and len(rows) == width and len(position) in (width, width - 1)
        if None not in values and (width > 4 or tiny):
            raise TagpipeError(f"{name} is an adjacency matrix, not a list of edges. {REMEDY}")
    if len(rows) < min(width - 1, 5):
        of_ids = [row[1:] for row in rows if count_ids(row[1:], position) >= width - 1]
        if (len(of_ids) > 1 and 2 * sum(map(operator.ne, *of_ids[:2])) >= width) or len(of_ids) > 2:
            raise TagpipeError(f"{name} is on its side, with an edge in each column, as in an edge_index. {REMEDY}")


def refuse_further_ids(name: str, columns: Sample, position: Mapping[str, int]) -> None:
    """Whole numbers after an edge are its weight, unless they vary as ids do and no node begins two rows."""
    first, further = columns[0], [cells for cells in columns[2:] if count_ids(cells, position) == len(cells)]
    varied = [cells for cells in further if 2 * len(set(cells)) > min(len(cells), len(position))]
    if all(len(cells) == len(first) < (20 if len(varied) == 1 else 5) for cells in varied):
        varied = []  # so few rows may be a path with weights
    if (varied and len(set(first)) == len(first)) or any(as_number(cells[0]) is None for cells in further):
        raise TagpipeError(
            f"{name} has {2 + len(further)} columns of node ids, and no header. If each row lists a node and its "
            "neighbours, separate them with spaces and end the file's name with .adjlist. Otherwise add a header that "
            "calls two columns source and target."
        )


def counted_alike(
    name: str, pairs: Iterable[Pair], position: Mapping[str, int], has_ids: bool, has_sources: bool = True
) -> Iterator[Pair]:
    """Pass the pairs on, and refuse them at the end if they count the nodes from 1 and the ids from 0, or the reverse.

    Leaving out the one unknown number would join the wrong nodes with every other edge.

    Args:
        has_ids: If not, the ids are only our numbers for the rows, and edges must show that they count from 0 too.
        has_sources: Whether the user wrote both ends. A list of neighbours has only the targets.
    """
    first = int("0" not in position)
    last = first + len(position) - 1
    if not all(str(number) in position for number in range(first, last + 1)):
        yield from pairs
        return
    cells = set[str]()
    for pair in pairs:
        cells.update(pair[1:] if has_sources else pair[2:])
        yield pair
    used = set(map(as_number, cells))
    other_first = 1 - first
    other_last = other_first + len(position) - 1
    if len(used) < 2 or not used <= set(range(other_first, other_last + 1)):
        return
    if (other_first if first else other_last) in used:
        raise TagpipeError(
            f"{name}: the edges seem to count the nodes from {other_first} to {other_last}, and the nodes' ids run "
            f"from {first} to {last}. Give the nodes a column `id` that counts from {other_first}, or "
            f"{'add 1 to' if first else 'subtract 1 from'} the numbers in the edges."
        )
    if not has_ids:
        raise TagpipeError(
            f"{name}: the nodes have no ids, and no edge names 0 or {other_last}, so the edges may count the rows from "
            "0 or from 1. Give the nodes a column `id` that counts as the edges do."
        )
