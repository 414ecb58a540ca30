"""What an experiment found. `result.json` is a `Result`, and reports are made from that alone."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from tagpipe.benchmark.conclusions import Choice, Difference, Rank
from tagpipe.benchmark.outcomes import Outcomes
from tagpipe.config.migrations import migrate_result
from tagpipe.config.plan import DEFAULT_MARGIN, Roles, Score, TaskName
from tagpipe.config.records import Record
from tagpipe.runtime.arguments import as_path
from tagpipe.runtime.errors import TagpipeError, cause_of
from tagpipe.runtime.files import check_format, read_document, write_atomically
from tagpipe.runtime.text import printable

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 3
RESULT_FILE = "result.json"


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
    val_macro_f1: float | None = None
    val_roc_auc: float | None = None
    val_mrr: float | None = None
    test_accuracy: float | None = None
    test_macro_f1: float | None = None
    test_roc_auc: float | None = None
    test_mrr: float | None = None
    test_nmi: float | None = None
    test_ari: float | None = None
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
    probe_weights: str | None = None  # of the classes, as validation chose them
    class_names: bool = False  # whether the head used the class names as evidence
    pairs: dict[str, int] = {}  # what each correction used in the last epoch
    mining_recall: float | None = None  # of the approximate index, in IFL's last round
    split_sizes: dict[str, int] = {}
    split_fingerprint: str | None = None
    features: list[dict[str, Any]] = []  # each part's recipe; under `--layer auto` they differ by seed
    truncated_share: float = 0.0  # of the texts, in the part of the model that cut the most
    device: str = "cpu"
    versions: dict[str, str] = {}
    warnings: list[str] = []
    losses: list[float] = []  # one an epoch
    checkpoints: list[Checkpoint] = []
    outcomes: Outcomes | None = None
    samples: Samples | None = None

    def scored(self, score: Score, part: str = "test") -> float | None:
        """Return the deciding score, on `test` or on `val`."""
        return getattr(self, _field(score, part), None)


def _field(score: Score, part: str) -> str:
    return f"{part}_{score.replace('-', '_')}"


class Summary(Record):
    mean: float
    std: float | None  # between seeds; None for one seed

    @classmethod
    def of(cls, values: list[float]) -> Self:
        return cls(mean=statistics.fmean(values), std=statistics.stdev(values) if len(values) > 1 else None)

    def percent(self) -> str:
        return f"{100 * self.mean:.1f}" + ("" if self.std is None else f" ± {100 * self.std:.1f}")


class Cost(Record):
    """What one model's features of one graph cost. A figure that is not known, or does not apply, is None."""

    parameters: int | None = None
    width: int
    tokens: int | None = None  # that the language model read
    truncated_share: float = 0.0  # of the texts
    seconds: float
    clock: Literal["cpu", "device", "wall"]  # the last for a server, and for vectors that 0.1.0 cached
    earlier_share: float = 0.0  # of the seconds, that an earlier run spent and the cache recorded
    peak_bytes: int | None = None


class Cell(Record):
    """One method on one model's features of one graph."""

    data: str
    model: str
    method: str
    kind: Literal["control", "self-supervised", "supervised"] = "self-supervised"
    uses_edges: bool = True
    uses_features: bool = True
    reads_like: str | None = None  # for a TF-IDF control, the model whose cut texts it read
    also_reads_like: list[str] = []  # and any further models that cut them alike
    model_name: str | None = None  # for reports, if the user gave one
    method_name: str | None = None
    split: str
    data_fingerprint: str
    settings: dict[str, Any] = {}
    domains: str | None = None
    roles: Roles | None = None
    encoding_seconds: float = 0.0  # what the features cost, whenever they were made
    cost: Cost | None = None
    warnings: list[str] = []
    error: str | None = None
    traceback: str | None = None  # if the error was one of programming
    runs: list[Run] = []

    def summary(self, score: str = "test_accuracy") -> Summary | None:
        """The mean and spread of one of the runs' fields."""
        values: list[Any] = [getattr(run, score, None) for run in self.runs]
        return None if not values or None in values else Summary.of(values)

    def scored(self, score: Score, part: str = "test") -> Summary | None:
        """Return the summary of the deciding score, on `test` or on `val`."""
        return self.summary(_field(score, part))

    @property
    def is_trained(self) -> bool:
        return self.kind != "control" and self.settings.get("epochs") != 0

    @property
    def is_candidate(self) -> bool:
        """Whether it can be recommended. A network with no epochs, or TF-IDF on cut texts, only answers a question."""
        is_untrained_network = not self.is_trained and ("hidden" in self.settings or "epochs" in self.settings)
        return not is_untrained_network and self.reads_like is None

    @property
    def has_fixed_test(self) -> bool:
        """Whether every seed tests the same nodes."""
        return self.split.partition(":")[0] in ("given", "domains", "clusters")


