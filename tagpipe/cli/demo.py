"""`demo`."""

from tagpipe.cli.options import Device, Json
from tagpipe.cli.output import show
from tagpipe.cli.training import show_result
from tagpipe.runtime.errors import log

NEXT = """
What to try next:
  tagpipe train scipy-docs --split shots:1                            one label a class, where the recipe gains most
  tagpipe compare scipy-docs --models tfidf,minilm --out runs/first   models side by side, with an HTML report
  tagpipe encode-features cora --model qwen2.5-0.5b --dry-run         what another model would cost
  tagpipe train FOLDER --out runs/mine                                your own nodes.csv and edges.csv
In a checkout, `source .venv/bin/activate` puts tagpipe on your PATH."""


def demo(*, device: Device = None, json: Json = False) -> int:
    """Run the whole pipeline on the embedded graph, with a small real model."""
    log.info(
        "The graph is SciPy's functions: the text is a docstring's opening, the edges are its cross-references, and "
        "the label is the subpackage. The first run downloads MiniLM (90 MB)."
    )
    from tagpipe.benchmark.compare import compare
    from tagpipe.benchmark.study import Study
    from tagpipe.config.plan import COMPARE_DEFAULTS, Plan

    plan = Plan.layered(COMPARE_DEFAULTS, {"data": "scipy-docs", "methods": "gca,gca+ifl", "device": device})
    result = compare(Study(plan))
    show_result(result, json)
    if not json:
        show(NEXT)
    return 1 if any(cell.error for cell in result.cells) else 0
