"""A result as rows, for pandas, for notebooks and for `report.csv`."""

import html
from typing import TYPE_CHECKING

from tagpipe.benchmark.marks import backbone, caveats, legend, marks, preset, readouts, setup
from tagpipe.benchmark.results import Result

if TYPE_CHECKING:
    import pandas as pd

_NAMES = ("data", "model", "method", "split")
_SCORES: dict[str, tuple[str, ...]] = {
    "nodes": ("val_accuracy", "test_accuracy", "test_macro_f1", "test_roc_auc", "majority_accuracy", "train_seconds"),
    "links": ("val_mrr", "val_roc_auc", "test_mrr", "test_roc_auc", "train_seconds"),
    "clusters": ("test_nmi", "test_ari", "train_seconds"),
}
_SHIFT = ("in_domain_accuracy", "discrepancy")


def run_rows(result: Result) -> list[list[object]]:
    """Return a header, and then one row for each run or for each failed cell."""
    domains = list(dict.fromkeys(name for cell in result.cells for run in cell.runs for name in run.test_domains))
    scores = _SCORES[result.task]
    if result.task == "nodes" and any(cell.domains or cell.roles for cell in result.cells):
        scores += _SHIFT
    columns = ["seed", *scores, *(f"accuracy:{name}" for name in domains)]
    rows: list[list[object]] = [[*_NAMES, *columns, "error", "notes", "preset", "backbone", "readout"]]
    for cell in result.cells:
        names = [getattr(cell, name) for name in _NAMES]
        for run in cell.runs:
            by_domain = [run.test_domains[name].accuracy if name in run.test_domains else None for name in domains]
            notes = " ".join([*caveats(run).values(), *cell.warnings])
            numbers = [run.seed, *(getattr(run, score) for score in scores), *by_domain]
            rows.append([*names, *numbers, None, notes, preset(result), backbone(cell), run.readout])
        if cell.error:
            rows.append([*names, *[None] * len(columns), cell.error, "", preset(result), None, None])
    return rows


def runs_frame(result: Result) -> "pd.DataFrame":
    import pandas as pd

    header, *rows = run_rows(result)
    numbers = header[header.index("seed") + 1 : header.index("error")]
    return pd.DataFrame(rows, columns=header).astype({"seed": "Int64"} | dict.fromkeys(numbers, float))


def cells_html(result: Result) -> str:
    """Return an HTML table of each cell's scores in percent, as the mean ± the standard deviation over seeds."""
    import pandas as pd

    result = result.printable()
    scores = [key for key in _SCORES[result.task] if key.startswith(("val_", "test_"))]
    scores = [key for key in scores if any(cell.summary(key) for cell in result.cells)]
    rows = [
        {name: getattr(cell, name) for name in _NAMES}
        | {"backbone": backbone(cell), "readout": " or ".join(readouts(cell)), "seeds": len(cell.runs)}
        | {key: summary.percent() if (summary := cell.summary(key)) else "–" for key in scores}
        | {"notes": cell.error or marks(cell)}
        for cell in result.cells
    ]
    note = f"{setup(result, result.cells, by_method=False)} {legend(result.cells)}"
    return pd.DataFrame(rows).to_html(index=False, border=0) + f"<p>{html.escape(note)}</p>"
