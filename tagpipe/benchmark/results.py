"""What an experiment found. `result.json` is a `Result`, and reports are made from that alone."""

import base64
import statistics
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from tagpipe.config.plan import Roles
from tagpipe.config.records import Record
from tagpipe.runtime.files import check_format, read_document, write_atomically

FORMAT = 1
RESULT_FILE = "result.json"


class Outcomes(Record):
    """Which nodes were tested and which were right, as base64 of one bit a node."""

    tested: str
    correct: str

    @classmethod
    def pack(cls, size: int, test: np.ndarray, correct: np.ndarray) -> Self:
        def bits(nodes: np.ndarray) -> str:
            return base64.b64encode(np.packbits(np.bincount(nodes, minlength=size) > 0).tobytes()).decode()

        return cls(tested=bits(test), correct=bits(test[correct]))

    def unpack(self) -> np.ndarray:
        """For each node 1 if it was right, 0 if wrong, and NaN if it was not tested."""
        tested, correct = (np.unpackbits(np.frombuffer(base64.b64decode(bits), np.uint8)) for _, bits in self)
        return np.where(tested, correct.astype(np.float32), np.nan)


class Checkpoint(Record):
    epoch: int
    val_accuracy: float | None = None
    in_domain_val_accuracy: float | None = None
    discrepancy: float | None = None
    pairs: dict[str, int] = {}


class DomainScore(Record):
    nodes: int
    accuracy: float
    roc_auc: float | None
    majority_accuracy: float


class MinedExample(Record):
    ids: tuple[str, str]
    texts: tuple[str, str]
    labels: tuple[str, str]


class Samples(Record):
    """Material for the report, from a cell's first seed. Nothing is chosen on it."""

    mined: list[MinedExample] = []
    points: list[list[float]] = []  # some nodes' embeddings, in their leading principal components
    point_labels: list[str] = []


class Run(Record):
    """One seed. Scores are fractions, and None where there were no labels to score on."""

    seed: int
    val_accuracy: float | None = None
    test_accuracy: float | None = None
    test_macro_f1: float | None = None
    test_roc_auc: float | None = None
    test_calibration_error: float | None = None
    majority_accuracy: float | None = None
    in_domain_accuracy: float | None = None
    test_domains: dict[str, DomainScore] = {}
    discrepancy: float | None = None
    train_seconds: float  # pre-training and embedding
    epoch_seconds: float | None = None  # the mean, with mining
    probe_seconds: float = 0.0
    epoch: int  # the checkpoint that was kept
    readout: str
    probe_c: float | None = None
    pairs: dict[str, int] = {}  # what each correction used in the last epoch
    mining_recall: float | None = None  # of the approximate index, in IFL's last round
    split_sizes: dict[str, int] = {}
    split_fingerprint: str | None = None
    features: list[dict[str, Any]] = []  # each part's recipe; under `--layer auto` they differ by seed
    device: str = "cpu"
    versions: dict[str, str] = {}
    warnings: list[str] = []
    losses: list[float] = []  # one an epoch
    checkpoints: list[Checkpoint] = []
    outcomes: Outcomes | None = None
    samples: Samples | None = None


class Summary(Record):
    mean: float
    std: float | None  # between seeds; None for one seed

    @classmethod
    def of(cls, values: list[float]) -> Self:
        return cls(mean=statistics.fmean(values), std=statistics.stdev(values) if len(values) > 1 else None)


class Cell(Record):
    """One method on one model's features of one graph."""

    data: str
    model: str
    method: str
    split: str
    data_fingerprint: str
    settings: dict[str, Any] = {}
    domains: str | None = None
    roles: Roles | None = None
    encoding_seconds: float = 0.0  # what the features cost, whenever they were made
    warnings: list[str] = []
    error: str | None = None
    runs: list[Run] = []

    def summary(self, score: str = "test_accuracy") -> Summary | None:
        """The mean and spread of one of the runs' fields."""
        values = [getattr(run, score) for run in self.runs]
        return None if not values or None in values else Summary.of(values)


class Difference(Record):
    """`first` minus `second` in test accuracy. Each is a cell's (model, method)."""

    data: str
    kind: Literal["correction", "control", "choice"]
    first: tuple[str, str]
    second: tuple[str, str]
    mean: float
    low: float | None
    high: float | None
    verdict: Literal["better", "worse", "no detectable difference", "too few seeds to tell"]


class Choice(Record):
    """The cell with the best validation score on a graph."""

    data: str
    model: str
    method: str


class Diagnostic(Record):
    """The numbers behind one figure. docs/diagnostics.md has the columns of each."""

    name: str
    columns: list[str]
    rows: list[list[int | float | str | None]]


class Result(Record):
    format: int = FORMAT
    plan: dict[str, Any] = {}  # what was asked for
    cells: list[Cell]
    recommended: list[Choice] = []
    differences: list[Difference] = []
    level: float = 0.95  # at which all the intervals hold together
    diagnostics: list[Diagnostic] = []

    def save(self, path: Path | str) -> None:
        write_atomically(Path(path), self.model_dump_json())

    @classmethod
    def load(cls, path: Path | str) -> Self:
        """From a result file, or from the folder that holds one."""
        path = Path(path, RESULT_FILE) if Path(path).is_dir() else Path(path)
        document = read_document(path)
        check_format(document, FORMAT, path)
        return cls.parse(document, f"key in {path}:")

    def brief(self) -> dict[str, Any]:
        """As JSON, without the bulky material that only statistics and reports need."""
        bulky = {"losses", "outcomes", "samples"}
        return self.model_dump(mode="json", exclude={"cells": {"__all__": {"runs": {"__all__": bulky}}}})

    def __repr__(self) -> str:
        scores = [(cell, cell.summary()) for cell in self.cells]
        rows = [
            f"{c.data} {c.model} {c.method} {c.split}: {f'{s.mean:.1%}' if s else c.error or 'no score'}"
            for c, s in scores
        ]
        return f"Result({'; '.join(rows)})"

    __str__ = __repr__
