"""docs/reproduction.md, made from the stored results and the published scores."""

from collections.abc import Iterator
from pathlib import Path

from reproduction_claims import PUBLISHED, UNTRAINED, claims, is_untrained
from scipy.stats import t

import tagpipe

ROOT = Path(__file__).resolve().parents[1]
PAGE, STORED = ROOT / "docs" / "reproduction.md", ROOT / "docs" / "results" / "reproduction"
EXPERIMENTS = {path.stem: path for path in sorted((ROOT / "scripts" / "experiments").glob("*/*.toml"))}
GAP = 1  # points below a published score, beyond which it is marked

OPENING = f"""# The two papers, reproduced

`scripts/reproduce NAME` runs an experiment, keeps its result in `docs/results/reproduction/` and writes this page. Each
is a plain [settings file](settings.md#in-a-file) in `scripts/experiments/`, so it also runs on your own graph:
`tagpipe compare my-graph --config scripts/experiments/compare/ifl-cora.toml --out runs/mine`. For the figures,
use `tagpipe report docs/results/reproduction/ifl-figures.json --out figures.html`.

Scores are test accuracy in percent, with a 95% t-interval over seeds, each pre-trained anew. Bold is more than {GAP}
point below the published score. Δ is paired by seed, and [its interval](comparing.md#is-the-difference-real) also
allows for the choice of nodes and for the experiment's other comparisons. The papers published no settings, so ours
are [the `paper` preset](settings.md#the-paper-preset)'s; [methods.md](methods.md#the-authors-protocol) says
where the authors' protocol flatters a score.
"""


def about(name: str) -> str:
    lines = EXPERIMENTS[name].read_text(encoding="utf-8").splitlines()
    return " ".join(line.removeprefix("# ") for line in lines if line.startswith("# "))


def table(header: list[str], rows: list[list[str]], left: int = 1) -> str:
    rule = ["---"] * left + ["---:"] * (len(header) - left)
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))


def published(name: str, data: str, model: str, method: str) -> float | None:
    """A tuned experiment has the IFL paper's split, so it stands beside that paper's scores."""
    return PUBLISHED.get(("NaP" if name.startswith("nap") else "IFL", data, model, method))


def score(cell, theirs: float | None, field: str = "test_accuracy") -> str:
    if not (summary := cell.summary(field)):
        return "failed" if cell.error else ""
    seeds, text = len(cell.runs), f"{100 * summary.mean:.1f}"
    text = f"**{text}**" if theirs and 100 * summary.mean < theirs - GAP else text
    return text if summary.std is None else f"{text} ± {100 * t.isf(0.025, seeds - 1) * summary.std / seeds**0.5:.1f}"


def mean_score(cell, field: str = "test_accuracy") -> str:
    return score(cell, None, field).split(" ")[0]


def delta(difference) -> str:
    bounds = "" if difference.low is None else f" [{100 * difference.low:+z.1f}, {100 * difference.high:+z.1f}]"
    return f"{100 * difference.mean:+z.1f}{bounds}"


def is_under_majority(cell) -> bool:
    return bool(cell.runs) and round(cell.summary().mean, 3) < round(cell.summary("majority_accuracy").mean, 3)


def scores(name: str, result: tagpipe.Result) -> Iterator[str]:
    graphs = list(dict.fromkeys(cell.data for cell in result.cells))
    cells = {(cell.data, cell.model, cell.method): cell for cell in result.cells}
    deltas = {(each.data, *each.first): each for each in result.differences if each.kind == "correction"}
    extra = {"in domain": "in_domain_accuracy", "ROC-AUC": "test_roc_auc"}
    extra = {title: field for title, field in extra.items() if len(graphs) == 1 and result.cells[0].summary(field)}
    names = list(dict.fromkeys((cell.model, cell.method) for cell in result.cells if not is_untrained(cell)))
    rows, changes = [], []
    for model, method in names:
        label = f"`{method}`" + ("" if model == "given" else f" on {model}")
        row, change = [label], [f"Δ {label}"]
        for data in graphs:
            theirs, base = (published(name, data, model, each) for each in (method, method.split("+")[0]))
            before = cells.get((data, model, method + UNTRAINED))
            row += [score(cells[data, model, method], theirs), f"{theirs:.1f}" if theirs else ""]
            row += [mean_score(before) if before else ""]
            ours = deltas.get((data, model, method))
            change += [delta(ours) if ours else "", f"{theirs - base:+.1f}" if theirs and base else "", ""]
        rows.append(row + [score(cells[graphs[0], model, method], None, field) for field in extra.values()])
        changes += [change + [""] * len(extra)] * ("+" in method)
    majority = [text for data in graphs for text in (mean_score(cells[(data, *names[0])], "majority_accuracy"), "", "")]
    rows.append(["majority class", *majority, *[""] * len(extra)])
    header = ["method", *(text for data in graphs for text in (data, "paper", "at epoch 0")), *extra]
    seeds = len(result.cells[0].runs)
    yield f"### {name}\n\n{about(name)} Scored on {seeds} seed{'s' * (seeds > 1)}, split `{result.cells[0].split}`.\n"
    yield table(header, rows + changes)
    if under := [f"`{cell.method}`" for cell in result.cells if is_under_majority(cell) and not is_untrained(cell)]:
        yield f"Always answering with the majority class is more accurate than {', '.join(dict.fromkeys(under))}.\n"
    if name == "nap-facebook100":
        yield schools(result)


def schools(result: tagpipe.Result) -> str:
    def entry(cell, school: str) -> str:
        mean = 100 * sum(run.test_domains[school].accuracy for run in cell.runs) / len(cell.runs)
        paper = PUBLISHED.get(("NaP", f"facebook100/{school}", "given", cell.method))
        return f"{mean:.1f}" + (f" (paper {paper:.1f})" if paper else "")

    cells = [cell for cell in result.cells if cell.runs]
    rows = [[school, *(entry(cell, school) for cell in cells)] for school in cells[0].runs[0].test_domains]
    return table(["school", *(f"`{cell.method}`" for cell in cells)], rows)


def page() -> str:
    results = {name: tagpipe.Result.load(path) for name in EXPERIMENTS if (path := STORED / f"{name}.json").exists()}
    parts = [OPENING, '## The claims\n\n"Not shown" means that our runs cannot tell the effect from noise.\n']
    parts += [table(["claim", "verdict", "what we measured"], list(claims(results)), 3), "## The tables\n"]
    for name, result in results.items():
        parts += [] if result.diagnostics else scores(name, result)
    if absent := [[f"`{name}`", about(name)] for name in EXPERIMENTS if name not in results]:
        parts += ["## What never ran\n", table(["experiment", "what it is"], absent, 2)]
    return "\n".join(parts)
