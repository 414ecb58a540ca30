"""Results as the repository keeps them: compressed, with each node's outcome so that pages can be drawn again."""

import lzma
from collections.abc import Sequence
from pathlib import Path

from tagpipe.benchmark.results import Cell, Result
from tagpipe.benchmark.verdicts import conclude
from tagpipe.config.plan import Plan

FOLDER = Path(__file__).parents[1] / "docs" / "results"
SUFFIX = ".json.xz"


def store(result: Result, path: Path) -> None:
    """Keep no text of the data, no path, and nothing that `concluded` computes."""
    bulky = {"samples": True, "losses": True, "checkpoints": True, "outcomes": {"classes"}}
    plan = result.plan | {"data": list(dict.fromkeys(cell.data for cell in result.cells))}
    kept = Result(plan=plan, cells=result.cells, communities=result.communities)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(
        lzma.compress(kept.model_dump_json(exclude={"cells": {"__all__": {"runs": {"__all__": bulky}}}}).encode())
    )


def read(path: Path) -> Result:
    return Result.model_validate_json(lzma.decompress(path.read_bytes()))


def concluded(stored: Result, cells: Sequence[Cell] = ()) -> Result:
    """Judge the stored cells, or others on the same graphs, with today's statistics."""
    communities = {data: stored.communities_of(data) for data in stored.communities}
    return conclude(Plan.layered(stored.plan), cells or stored.cells, communities)
