"""Build a development graph from its public source, as nodes.csv and edges.csv. docs/leaderboard.md has the sources."""

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import networkx as nx
import pandas as pd
from debian_index import packages_in, read_index

import tagpipe

Tables = dict[str, pd.DataFrame]  # by file name, without .csv

MAX_WORDS = 200
MIN_PARAGRAPH_WORDS = 20  # shorter blocks of an article are mostly headings and captions
LAST_VIS_YEAR = 2015
CITESEER_CLASSES = {  # model-written
    "Agents": "agents, multi-agent systems",
    "AI": "artificial intelligence",
    "DB": "databases",
    "IR": "information retrieval",
    "ML": "machine learning",
    "HCI": "human-computer interaction",
}
DEBIAN_SECTIONS = "admin database editors fonts games graphics mail math net science sound text video web x11"
DEBIAN_RELATIONS = ("Depends", "Pre-Depends", "Recommends", "Suggests")
BUILDROOT_CLASSES = {  # each class, with the menus that it merges
    "Audio and video": ["Audio and video applications", "Audio/Sound", "Multimedia"],
    "Compression": ["Compressors and decompressors", "Compression and decompression"],
    "Database": ["Database"],
    "Debugging, profiling and benchmark": ["Debugging, profiling and benchmark"],
    "Development tools": ["Development tools"],
    "Filesystem": ["Filesystem and flash utilities", "Filesystem"],
    "Games": ["Games"],
    "Graphics": ["Graphic libraries and applications (graphic/text)", "Graphics"],
    "Hardware handling": ["Hardware handling"],
    "Interpreter languages and scripting": ["Interpreter languages and scripting"],
    "JSON/XML": ["JSON/XML"],
    "Networking": ["Networking applications", "Networking"],
    "Security and crypto": ["Security", "Crypto"],
    "Shell and utilities": ["Shell and utilities"],
    "System tools": ["System tools"],
    "Text and terminal handling": ["Text and terminal handling"],
}
VIS_TRACKS = {
    "Vis": "scientific visualization",
    "SciVis": "scientific visualization",
    "InfoVis": "information visualization",
    "VAST": "visual analytics",
}


def tables_of(nodes: pd.DataFrame, pairs: list[tuple[str, str]]) -> Tables:
    """Keep each pair of two different known nodes once."""
    known = set(nodes.id)
    edges = {tuple(sorted(pair)) for pair in pairs if pair[0] != pair[1] and known.issuperset(pair)}
    if not edges:
        raise ValueError("it has no edges between its nodes")
    return {"nodes": nodes, "edges": pd.DataFrame(sorted(edges), columns=["source", "target"])}


def opening(text: str) -> str:
    return " ".join(text.split()[:MAX_WORDS])


def from_catalogue(name: str) -> Tables:
    graph = tagpipe.load(name)
    nodes = pd.DataFrame({"id": graph.ids, "text": graph.texts, "label": [graph.classes[code] for code in graph.y]})
    tables = {"nodes": nodes, "edges": pd.DataFrame(nodes.id.to_numpy()[graph.edges.T], columns=["source", "target"])}
    if name == "citeseer":
        tables["classes"] = pd.DataFrame(CITESEER_CLASSES.items(), columns=["label", "description"])
    return tables


def debian(index: Path) -> Tables:
    """Read a package index, and keep the largest connected component of the chosen sections."""
    rows = []
    pairs = []
    for name, record in sorted(read_index(index.read_text(encoding="utf-8")).items()):
        if record["Section"] in DEBIAN_SECTIONS.split():
            tags = "|".join(tag.strip() for tag in record.get("Tag", "").split(","))
            rows.append((name, opening(record["Description"]), record["Section"], tags))
            pairs += [(name, other) for field in DEBIAN_RELATIONS for other in packages_in(record.get(field, ""))]
    nodes = pd.DataFrame(rows, columns=["id", "text", "label", "tags"])
    graph = nx.from_pandas_edgelist(tables_of(nodes, pairs)["edges"])
    return tables_of(nodes[nodes.id.isin(max(nx.connected_components(graph), key=len))], pairs)


def buildroot_packages(menu_file: str) -> Iterator[tuple[str, str]]:
    """Yield each package in package/Config.in with the class of its outermost menu that has one, or else ''."""
    classes = {menu: label for label, menus in BUILDROOT_CLASSES.items() for menu in menus}
    menus = []
    for line in map(str.strip, menu_file.splitlines()):
        if line.startswith('menu "'):
            menus.append(line.split('"')[1])
        elif line.startswith("endmenu"):
            menus.pop()
        elif found := re.fullmatch(r'source "package/([^/]+)/Config\.in"', line):
            yield found[1], next((classes[menu] for menu in menus if menu in classes), "")


def buildroot_symbol(package: str) -> str:
    return "BR2_PACKAGE_" + re.sub(r"[-.]", "_", package.upper())


