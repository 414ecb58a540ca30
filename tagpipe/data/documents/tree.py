"""Which files in a folder are its documents."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from posixpath import splitext

from tagpipe.data.readers.formats import SUFFIXES
from tagpipe.data.readers.networks import GRAPH_SUFFIXES

MARKDOWN = (".md", ".markdown", ".mdown", ".mdx")
HTML = (".html", ".htm", ".xhtml")
DOCUMENTS = (*MARKDOWN, *HTML, ".txt")
_UNREAD = (".rst", ".adoc", ".org", ".mediawiki", ".ipynb", ".pdf", ".doc", ".docx", ".odt", ".rtf")
_DATA = {*SUFFIXES, *GRAPH_SUFFIXES, ".cites", ".pt", ".pth", ".npy", ".npz", ".mat"} - {".txt"}
_ABOUT_A_FOLDER = re.compile(r"(readme|licen[cs]e|copying|changelog|citation|notice|requirements)\b[^/]*", re.I)
_NEVER_CONTENT = r"node_modules|__MACOSX|_([Ss]idebar|[Ff]ooter|[Hh]eader|navbar)\.md"
# Beside the file by which a site's generator is known lie these templates, indexes and built copies of the pages.
_NOT_CONTENT = {
    "mkdocs.yml": "site|overrides",
    "_config.yml": "_site|_layouts|_includes|vendor",
    "hugo.toml": "public|layouts|themes|archetypes|static",
    "hugo.yaml": "public|layouts|themes|archetypes|static",
    "archetypes": "public|layouts|themes|archetypes|static",
    "docusaurus.config.js": "build|static",
    "docusaurus.config.ts": "build|static",
    "conf.py": "_build|_templates|_static",
    "objects.inv": r"_sources|_static|_modules|(genindex.*|py-modindex|search)\.html",
    "searchindex.js": r"_sources|_static|_modules|(genindex.*|py-modindex|search|print|toc)\.html",
    "sitemap.xml": r"404\.html|robots\.txt",
}


@dataclass
class Tree:
    """The files below a folder. Each is named by its path from there, with `/`."""

    documents: list[str] = field(default_factory=list)
    attachments: list[str] = field(default_factory=list)
    skipped: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # by cause
    vaults: tuple[str, ...] = ()  # how the paths within Obsidian's vaults begin


@lru_cache(1 << 16)
def suffix(path: str) -> str:
    return splitext(path)[1].lower()


def list_tree(root: Path) -> Tree:
    """List a folder in sorted order, without what is hidden and without tagpipe's own output."""
    tree, folders = Tree(), [""]
    if any(os.access(above / ".obsidian", os.F_OK) for above in root.resolve().parents):
        tree.vaults = ("",)
    for folder in folders:
        try:
            entries = {entry.name: entry for entry in os.scandir(root / folder)}
        except OSError:
            tree.skipped["unreadable"].append(folder or ".")
            continue
        if _is_output(set(entries)):
            continue
        if "config.edn" in entries and folder.lower().endswith("logseq/"):
            tree.skipped["of Logseq's settings and backups"].append(folder)
            continue
        if ".obsidian" in entries:
            tree.vaults += (folder,)
        patterns = [pattern for marker, pattern in _NOT_CONTENT.items() if marker in entries]
        not_content = re.compile("|".join([_NEVER_CONTENT, *patterns]))
        for name, entry in sorted(entries.items()):
            path = folder + name
            if name.startswith("."):
                continue
            if (printable := path.encode(errors="replace").decode()) != path:
                tree.skipped["with a name that is not UTF-8"].append(printable)
            elif not_content.fullmatch(name):
                tree.skipped["of a site's navigation, templates or build"].append(path)
            elif entry.is_symlink() and (suffix(name) in DOCUMENTS or not suffix(name)):
                tree.skipped["behind a symbolic link"].append(path)
            elif entry.is_dir(follow_symlinks=False):
                folders.append(path + "/")
            elif suffix(name) in DOCUMENTS and entry.is_file():
                tree.documents.append(path)
            else:
                tree.attachments.append(path)
                if suffix(name) in _UNREAD:
                    tree.skipped["in another format"].append(path)
    tree.documents.sort()
    return tree


def _is_output(names: set[str]) -> bool:
    """Whether these are the files of a project or of results. A report.html by itself may be the user's own."""
    has_report = "report.html" in names and not names.isdisjoint({".lock", "result.json", "label.json"})
    return has_report or "labels.sqlite" in names


def holds_documents(root: Path, has_edges: bool) -> bool:
    """Whether a folder is one of documents, and not one of tables with some notes about them.

    Args:
        root: a folder in none of the other layouts.
        has_edges: whether the user named a table of edges, which may then lie among the documents.
    """
    tree = list_tree(root)
    data = [path.lower() for path in tree.attachments if suffix(path.removesuffix(".gz")) in _DATA]
    stems = [path.split(".")[0] for path in data if "/" not in path]
    tables = [stem for stem in stems if stem not in ("classes", "labels")]
    if not has_edges and ({"edges", "relationships"} & set(tables) or "edges.txt" in tree.documents):
        return False
    documents = [path for path in tree.documents if not _ABOUT_A_FOLDER.fullmatch(path)]
    if all(_ABOUT_A_FOLDER.fullmatch(path.rpartition("/")[2]) for path in documents):
        tables += [path for path in data if "/" in path and suffix(path) != ".json"]
    return len(documents) > len(tables)
