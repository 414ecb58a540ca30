"""Keep a comparison in docs/results/ and draw its page: measure.py NAME [FOLDER]. With no folder, draw it again."""

import sys

from stored_results import FOLDER, SUFFIX, concluded, read, store

from tagpipe.benchmark.results import Result
from tagpipe.report.export_formats import formatted

if __name__ == "__main__":
    name, *folder = sys.argv[1:]
    if folder:
        store(Result.load(folder[0]), FOLDER / f"{name}{SUFFIX}")
    result = concluded(read(FOLDER / f"{name}{SUFFIX}"))
    (FOLDER / f"{name}.md").write_text(formatted(result, "markdown"), encoding="utf-8")
