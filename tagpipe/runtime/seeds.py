"""One seed feeds several independent random streams, so that changing one part of a run leaves the others alone."""

import re
from collections.abc import Sequence
from typing import Literal

import numpy as np

from tagpipe.runtime.errors import TagpipeError

Stream = Literal["split", "weights", "views", "negatives", "batches", "columns", "dropout", "clusters"]
MAX_SEEDS = 100_000


def stream_seed(seed: int, stream: Stream, epoch: int = 0) -> int:
    return int(np.random.SeedSequence([seed, epoch, *stream.encode()]).generate_state(1)[0])


def parse_seeds(seeds: int | str | Sequence[int]) -> list[int]:
    """`5` is seeds 0 to 4, `10-19` is a range with both ends, and a list is itself."""
    chosen: Sequence[int] = []
    if not isinstance(seeds, int | str):
        chosen = seeds if all(isinstance(seed, int | np.integer) for seed in seeds) else []
    elif match := re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", str(seeds).strip()):
        chosen = range(int(match[1]), int(match[2]) + 1) if match[2] else range(int(match[1]))
    if not 0 < len(chosen) <= MAX_SEEDS or min(chosen) < 0 or len(set(chosen)) < len(chosen):
        raise TagpipeError(f"Bad seeds {seeds!r}. Give a count (5 is seeds 0 to 4) or a range (10-19; 3-3 is seed 3).")
    return list(chosen)
