"""Debian's package index as a graph of texts: apt-cache dumpavail | debian_index.py FOLDER.

A node is a package with its description, an edge is a dependency, and the label is the package's section.
"""

import re
import sys
from email.message import Message
from email.parser import HeaderParser
from pathlib import Path

import pandas as pd

SMALLEST_SECTION = 200  # packages; those of smaller sections get no label


def read_index(index: str) -> dict[str, Message]:
    """Return each package's fields, by its name."""
    return {each["Package"]: each for each in map(HeaderParser().parsestr, index.strip().split("\n\n"))}


def packages_in(relation: str) -> list[str]:
    """Return the packages that a field such as Depends names, with all alternatives."""
    return re.findall(r"(?:^|[,|])\s*([a-z0-9.+-]+)", relation)


def write_index(index: str, folder: Path) -> Path:
    records = read_index(index)
    rows = [(name, f"{name}: {each['Description']}", each["Section"]) for name, each in records.items()]
    nodes = pd.DataFrame(rows, columns=["id", "text", "label"])
    nodes.loc[nodes.groupby("label")["id"].transform("size") < SMALLEST_SECTION, "label"] = ""
    edges = [
        (name, other)
        for name, each in records.items()
        for other in packages_in(each.get("Depends", ""))
        if other in records
    ]
    folder.mkdir(parents=True, exist_ok=True)
    nodes.to_parquet(folder / "nodes.parquet", index=False)
    pd.DataFrame(edges, columns=["source", "target"]).to_parquet(folder / "edges.parquet", index=False)
    return folder


if __name__ == "__main__":
    write_index(sys.stdin.read(), Path(sys.argv[1]))
