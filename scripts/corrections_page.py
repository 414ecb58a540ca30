"""docs/corrections.md, from the stored outcomes. corrections_page.py FOLDER first keeps the runs in that folder."""

import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from reproduction_page import table
from stored_results import FOLDER, SUFFIX, read, store

from tagpipe.benchmark.results import Result, Run
from tagpipe.benchmark.statistics import Estimate, paired_difference, pooled
from tagpipe.config.settings import WITHOUT_TRAINING

PAGE, STORED = FOLDER.parent / "corrections.md", FOLDER / "corrections"
GRAPHS = ("cora", "citeseer", "debian", "buildroot", "wikispeedia", "vispub")
SHIFTS = {"nap-vispub": "VIS papers by year, on MiniLM", "nap-twitch": "GOOD-Twitch", "nap-cbas": "GOOD-CBAS"}
SPLITS = {"shots:1": "1 a class", "shots:5": "5 a class", "shots:20": "20 a class", "10/10/80": "10%"}
DEFAULT_TEMPERATURES = {"gca": 2, "neighbour": 0.3}
TEXT = (Path(__file__).parent / "corrections_page.md").read_text(encoding="utf-8")


def shown(estimate: Estimate) -> str:
    interval = estimate.interval()
    mean, low, high = (f"{100 * each:+z.1f}".replace("-", "−") for each in interval)
    return f"{f'**{mean}**' if interval.excludes_zero else mean} [{low}, {high}]"


def accuracy(runs: list[Run]) -> str:
    return f"{100 * fmean(run.test_accuracy for run in runs):.1f}"


def fell_back(runs: list[Run]) -> str:
    return f"{fmean(run.readout in WITHOUT_TRAINING for run in runs):.0%}"


def communities(result: Result):
    return result.communities_of(result.cells[0].data)


def tuned(result: Result, split: str, method: str, temperature: float | None = None) -> list[Run]:
    """For each seed, the run whose τ is best on that seed's validation nodes, or else the run at the given τ."""
    by_temperature = [
        sorted(cell.runs, key=lambda run: run.seed)
        for cell in result.cells
        if (cell.split, cell.method.split(":")[0]) == (split, method)
        if temperature in (None, cell.settings["temperature"])
    ]
    return [max(runs, key=lambda run: run.val_accuracy) for runs in zip(*by_temperature, strict=True)]


def ifl_table(graphs: dict[str, Result], base: str) -> str:
    def gain(data: str, split: str, temperature: float | None = None) -> Estimate:
        sides = (tuned(graphs[data], split, method, temperature) for method in (f"{base}+ifl", base))
        return paired_difference(*sides, communities=communities(graphs[data]))

    def row(name: str, entry) -> list[str]:
        return [name, *map(entry, SPLITS)]

    def mean_gain(split: str, temperature: float | None = None) -> str:
        return shown(pooled([gain(data, split, temperature) for data in graphs]))

    def all_runs(split: str, method: str) -> list[Run]:
        return [run for result in graphs.values() for run in tuned(result, split, method)]

    default = DEFAULT_TEMPERATURES[base]
    rows = [row(data, lambda split, data=data: shown(gain(data, split))) for data in graphs] + [
        row("**All six**", mean_gain),
        row(f"All six, both at the default τ = {default}", lambda split: mean_gain(split, default)),
        row(f"Mean accuracy of tuned `{base}`", lambda split: accuracy(all_runs(split, base))),
        row(f"Runs of tuned `{base}+ifl` that fell back", lambda split: fell_back(all_runs(split, f"{base}+ifl"))),
    ]
    return table([f"`{base}+ifl` − `{base}`", *SPLITS.values()], rows)


def nap_rows(name: str) -> Iterator[list[str]]:
    result = read(STORED / f"{name}{SUFFIX}")
    runs = {cell.method: cell.runs for cell in result.cells}
    for base in DEFAULT_TEMPERATURES:
        plain, corrected = runs[base], runs[f"{base}+nap"]
        gain = shown(paired_difference(corrected, plain, communities=communities(result)))
        scores = f"{100 * plain[0].majority_accuracy:.1f}", *map(accuracy, (runs["ppr"], plain, corrected))
        yield [SHIFTS[name], f"`{base}`", str(len(plain)), *scores, gain, fell_back(corrected)]


def page() -> str:
    graphs = {name: read(STORED / f"ifl-{name}{SUFFIX}") for name in GRAPHS}
    header = ["shift", "method", "seeds", "majority class", "`ppr`", "without NaP", "with NaP", "gain", "fell back"]
    return TEXT.format(
        seeds=len(graphs["cora"].cells[0].runs),
        nap=table(header, [row for name in SHIFTS for row in nap_rows(name)], 2),
        **{base: ifl_table(graphs, base) for base in DEFAULT_TEMPERATURES},
    )


if __name__ == "__main__":
    for finished in (path for folder in sys.argv[1:] for path in Path(folder).glob("*/result.json")):
        store(Result.load(finished), STORED / f"{finished.parent.name}{SUFFIX}")
    PAGE.write_text(page(), encoding="utf-8")
