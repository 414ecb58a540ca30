"""LINQS's `.content` and `.cites` files, and TAPE's `cora_orig` folder (He et al. 2024), which adds texts to them."""

import io
from collections.abc import Sequence
from pathlib import Path

from tagpipe.config.reading import Reading
from tagpipe.data.build import build_graph, compact, index_ids, resolve_edges
from tagpipe.data.graph import TextGraph
from tagpipe.data.readers.text_files import in_memory
from tagpipe.runtime.errors import TagpipeError, log


def content_files(path: Path) -> list[Path]:
    """Return the `.content` files in a folder, or the one that a `.content` or `.cites` file stands for."""
    if path.is_dir():
        return sorted(path.glob("[!.]*.content"))
    return [path.with_suffix(".content")] if path.suffix in (".content", ".cites") else []


def read_linqs(path: Path, reading: Reading) -> TextGraph:
    """A line of the `.content` file has a paper's id, its features and its class."""
    content, *others = content_files(path)
    if others:
        raise TagpipeError(f"{path} holds several graphs, such as {content.name}. Give the path of one such file.")
    papers, cites = _rows(content), content.with_suffix(".cites")
    numbers, ids = list(papers), [row[0] for row in papers.values()]
    if not papers:
        raise TagpipeError(f"{content} is empty. Unpack the whole archive again.")
    edge_index, unknown = resolve_edges(
        ((number, row[0], " ".join(row[1:2])) for number, row in _rows(cites).items()),
        index_ids(ids, lambda index: f"{content}, line {numbers[index]}"),
        lambda number: f"{cites}, line {number}",
        reading.drop_unknown_edges,
    )
    mccallum = content.parent / "mccallum" / "cora"
    columns = _titles_and_abstracts(mccallum, ids) if mccallum.parent.is_dir() else {}
    return build_graph(
        path.resolve().name if path.is_dir() else path.stem,
        ids,
        edge_index,
        labels=[row[-1] for row in papers.values()],
        texts=["\n".join(parts).strip() for parts in zip(*columns.values(), strict=True)] or None,
        x=compact([row[1:-1] for row in papers.values()], f"The features in {content}"),
        columns=columns,
        unknown_edges=unknown,
    )


def _lines(path: Path) -> list[str]:
    return io.TextIOWrapper(in_memory(path), "utf-8-sig", errors="replace").read().split("\n")


def _rows(path: Path) -> dict[int, list[str]]:
    return {number: line.split() for number, line in enumerate(_lines(path), 1) if line.strip()}


def _titles_and_abstracts(folder: Path, ids: Sequence[str]) -> dict[str, list[str]]:
    # An id can stand on several lines, and the last one counts.
    file_of = {cells[0]: cells[1] for line in _lines(folder / "papers") if len(cells := line.split("\t")) > 1}
    on_disk = {path.name: path for path in (folder / "extractions").glob("*")}
    titles, abstracts = [], []
    for node in ids:
        name = file_of.get(node, "")
        path = on_disk.get(name) or on_disk.get(name.replace(":", "_"))  # as Windows unpacks it
        fields = dict(line.split(":", 1) for line in reversed(_lines(path) if path else []) if ":" in line)
        titles.append(fields.get("Title", "").strip())
        abstracts.append(fields.get("Abstract", "").strip())
    if lacking := sum(not (title and abstract) for title, abstract in zip(titles, abstracts, strict=True)):
        log.warning("%d paper(s) in %s lack a title or an abstract. They keep what they have.", lacking, folder)
    return {"title": titles, "abstract": abstracts}
