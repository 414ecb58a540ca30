"""Tables whose first two columns would pass for edges, but which are not lists of edges."""

import operator
from collections.abc import Mapping, Sequence

from tagpipe.data.build import find_node
from tagpipe.data.cells import as_number
from tagpipe.data.readers.headers import filled
from tagpipe.runtime.errors import TagpipeError

SAMPLE_ROWS = 1000
REMEDY = "Save one edge on each row, below the header source,target."

Sample = list[list[str]]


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
