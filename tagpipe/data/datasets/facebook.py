"""Facebook100 (Traud, Mucha and Porter 2011), one `.mat` file for each school. It is never downloaded."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from tagpipe.data.build import build_graph, compact
from tagpipe.data.graph import TextGraph
from tagpipe.runtime.errors import explained, log

SOURCES = (
    "Amherst41",
    "Bowdoin47",
    "Hamilton46",
    "Trinity100",
    "USFCA72",
    "Williams40",
    "Oberlin44",
    "Smith60",
    "Wellesley22",
)
VALIDATION = "Emory27"
ATTRIBUTES = ("status", "gender", "major", "minor", "dorm", "year", "high school")


def school_files(path: Path) -> list[Path]:
    """The archive's `schools.mat` only lists names, and macOS leaves a hidden copy beside each file."""
    return [
        file
        for file in (sorted(path.iterdir(), key=lambda file: file.name) if path.is_dir() else [path])
        if file.suffix == ".mat" and file.name != "schools.mat" and not file.name.startswith(".")
    ]


def read_facebook(path: Path) -> TextGraph:
    files = school_files(path)
    ids: list[str] = []
    domains, edges, tables = [], [], []
    for file in files:
        ends, table = _read_school(file)
        edges.append(ends + len(ids))
        tables.append(table)
        ids += [f"{file.stem}:{node}" for node in range(len(table))]
        domains += [file.stem] * len(table)
    status, *attributes = np.vstack(tables).T
    columns = {"domain": domains}
    if roles := _roles([file.stem for file in files], path):
        columns["split"] = [roles[school] for school in domains]
    return build_graph(
        path.resolve().name if path.is_dir() else path.stem,
        ids,
        np.hstack(edges),
        labels=[str(code) if code else "" for code in status.tolist()],
        x=compact(sp.hstack([_one_hot(codes) for codes in attributes]), f"The attributes in {path}"),
        columns=columns,
    )


def _read_school(file: Path) -> tuple[np.ndarray, np.ndarray]:
    """[2, E] friendships and [N, 7] attribute codes."""
    from scipy.io import loadmat

    remedy = "Copy it again, or move it out of the folder. A graph of your own needs a nodes.csv."
    with explained(f"{file} is not a school of Facebook100", remedy):
        stored = loadmat(file, variable_names=["A", "local_info"], spmatrix=False)
        if absent := [name for name in ("A", "local_info") if name not in stored]:
            raise ValueError(f"it has no {' or '.join(absent)}")
        adjacency, table = sp.csc_array(stored["A"]), np.asarray(stored["local_info"], np.float64)
        adjacency.check_format()  # SciPy's compiled loops trust the indices
        size = len(table)
        if (adjacency.shape, table.shape) != ((size, size), (size, len(ATTRIBUTES))):
            raise ValueError(f"A is {list(adjacency.shape)} and local_info {list(table.shape)}, not [N, N] and [N, 7]")
        if not (np.isfinite(table) & (table == table.round())).all():
            raise ValueError("local_info should hold whole numbers, with 0 for a missing one")
    if negative := int((table < 0).sum()):  # one school has such a year
        log.warning("%s has %d negative attribute(s), which are taken as missing.", file, negative)
    friends = adjacency != 0
    return np.array(sp.triu(friends + friends.T).nonzero(), np.int64), table.clip(min=0).astype(np.int64)


def _one_hot(codes: np.ndarray) -> sp.csr_array:
    """A column for each code in use. A missing attribute, 0, has none."""
    known = np.flatnonzero(codes)
    values, column = np.unique(codes[known], return_inverse=True)
    return sp.csr_array((np.ones(len(known), np.float32), (known, column)), shape=(len(codes), len(values)))


def _roles(schools: Collection[str], path: Path) -> dict[str, str]:
    """Each school's role, or nothing if a role would be empty."""
    roles = {school: "train" if school in SOURCES else "val" if school == VALIDATION else "test" for school in schools}
    needs = {
        "train": f"a source school ({', '.join(SOURCES)})",
        "val": f"the validation school {VALIDATION}",
        "test": "a school to test on (any that is not a source or for validation)",
    }
    if lacking := [need for role, need in needs.items() if role not in roles.values()]:
        log.warning(
            "%s lacks %s, so it has no split by school. For that, put their .mat files in one folder.",
            path,
            " and ".join(lacking),
        )
        return {}
    if absent := [school for school in SOURCES if school not in roles]:
        log.warning(
            "%s lacks the source school(s) %s. The others are used, so scores do not compare with published ones.",
            path,
            ", ".join(absent),
        )
    return roles
