"""The questions that a comparison asks of one graph and split, in families. None depends on a test score."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

from tagpipe.benchmark.conclusions import Family
from tagpipe.benchmark.results import Cell
from tagpipe.config.method_name import MethodName
from tagpipe.config.plan import Score
from tagpipe.config.settings import merged

Pair = tuple[Cell, Cell]
# These act only through the updates, so they do not change a pipeline that is not trained.
TRAINING_SETTINGS = (
    *("epochs", "learning_rate", "weight_decay", "checkpoints", "temperature", "negatives"),
    *("edge_drop", "column_drop", "centrality", "removed_share", "batch_size", "fanouts"),
)


class Questions(NamedTuple):
    """The pairs of one family. Validation chose which are `asked`, so the correction is for all that are `possible`."""

    family: Family
    asked: list[Pair]
    possible: list[Pair]


def best_on_validation(cells: Sequence[Cell], score: Score) -> Cell | None:
    """Of cells that tie, as a fallback does with the features themselves, prefer one with no training."""
    scored = [(summary.mean, not cell.is_trained, cell) for cell in cells if (summary := cell.scored(score, "val"))]
    return max(scored, key=lambda each: (round(each[0], 9), each[1]))[2] if scored else None


def families(cells: Sequence[Cell], score: Score) -> Iterator[Questions]:
    """Yield the families for the scored cells of one graph and split. Without validation, the first cell leads."""

    def best(among: Sequence[Cell]) -> Cell:
        return best_on_validation(among, score) or among[0]

    def against_the_best(family: Family, among: Sequence[Cell]) -> Questions:
        leader = best(among)
        return Questions(family, [(leader, c) for c in among if c is not leader], list(combinations(among, 2)))

    for method in dict.fromkeys(cell.method for cell in cells):
        yield against_the_best("models", [cell for cell in cells if cell.method == method])

    rivals = [cell for cell in cells if cell.model == best(cells).model]
    linked = [cell for cell in rivals if cell.uses_edges]
    if linked and (unlinked := [cell for cell in rivals if not cell.uses_edges]):
        yield Questions("edges", [(best(linked), best(unlinked))], [(a, b) for a in linked for b in unlinked])

    trained = [(cell, control) for cell in cells if cell.is_trained and (control := _untrained(cell, cells))]
    yield Questions("training", trained, trained)
    corrected = [(cell, base) for cell in cells if (base := _uncorrected(cell, cells))]
    yield Questions("corrections", corrected, corrected)
    yield against_the_best("methods", rivals)


def _uncorrected(cell: Cell, cells: Sequence[Cell]) -> Cell | None:
    method = MethodName.parse(cell.method)
    wanted = (cell.model, str(method.uncorrected))
    return next((other for other in cells if method.corrections and (other.model, other.method) == wanted), None)


def untrained_control(method: MethodName, own: Mapping[str, Any], shared: Mapping[str, Any]) -> MethodName:
    """Name the same pipeline with no epochs. `own` are its settings from a file, and `shared` win over them."""
    filed = {key: value for key, value in merged(own).items() if key not in merged(shared)}
    spelled = {
        key: ",".join(map(str, value)) if isinstance(value, list) else str(value) for key, value in filed.items()
    }
    changes = method._replace(changes=tuple((spelled | dict(method.changes)).items())).uncorrected.changes
    return MethodName(
        method.base, (), (*(pair for pair in changes if pair[0] not in TRAINING_SETTINGS), ("epochs", "0"))
    )


def _untrained(cell: Cell, cells: Sequence[Cell]) -> Cell | None:
    """Find the cell with the same model, method, backbone, readout and head, and no epochs."""

    def shape(each: Cell) -> dict[str, Any]:
        skipped = (*TRAINING_SETTINGS, *(f"{name}_" for name in MethodName.parse(each.method).corrections))
        kept = {key: value for key, value in each.settings.items() if not key.startswith(skipped)}
        return {"model": each.model, "method": MethodName.parse(each.method).base, "settings": kept}

    return next((other for other in cells if other.settings.get("epochs") == 0 and shape(other) == shape(cell)), None)