class CellGroup(NamedTuple):
    """One graph under one split, with its cells."""

    data: str
    split: str
    cells: list[Cell]

    @property
    def seeds(self) -> int:
        return max(len(cell.runs) for cell in self.cells)

    @property
    def labels(self) -> int:
        """The number of training labels."""
        return next((run.split_sizes.get("train", 0) for cell in self.cells for run in cell.runs), 0)

    @property
    def warnings(self) -> tuple[str, ...]:
        """Those that all its cells share."""
        return tuple(text for text in self.cells[0].warnings if all(text in cell.warnings for cell in self.cells))


def cell_groups(cells: Sequence[Cell]) -> list[CellGroup]:
    keys = dict.fromkeys((cell.data, cell.split) for cell in cells)
    return [CellGroup(*key, [cell for cell in cells if (cell.data, cell.split) == key]) for key in keys]


class Diagnostic(Record):
    """The numbers behind one figure. docs/comparing.md has the columns of each."""

    name: str
    columns: list[str]
    rows: list[list[int | float | str | None]]


class Result(Record):
    format: int = FORMAT
    plan: dict[str, Any] = {}  # what was asked for
    cells: list[Cell]
    recommended: list[Choice] = []
    differences: list[Difference] = []
    ranking: list[Rank] = []
    level: float = 0.95  # of the intervals, within each family of questions
    diagnostics: list[Diagnostic] = []
    # Up to format 2 the intervals were wider: they added the luck of the graph, from each node's community.
    paired_t: bool = True
    communities: dict[str, str] = {}

    @property
    def task(self) -> TaskName:
        return self.plan.get("task", "nodes")

    @property
    def score(self) -> Score:
        """The score that decides."""
        return self.plan.get("score", "accuracy")

    @property
    def margin(self) -> float:
        """The points within which two scores count as equally good."""
        return self.plan.get("margin", DEFAULT_MARGIN)

    def choice_of(self, task: CellGroup) -> Choice | None:
        return next((each for each in self.recommended if each.data == task.data and each.split == task.split), None)

    def differences_of(self, task: CellGroup) -> list[Difference]:
        return [each for each in self.differences if each.data == task.data and each.split == task.split]

    def rankings(self) -> dict[str, list[Rank]]:
        """Return the ranking under each split."""
        return {rank.split: [each for each in self.ranking if each.split == rank.split] for rank in self.ranking}

    def save(self, path: Path | str) -> None:
        write_atomically(Path(path), self.model_dump_json())

    @classmethod
    def load(cls, path: Path | str) -> Self:
        """From a result file, or from the folder that holds one."""
        path = as_path(path, "path")
        path = path / RESULT_FILE if path.is_dir() else path
        document = read_document(path)
        check_format(document, FORMAT, path)
        try:
            document = migrate_result(document)
        except (LookupError, TypeError, AttributeError) as error:
            raise TagpipeError(f"{path} is damaged ({cause_of(error)}). Copy it again, or run again.") from error
        return cls.parse(document, f"key in {path}:")

    def brief(self) -> dict[str, Any]:
        """As JSON, without the bulky material that only statistics and reports need."""
        bulky = {"losses", "outcomes", "samples"}
        return self.model_dump(
            mode="json", exclude={"communities": True, "cells": {"__all__": {"runs": {"__all__": bulky}}}}
        )

    def printable(self) -> Self:
        """Return a copy for reports, in whose names and texts every control character is spelled out."""
        return self.model_validate(printable(self.model_dump()))

    def to_frame(self) -> "pd.DataFrame":
        """Return a table with one row for each run, or for each failed cell. It has the columns of `report.csv`.

        Example:
            >>> run = Run(seed=0, test_accuracy=0.75, train_seconds=0, epoch=0, readout="learned")
            >>> cell = Cell(data="g", model="tfidf", method="ppr", split="given", data_fingerprint="", runs=[run])
            >>> Result(cells=[cell]).to_frame().groupby("method").test_accuracy.mean().to_dict()
            {'ppr': 0.75}
        """
        from tagpipe.benchmark.frames import runs_frame

        return runs_frame(self)

    def _repr_html_(self) -> str:
        from tagpipe.benchmark.frames import cells_html

        return cells_html(self)

    def __repr__(self) -> str:
        scores = [(cell, cell.scored(self.score)) for cell in self.cells]
        rows = [
            f"{c.data} {c.model} {c.method} {c.split}: {f'{s.mean:.1%}' if s else c.error or 'no score'}"
            for c, s in scores
        ]
        return f"Result({'; '.join(rows)})"

    __str__ = __repr__