def buildroot_help(config: str, symbol: str) -> str:
    """Return the help of one option, without web addresses. It is '' if the option has none."""
    option = re.search(rf"^(?:menu)?config {re.escape(symbol)}\n((?:[ \t].*\n|\n)*)", config + "\n", re.MULTILINE)
    text = option[1].partition("\thelp\n")[2] if option else ""
    return opening(re.sub(r"\w+://\S+", "", text))


def buildroot(checkout: Path) -> Tables:
    """Read a checkout of Buildroot. An edge is an option that a package selects, or a dependency in its makefile."""
    folder = checkout / "package"
    labels = dict(buildroot_packages((folder / "Config.in").read_text(encoding="utf-8")))
    by_symbol = {buildroot_symbol(name): name for name in labels}
    rows = []
    pairs = []
    for symbol, name in by_symbol.items():
        config = (folder / name / "Config.in").read_text(encoding="utf-8")
        if text := buildroot_help(config, symbol):
            rows.append((name, text, labels[name]))
        pairs += [(name, by_symbol[each]) for each in re.findall(r"\tselect (\w+)", config) if each in by_symbol]
        for path in (folder / name).glob("*.mk"):
            makefile = path.read_text(encoding="utf-8").replace("\\\n", " ")
            for listed in re.findall(r"^(?!HOST_)\w+_DEPENDENCIES\s*\+?=(.*)", makefile, re.MULTILINE):
                pairs += [(name, other) for other in re.findall(r"[\w.+-]+", listed)]
    return tables_of(pd.DataFrame(rows, columns=["id", "text", "label"]), pairs)


def wikispeedia(folder: Path) -> Tables:
    """Read SNAP's two archives, unpacked side by side. An article's banner names its subjects, so it is left out."""

    def rows_of(name: str) -> list[tuple[str, ...]]:
        lines = (folder / "wikispeedia_paths-and-graph" / name).read_text(encoding="utf-8").splitlines()
        return [tuple(line.split("\t")) for line in lines if line and not line.startswith("#")]

    subjects: dict[str, list[str]] = {}
    for name, category in rows_of("categories.tsv"):
        subjects.setdefault(name, []).append(category.split(".")[1].replace("_", " "))
    rows = []
    for name, listed in subjects.items():
        blocks = re.split(r"\n\s*\n", (folder / "plaintext_articles" / f"{name}.txt").read_text(encoding="utf-8"))
        prose = [each for each in blocks if len(each.split()) >= MIN_PARAGRAPH_WORDS and "Related subjects" not in each]
        text = opening(" ".join([unquote(name).replace("_", " ") + ".", *prose]))
        own = list(dict.fromkeys(listed))
        rows.append((name, text, own[0] if len(own) == 1 else "", ";".join(own)))
    return tables_of(pd.DataFrame(rows, columns=["id", "text", "label", "labels"]), rows_of("links.tsv"))


def vispub(sheet: Path) -> Tables:
    """Read the main sheet of vispubdata.org, saved as CSV."""
    columns = ["Conference", "Year", "Title", "DOI", "Abstract", "InternalReferences"]
    papers = pd.read_csv(sheet, usecols=columns, keep_default_na=False).drop_duplicates("DOI")
    papers = papers[(papers.Year <= LAST_VIS_YEAR) & (papers.Abstract != "")]
    nodes = pd.DataFrame(
        {
            "id": papers.DOI.str.lower(),
            "text": papers.Title + ". " + papers.Abstract,
            "label": [VIS_TRACKS[conference] for conference in papers.Conference],
            "year": papers.Year,
        }
    )
    references = zip(nodes.id, papers.InternalReferences.str.lower(), strict=True)
    return tables_of(nodes, [(doi, other.strip()) for doi, listed in references for other in listed.split(";")])


BUILDERS = {builder.__name__: builder for builder in (debian, buildroot, wikispeedia, vispub)}


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=["cora", "citeseer", *BUILDERS])
    parser.add_argument("source", nargs="?", type=Path, help="the downloaded source; cora and citeseer need none")
    parser.add_argument("--out", required=True, type=Path, help="a new folder, such as $TAGPIPE_DATA/tables/NAME")
    options = parser.parse_args(arguments)
    if options.out.exists():
        parser.error(f"{options.out} exists. Name a new folder.")
    if (options.name in BUILDERS) != bool(options.source):
        parser.error("cora and citeseer take no source, and each of the others needs one.")
    try:
        tables = BUILDERS[options.name](options.source) if options.source else from_catalogue(options.name)
    except (OSError, ValueError) as error:
        parser.error(f"Cannot read the source: {error}. docs/leaderboard.md says what it must hold.")
    options.out.mkdir(parents=True)
    for name, table in tables.items():
        table.to_csv(options.out / f"{name}.csv", index=False)
    print(f"{options.out}: {len(tables['nodes']):,} nodes, {len(tables['edges']):,} edges")


if __name__ == "__main__":
    main(sys.argv[1:])
