"""Wiki-CS (Mernyei and Cangea 2020), from the `data.json` that PyG's `WikiCS` downloads."""

import json

import numpy as np

from tagpipe.data.build import build_graph
from tagpipe.data.datasets.download import Remote, blamed, fetch
from tagpipe.data.graph import TextGraph
from tagpipe.data.readers.feature_files import compact

FILE = Remote("https://github.com/pmernyei/wiki-cs-dataset/raw/master/dataset/data.json")


def read_wikics() -> TextGraph:
    (path,) = fetch("wikics/raw", [FILE])
    with blamed(path, FILE):
        stored = json.loads(path.read_bytes())
        x, labels, links = compact(stored["features"], "features"), stored["labels"], stored["links"]
        masks = {"train": stored["train_masks"][0], "val": stored["val_masks"][0], "test": stored["test_mask"]}
        size = x.shape[0]
        if any(len(values) != size for values in (labels, links, *masks.values())):
            raise ValueError(f"its labels, links and masks do not each have {size:,} entries")
        chosen = np.array(list(masks.values()), bool)  # [3, N]
        if chosen.sum(axis=0).max() > 1:
            raise ValueError("its masks overlap")
        edges = np.array([(node, other) for node, others in enumerate(links) for other in others], np.int64)
        return build_graph(
            "wikics",
            [str(node) for node in range(size)],
            edges.reshape(-1, 2).T,
            labels=[str(label) for label in labels],
            x=x,
            columns={"split": np.select(list(chosen), list(masks), "").tolist()},
        )
