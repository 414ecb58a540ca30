"""GOOD-CBAS (Gui et al. 2022): the BA-Shapes graph of Ying et al. (2019), with a colour for each domain."""

import numpy as np

from tagpipe.data.build import build_graph
from tagpipe.data.graph import TextGraph

BASE_NODES, LINKS, HOUSES = 300, 5, 80
HOUSE_PLACES = ("middle", "middle", "bottom", "bottom", "top")
HOUSE_EDGES = ((0, 1), (1, 2), (2, 3), (3, 0), (0, 4), (1, 4))
# Each domain's role, size and RGBA colour.
DOMAINS = {
    "red": ("train", 112, (1, 0, 0, 0.5)),
    "green": ("train", 112, (0, 1, 0, 0.7)),
    "blue": ("train", 112, (0, 0, 1, 0.3)),
    "yellow": ("train", 112, (1, 1, 0, 0.4)),
    "cyan": ("train", 112, (0, 1, 1, 0.6)),
    "magenta": ("val", 70, (1, 0, 1, 1)),
    "black": ("test", 70, (0, 0, 0, 0.1)),
}


def build_cbas() -> TextGraph:
    random = np.random.RandomState(0)  # NumPy keeps this stream the same in every version, unlike a Generator's
    edges, labels = _barabasi_albert(random), ["base"] * BASE_NODES
    for anchor in random.permutation(BASE_NODES)[:HOUSES].tolist():
        first = len(labels)
        edges += [(anchor, first), *((first + one, first + other) for one, other in HOUSE_EDGES)]
        labels += HOUSE_PLACES
    blocks = [name for name, (_, size, _) in DOMAINS.items() for _ in range(size)]
    domains = [blocks[place] for place in random.permutation(len(labels))]
    return build_graph(
        "good-cbas",
        [str(node) for node in range(len(labels))],
        np.array(edges).T,
        labels=labels,
        x=np.array([DOMAINS[name][2] for name in domains], np.float32),
        columns={"domain": domains, "split": [DOMAINS[name][0] for name in domains]},
    )


def _barabasi_albert(random: np.random.RandomState) -> list[tuple[int, int]]:
    edges = [(node, LINKS) for node in range(LINKS)]
    for node in range(LINKS + 1, BASE_NODES):
        targets: set[int] = set()
        while len(targets) < LINKS:
            # A random end of a random edge is a node drawn in proportion to its degree.
            targets.add(edges[random.randint(len(edges))][random.randint(2)])
        edges += [(target, node) for target in sorted(targets)]
    return edges
