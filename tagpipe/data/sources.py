"""Telling what kind of source a user gave, and reading it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tagpipe.config.reading import Reading
from tagpipe.data.datasets.arxiv import find_arxiv, read_arxiv
from tagpipe.data.datasets.catalogue import CATALOGUE
from tagpipe.data.datasets.facebook import read_facebook, school_files
from tagpipe.data.datasets.tape import is_tape, read_tape
from tagpipe.data.graph import TextGraph
from tagpipe.data.readers.feature_files import with_features
from tagpipe.data.readers.formats import HUB_PREFIX, SUFFIXES
from tagpipe.data.readers.tables import read_tables
from tagpipe.runtime.errors import TagpipeError, log, recorded_warnings


def load_graph(
    source: Any, reading: Reading | None = None, edges: Any = None, known_ids: Sequence[str] = ()
) -> TextGraph:
    """Read a graph.

    Args:
        edges: an edge table in memory. One in a file is named by `reading`.
        known_ids: the nodes of another graph, which edges may also name. See `TextGraph.outside_links`.
    """
    reading = reading or Reading()
    with recorded_warnings() as warnings:
        graph = _read(source, reading, reading.edges if edges is None else edges, known_ids)
        if reading.features:
            graph = with_features(graph, Path(reading.features).expanduser(), reading)
    return replace(graph, warnings=(*graph.warnings, *warnings)) if warnings else graph


def _read(source: Any, reading: Reading, edges: Any, known_ids: Sequence[str]) -> TextGraph:
    if isinstance(source, TextGraph):
        return source
    if isinstance(source, str) and source in CATALOGUE:
        if Path(source).exists():
            log.warning("%s is the catalogue's graph. For the one in this folder, write ./%s.", source, source)
        _require_no_edges(source, edges)
        return CATALOGUE[source]()
    if isinstance(source, str) and source.startswith(HUB_PREFIX):
        return read_tables(source, source, edges, reading, known_ids)
    if isinstance(source, str | Path):
        return _read_path(Path(source).expanduser(), reading, edges, known_ids)
    if _is_pyg(source):
        from tagpipe.data.readers.pickles import fields_of
        from tagpipe.data.readers.pyg import from_fields

        _require_no_edges("A PyG Data", edges)
        return from_fields("graph", fields_of(source, "The Data"), reading)
    return read_tables("graph", source, edges, reading, known_ids)


def _is_pyg(source: Any) -> bool:
    return type(source) is dict or any(kind.__module__.startswith("torch_geometric.") for kind in type(source).__mro__)


def _require_no_edges(what: object, edges: Any) -> None:
    if edges is not None:
        raise TagpipeError(f"{what} brings its own edges. Leave out --edges.")


def _read_path(path: Path, reading: Reading, edges: Any, known_ids: Sequence[str]) -> TextGraph:
    if not path.exists():
        raise TagpipeError(f"{str(path)!r} is not a file or a folder, nor one of: {', '.join(CATALOGUE)}.")
    if path.is_dir() and is_tape(path):
        _require_no_edges(path, edges)
        return read_tape(path, reading)
    if path.is_dir() and (path / "processed_data.pt").is_file():
        path /= "processed_data.pt"
    if path.is_file() and path.suffix.lower() in (".pt", ".pth"):
        from tagpipe.data.readers.pyg import read_pt

        _require_no_edges(path, edges)
        return read_pt(path, reading)
    nodes = _table_in(path, "nodes") if path.is_dir() else path
    if nodes is None and (arxiv := find_arxiv(path)):
        _require_no_edges(path, edges)
        return read_arxiv(arxiv)
    if nodes in (None, path) and school_files(path):
        _require_no_edges(path, edges)
        return read_facebook(path)
    if nodes is None:
        raise TagpipeError(f"{path} has no nodes.csv or other nodes.* table. Add it, or give the table's own path.")
    stem = nodes.name.split(".")[0]
    if stem.lower() != "nodes":
        return read_tables(stem, nodes, edges, reading, known_ids)
    return read_tables(
        nodes.resolve().parent.name,
        nodes,
        _table_in(nodes.parent, "edges") if edges is None else edges,
        reading,
        known_ids,
    )


def _table_in(folder: Path, stem: str) -> Path | None:
    found = sorted(
        path for path in folder.iterdir() if path.name.lower().removesuffix(".gz") in {stem + each for each in SUFFIXES}
    )
    if len(found) > 1:
        remedy = "Give the path of one" if stem == "nodes" else "Name one with --edges"
        raise TagpipeError(f"{folder} has several {stem} tables: {', '.join(path.name for path in found)}. {remedy}.")
    return found[0] if found else None
