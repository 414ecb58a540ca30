"""A result's numbers and verdicts in plain words, the same in every format."""

from collections import Counter
from statistics import fmean
from typing import NamedTuple

from tagpipe.benchmark.results import Cell, Difference, Result, Summary

ENOUGH_SEEDS = 5


def percent(summary: Summary | None) -> str:
    return summary.percent() if summary else "–"


def score(cell: Cell) -> str:
    return "failed" if cell.error else percent(cell.summary())


def points(difference: Difference) -> str:
    bounds = (
        ""
        if difference.low is None or difference.high is None
        else f" [{100 * difference.low:+z.1f}, {100 * difference.high:+z.1f}]"
    )
    return f"{100 * difference.mean:+z.1f}{bounds}"


def contrast(difference: Difference) -> str:
    (model, method), (other_model, other_method) = difference.first, difference.second
    if model == other_model:
        return f"{method} − {other_method}, on {model}"
    return f"{method} on {model} − {other_method} on {other_model}"


def pairs_used(cell: Cell) -> str:
    names = cell.runs[0].pairs if cell.runs else {}
    return ", ".join(f"{name} {round(sum(run.pairs[name] for run in cell.runs) / len(cell.runs)):,}" for name in names)


def loss_kind(cell: Cell) -> str:
    settings = cell.settings
    if "negatives" not in settings:
        return "its own" if cell.kind == "self-supervised" else cell.kind
    kind = f"{settings['negatives']} sampled" if settings.get("negatives") else "exact"
    return f"{kind}, batches of {settings['batch_size']}" if settings.get("batch_size") else kind


def discrepancy(cell: Cell) -> str:
    return f"{summary.mean:.3f}" if (summary := cell.summary("discrepancy")) else "–"


class ShiftTable(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    note: str


def shift_table(cells: list[Cell]) -> ShiftTable | None:
    """Of one graph's cells, if it was split by domain."""
    cells = [cell for cell in cells if cell.runs and cell.runs[0].test_domains]
    if not cells or (roles := cells[0].roles) is None:
        return None
    domains = cells[0].runs[0].test_domains

    def score(cell: Cell, domain: str) -> str:
        scores = [run.test_domains[domain] for run in cell.runs]
        areas = [each.roc_auc for each in scores if each.roc_auc is not None]
        return percent(Summary.of([each.accuracy for each in scores])) + (
            f" ({100 * fmean(areas):.1f})" if areas else ""
        )

    rows = [
        [cell.model, cell.method, percent(cell.summary("in_domain_accuracy"))]
        + [score(cell, domain) for domain in domains]
        + [discrepancy(cell)]
        for cell in cells
    ]
    rows.append(["", "majority class", "", *(f"{100 * each.majority_accuracy:.1f}" for each in domains.values()), ""])
    note = f"Trained on {', '.join(roles.source)}{', with the other nodes hidden' * roles.hidden}; chosen on "
    note += f"{', '.join(roles.val)}. Test accuracy in percent"
    note += ", with ROC-AUC in brackets." if any(each.roc_auc is not None for each in domains.values()) else "."
    counts = ", ".join(f"{name} {each.nodes:,}" for name, each in domains.items())
    note += f" Every seed tests the same nodes ({counts}). Discrepancy is the mean distance between source domains."
    return ShiftTable(["model", "method", "in domain", *domains, "discrepancy"], rows, note)


def conditions(cells: list[Cell]) -> str:
    """What stands beside every score: the split and the number of seeds."""
    seeds = max(len(cell.runs) for cell in cells)
    return f"split {cells[0].split}, {seeds} seed{'s' * (seeds != 1)}"


def by_data(result: Result) -> dict[str, list[Cell]]:
    groups: dict[str, list[Cell]] = {}
    for cell in result.cells:
        groups.setdefault(cell.data, []).append(cell)
    return groups


def verdicts(result: Result, data: str) -> list[str]:
    cells = {(cell.model, cell.method): cell for cell in result.cells if cell.data == data}
    differences = [each for each in result.differences if each.data == data]
    sentences, models = [], {cell.model: cell.encoding_seconds for cell in cells.values() if cell.runs}
    for choice in (each for each in result.recommended if each.data == data):
        name = (choice.model, choice.method)
        validation = percent(cells[name].summary("val_accuracy"))
        sentences.append(
            f"Best on validation: {choice.method} on {choice.model}, with {validation}%. "
            f"Its test accuracy is {score(cells[name])}%."
        )
        ties = [
            other
            for each in differences
            if each.verdict == "no detectable difference" and name in (each.first, each.second)
            for other in {each.first, each.second} - {name}
        ]
        if ties:
            named = ", ".join(method if len(models) == 1 else f"{method} on {model}" for model, method in ties)
            sentences.append(f"There is no detectable difference between it and: {named}.")
    if len(models) > 1:
        sentences.append(f"Encoding took {', '.join(f'{took:,.0f} s with {model}' for model, took in models.items())}.")
    for kind, subject in (
        ("correction", "A correction against its base method"),
        ("control", "Training against plain smoothing (ppr)"),
    ):
        counts = Counter(each.verdict for each in differences if each.kind == kind)
        if counts:
            tally = ", ".join(f"{verdict} in {count} of {counts.total()}" for verdict, count in counts.most_common())
            sentences.append(f"{subject}: {tally}.")
    seeds = max(len(cell.runs) for cell in cells.values())
    if differences and seeds < ENOUGH_SEEDS:
        sentences.append(
            f"With under {ENOUGH_SEEDS} seeds even a large gap can go undetected. Add some with --seeds 10."
        )
    sentences += [f"{cell.method} on {cell.model} failed: {cell.error}" for cell in cells.values() if cell.error]
    return sentences


def interval_note(result: Result) -> str:
    return (
        f"Differences are paired, in points of test accuracy. All intervals hold together at {result.level:.0%}, and "
        "allow for seeds that share their nodes."
    )
