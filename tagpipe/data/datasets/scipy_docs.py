"""A graph that needs no download: SciPy's public functions, linked by the cross-references in their docstrings."""

import importlib
import inspect
import re
from collections import defaultdict

import numpy as np

from tagpipe.data.build import build_graph
from tagpipe.data.graph import TextGraph
from tagpipe.runtime.errors import TagpipeError

SUBPACKAGES = (
    "fft",
    "integrate",
    "interpolate",
    "linalg",
    "ndimage",
    "optimize",
    "signal",
    "sparse",
    "special",
    "stats",
)
OPENING_WORDS = 60
_SECTION = re.compile(r"^\s*\w[\w ]*\n\s*-{3,}\s*$", re.MULTILINE)
_SEE_ALSO = re.compile(
    r"See Also\n\s*-{3,}\n(.*?)(?=^\s*\w[\w ]*\n\s*-{3,}|\Z)", re.DOTALL | re.MULTILINE | re.IGNORECASE
)


def build_scipy_docs() -> TextGraph:
    docs: dict[tuple[str, str], str] = {}
    for package in SUBPACKAGES:
        module = importlib.import_module(f"scipy.{package}")
        for name in sorted(set(module.__all__)):
            member = getattr(module, name)
            if callable(member) and not inspect.isclass(member) and (doc := inspect.getdoc(member)):
                docs[package, name] = doc
    if not docs:
        raise TagpipeError("SciPy's docstrings have been stripped. Run Python without -OO.")
    position = {key: index for index, key in enumerate(docs)}
    homes = defaultdict(list)
    for package, name in docs:
        homes[name].append(package)

    edges = []
    for (package, name), doc in docs.items():
        for *path, other in (reference.removeprefix("scipy.").split(".") for reference in _references(doc)):
            # A bare name means the same subpackage, or else the only one that has it.
            home = path[0] if len(path) == 1 else package if package in homes[other] else "+".join(homes[other])
            if len(path) <= 1 and (home, other) in position:
                edges.append((position[package, name], position[home, other]))
    return build_graph(
        "scipy-docs",
        [f"{package}.{name}" for package, name in docs],
        np.array(edges).T,
        labels=[package for package, _ in docs],
        texts=[_opening(doc) for doc in docs.values()],
    )


def _references(doc: str) -> list[str]:
    """Names in single backticks, and the names that start the lines of a See Also section."""
    names = re.findall(r"(?<!`)`~?([\w.]+)`(?!`)", doc)
    for section in _SEE_ALSO.findall(doc):
        for line in section.splitlines():
            if not line.startswith(" "):
                names += re.findall(r"[\w.]+", line.split(" :")[0])
    return names


def _opening(doc: str) -> str:
    """The prose before the first section, without a ufunc's signature or a module path that gives the label away."""
    paragraphs = _SECTION.split(doc)[0].split("\n\n")
    prose = " ".join(part for part in paragraphs if not re.fullmatch(r"\s*[\w.]+\(.*\)\s*", part, re.DOTALL))
    return " ".join(re.sub(r"\bscipy\.(\w+\.?)?", "", prose).split()[:OPENING_WORDS])
