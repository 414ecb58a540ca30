"""Wiki-CS (Mernyei and Cangea 2020): the `data.json` that PyG downloads, and the texts in `metadata.json`."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tagpipe.data.build import build_graph, compact
from tagpipe.data.datasets.download import Remote, download_folder, errors_naming, fetch, local_folder
from tagpipe.data.graph import TextGraph
from tagpipe.runtime.errors import log

FILE = Remote("https://github.com/pmernyei/wiki-cs-dataset/raw/master/dataset/data.json")
METADATA = Remote("https://github.com/pmernyei/wiki-cs-dataset/raw/master/dataset/metadata.json")
_FOLDER = "wikics/raw"


def is_wikics(path: Path) -> bool:
    """Whether this is a folder with both files, or one of them."""
    folder = path.parent if path.name in (FILE.name, METADATA.name) else path
    return all((folder / file.name).is_file() for file in (FILE, METADATA)) and _begins_as_wikics(folder / FILE.name)


def _begins_as_wikics(path: Path) -> bool:
    with path.open("rb") as file:
        return b"".join(file.read(64).split()).startswith(b'{"features":[[')


def read_wikics() -> TextGraph:
    """A `data.json` that is already there is read without a download, so that its graph stays the same."""
    for folder in filter(None, [local_folder(_FOLDER), download_folder(_FOLDER)]):
        if (folder / FILE.name).is_file():
            return read_wikics_folder(folder)
    return read_wikics_folder(fetch(_FOLDER, [METADATA, FILE])[1].parent)


def read_wikics_folder(folder: Path) -> TextGraph:
    path = folder / FILE.name
    with errors_naming(path, FILE):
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
    labels, texts = _names_and_texts(folder / METADATA.name, [str(label) for label in labels])
    with errors_naming(path, FILE):
        return build_graph(
            "wikics",
            [str(node) for node in range(size)],
            edges.reshape(-1, 2).T,
            labels=labels,
            texts=texts,
            x=x,
            columns={"split": np.select(list(chosen), list(masks), "").tolist()},
        )


def _names_and_texts(path: Path, codes: Sequence[str]) -> tuple[Sequence[str], list[str] | None]:
    """Each article's class name, and its title and words. The two files list the articles in the same order."""
    if not path.is_file():
        log.warning("wikics has no texts or class names. For them, put %s in %s.", METADATA.url, path.parent)
        return codes, None
    with errors_naming(path, METADATA):
        stored = json.loads(path.read_bytes())
        labels, nodes = [stored["labels"][code] for code in codes], stored["nodes"]
        if len(nodes) != len(labels) or any(
            node.get("label", label) != label for node, label in zip(nodes, labels, strict=True)
        ):
            raise ValueError(f"its articles are not those of {FILE.name}")
        return labels, [f"{node['title'].replace('_', ' ')}\n{' '.join(node['tokens'])}".strip() for node in nodes]
