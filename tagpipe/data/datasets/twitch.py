"""GOOD-Twitch (Gui et al. 2022), from the six language networks of Rozemberczki, Allen and Sarkar (2019)."""

import csv
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from tagpipe.data.build import build_graph
from tagpipe.data.datasets.download import Remote, errors_naming, fetch
from tagpipe.data.graph import TextGraph

ADDRESS = "https://raw.githubusercontent.com/benedekrozemberczki/MUSAE/5f901232957b6c9985d750aac48cda39a4b24285/input"
WIDTH = 3170


class Network(NamedTuple):
    """Copies differ in line ends and in columns that are not read, so counts take the place of checksums."""

    stem: str
    role: str
    nodes: int
    edges: int
    mature: int


NETWORKS = {
    "DE": Network("DE", "train", 9498, 153138, 5742),
    "EN": Network("ENGB", "train", 7126, 35324, 3888),
    "ES": Network("ES", "train", 4648, 59382, 1360),
    "FR": Network("FR", "val", 6549, 112666, 2414),
    "PT": Network("PTBR", "test", 1912, 31299, 661),
    "RU": Network("RU", "test", 4385, 37304, 1075),
}


def read_twitch() -> TextGraph:
    remotes = [remote for network in NETWORKS.values() for remote in _remotes(network.stem)]
    files = zip(fetch("twitch", remotes), remotes, strict=True)
    ids: list[str] = []
    domains, labels, edges, blocks = [], [], [], []
    for language, network in NETWORKS.items():
        with errors_naming(*next(files)) as path:
            edges.append(_edges(path, network) + len(ids))
        with errors_naming(*next(files)) as path:
            blocks.append(_features(path, network))
        with errors_naming(*next(files)) as path:
            labels += _labels(path, network)
        ids += [f"{language}:{node}" for node in range(network.nodes)]
        domains += [language] * network.nodes
    columns = {"domain": domains, "split": [NETWORKS[language].role for language in domains]}
    x = sp.csr_array(sp.vstack(blocks))
    return build_graph("good-twitch", ids, np.hstack(edges), labels=labels, x=x, columns=columns)


def _remotes(stem: str) -> list[Remote]:
    snap = f"{stem}/musae_{stem}"  # the names in SNAP's archive of the same networks
    return [
        Remote(f"{ADDRESS}/edges/{stem}_edges.csv", alias=f"{snap}_edges.csv"),
        Remote(f"{ADDRESS}/features/{stem}.json", alias=f"{snap}_features.json"),
        Remote(f"{ADDRESS}/target/{stem}_target.csv", alias=f"{snap}_target.csv"),
    ]


def _rows(path: Path, *names: str) -> list[list[str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        header, *rows = [row for row in csv.reader(file) if row] or [[]]
    if not set(names) <= set(header) or any(len(row) != len(header) for row in rows):
        raise ValueError(f"it is not a whole table with the columns {' and '.join(names)}")
    first, second = map(header.index, names)
    return [[row[first], row[second]] for row in rows]


def _edges(path: Path, network: Network) -> np.ndarray:
    ends = np.array(_rows(path, "from", "to"), np.int64).reshape(-1, 2).T
    if ends.shape[1] != network.edges:
        raise ValueError(f"it has {ends.shape[1]:,} edges, not {network.edges:,}")
    if not 0 <= ends.min() <= ends.max() < network.nodes:
        raise ValueError(f"an edge leaves the {network.nodes:,} nodes")
    return ends


def _features(path: Path, network: Network) -> sp.csr_array:
    listed = dict(json.loads(path.read_bytes()))
    if listed.keys() != set(map(str, range(network.nodes))):
        raise ValueError(f"it does not list the nodes 0 to {network.nodes - 1}")
    rows = [sorted(set(listed[str(node)])) for node in range(network.nodes)]  # a list may repeat a feature
    indices = np.array([column for row in rows for column in row], np.int32)
    if not 0 <= indices.min() <= indices.max() < WIDTH:
        raise ValueError(f"a feature is not one of the {WIDTH:,}")
    starts = np.cumsum([0, *map(len, rows)], dtype=np.int32)
    return sp.csr_array((np.ones(len(indices), np.float32), indices, starts), shape=(network.nodes, WIDTH))


def _labels(path: Path, network: Network) -> list[str]:
    # The edges use `new_id`, not `id`. The set drops the two rows that FR repeats.
    pairs = sorted({(int(node), mature) for node, mature in _rows(path, "new_id", "mature")})
    if [node for node, _ in pairs] != list(range(network.nodes)):
        raise ValueError(f"it does not give one label to each of the nodes 0 to {network.nodes - 1}")
    labels = [mature for _, mature in pairs]
    if (labels.count("True"), labels.count("False")) != (network.mature, network.nodes - network.mature):
        raise ValueError(f"mature should be True for {network.mature:,} nodes and False for the rest")
    return labels
