"""The graph of GOOD-Cora: the full Cora of Bojchevski and Günnemann (2018), as PyG's `CitationFull` reads it."""

from collections.abc import Mapping

import numpy as np
import scipy.sparse as sp
from numpy.lib.npyio import NpzFile

from tagpipe.data.build import build_graph
from tagpipe.data.datasets.download import Remote, errors_naming, fetch
from tagpipe.data.graph import TextGraph
from tagpipe.data.readers.feature_files import compact

FILE = Remote("https://github.com/abojchevski/graph2gauss/raw/master/data/cora.npz")


def read_full_cora() -> TextGraph:
    """Not through PyG's reader, which makes the bag of words dense: 690 MB."""
    (path,) = fetch("citationfull/cora/raw", [FILE])
    with errors_naming(path, FILE), path.open("rb") as file, NpzFile(file) as stored:
        words, adjacency, labels = _matrix(stored, "attr"), _matrix(stored, "adj"), stored["labels"]
        size = words.shape[0]
        if (adjacency.shape, labels.shape) != ((size, size), (size,)):
            raise ValueError(f"its adjacency and labels are not those of {size:,} nodes")
        return build_graph(
            "good-cora",
            [str(node) for node in range(size)],
            np.stack(adjacency.tocoo().coords),
            labels=[str(label) for label in labels.tolist()],
            x=compact(words > 0, "the bag of words"),
        )


def _matrix(stored: Mapping[str, np.ndarray], name: str) -> sp.csr_array:
    arrays = tuple(stored[f"{name}_{part}"] for part in ("data", "indices", "indptr"))
    matrix = sp.csr_array(arrays, shape=tuple(stored[f"{name}_shape"]))
    matrix.check_format()  # SciPy's compiled loops trust the indices
    return matrix
