"""The `cora_orig` folder that TAPE (He et al. 2024) distributes."""

from pathlib import Path

from tagpipe.config.reading import Reading
from tagpipe.data.build import build_graph, index_ids, resolve_edges
from tagpipe.data.graph import TextGraph
from tagpipe.data.readers.feature_files import compact
from tagpipe.runtime.errors import TagpipeError, log


def is_tape(folder: Path) -> bool:
    return (folder / "cora.content").is_file()


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8", errors="replace").split("\n")
    except OSError as error:
        raise TagpipeError(f"Cannot read {path}: {error.strerror}. Unpack the whole cora_orig folder.") from error


def read_tape(folder: Path, reading: Reading) -> TextGraph:
    content, cites = folder / "cora.content", folder / "cora.cites"
    rows = [line.split() for line in _lines(content) if line.strip()]
    ids = [row[0] for row in rows]
    position = index_ids(ids, lambda index: f"{content}, line {index + 1}")
    cited = ((number, [*line.split(), ""]) for number, line in enumerate(_lines(cites), 1) if line.strip())
    edge_index, unknown = resolve_edges(
        ((number, ends[0], ends[1]) for number, ends in cited),
        position,
        lambda number: f"{cites}, line {number}",
        reading.drop_unknown_edges,
    )

    papers = folder / "mccallum" / "cora"
    # An id can stand on several lines, and the last one counts.
    file_of = {cells[0]: cells[1] for line in _lines(papers / "papers") if len(cells := line.split("\t")) > 1}
    on_disk = {path.name: path for path in (papers / "extractions").glob("*")}
    titles, abstracts = [], []
    for node in ids:
        name = file_of.get(node, "")
        path = on_disk.get(name) or on_disk.get(name.replace(":", "_"))  # as Windows unpacks it
        fields = dict(line.split(":", 1) for line in reversed(_lines(path) if path else []) if ":" in line)
        titles.append(fields.get("Title", "").strip())
        abstracts.append(fields.get("Abstract", "").strip())
    if lacking := sum(not (title and abstract) for title, abstract in zip(titles, abstracts, strict=True)):
        log.warning("%d paper(s) in %s lack a title or an abstract. They keep what they have.", lacking, folder)
    return build_graph(
        folder.resolve().name,
        ids,
        edge_index,
        labels=[row[-1] for row in rows],
        texts=[f"{title}\n{abstract}".strip() for title, abstract in zip(titles, abstracts, strict=True)],
        x=compact([row[1:-1] for row in rows], str(content)),
        columns={"title": titles, "abstract": abstracts},
        unknown_edges=unknown,
    )
