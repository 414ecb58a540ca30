"""Which document a link means."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from posixpath import basename, dirname, join, normpath, splitext
from urllib.parse import unquote

from tagpipe.data.documents.tree import DOCUMENTS, HTML, MARKDOWN, suffix

_EXTERNAL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*:|//")
_INDEXES = ("index", "_index", "readme")


def path_in(address: str) -> str:
    """Return the path in an address, which is empty for another site and for a place on the same page."""
    address = address.strip()
    return "" if _EXTERNAL.match(address) else unquote(address.partition("#")[0].partition("?")[0]).replace("\\", "/")


def note_in(wikilink: str) -> str:
    """Return the note that a wikilink names. Within a table its `|` has a backslash before it."""
    return wikilink.partition("|")[0].partition("#")[0].rstrip("\\").strip()


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class Resolver:
    """The documents of a tree, by every path and name that leads to them.

    Args:
        ids: the documents' paths.
        aliases: further names or addresses of some documents.
        root_name: the name of the tree's folder, with which a root-relative link may begin.
    """

    def __init__(self, ids: Iterable[str], aliases: Mapping[str, Sequence[str]], root_name: str) -> None:
        self._root_name = root_name
        ordered = sorted(ids, key=lambda node: (suffix(node) not in MARKDOWN, node))
        stems = [(splitext(node)[0], node) for node in ordered]
        routes = [(node, node) for node in ordered] + stems
        for index in _INDEXES:
            routes += [(dirname(stem) or ".", node) for stem, node in stems if basename(stem).lower() == index]
        routes += [(name.strip("/") or ".", node) for node, names in aliases.items() for name in names if "/" in name]
        # The first route to claim a path keeps it.
        self._exact = dict(reversed(routes))
        self._folded = {folded(path): node for path, node in reversed(routes)}
        self._by_ending: dict[str, list[str]] = defaultdict(list)  # a/b.md is under `a/b` and `b`
        self._by_alias: dict[str, list[str]] = defaultdict(list)
        for stem, node in stems:
            parts = folded(stem).split("/")
            for start in range(len(parts)):
                self._by_ending["/".join(parts[start:])].append(node)
        for node, names in aliases.items():
            for name in set(map(folded, names)):
                self._by_alias[name].append(node)
        self._nearest: dict[int, dict[str, str]] = {}  # by the identity of one of those lists

    def add_redirects(self, redirects: Mapping[str, str]) -> None:
        """Let a link to a page that only forwards lead to where it forwards."""
        for page, address in redirects.items():
            if (path := path_in(address)) and (target := self.by_path(page, path)):
                served = dirname(page) if basename(page) == "index.html" else splitext(page)[0]
                self._exact.setdefault(page, target)
                self._exact.setdefault(served or ".", target)

    def by_path(self, source: str, path: str) -> str | None:
        """Return the document that a link in `source` leads to."""
        folder = dirname(source)
        if path.startswith("/"):  # the site's root may be a folder within the tree, such as docs/, or the one above it
            parts = folder.split("/")
            tries = [join(*parts[:depth], path.lstrip("/")) for depth in range(len(parts) + 1)]
            return self._first([*tries, path.removeprefix(f"/{self._root_name}/")])
        tries = [join(folder, path)]
        if suffix(source) in HTML:
            return self._first(tries)
        if suffix(path) not in DOCUMENTS:  # MkDocs and Hugo serve a/b.md as a/b/, and links may start from there
            is_served = path.endswith("/") and path.strip("./") and splitext(basename(source))[0] not in _INDEXES
            tries.insert(0 if is_served else 1, join(splitext(source)[0], path))
        if found := self._first(tries):
            return found
        named = self._ending_in(path)  # as Obsidian, Hugo and GitHub's wikis allow
        return named[0] if len(named) == 1 else None

    def by_name(self, source: str, wikilink: str) -> tuple[str | None, bool]:
        """Return the document that Obsidian takes a wikilink in `source` to mean, and whether that is a guess."""
        name, folder = note_in(wikilink), dirname(source)
        if name.startswith(("./", "../", "/")):
            return self.by_path(source, name), False
        named = self._ending_in(name) or self._by_alias.get(folded(name))
        # GitHub's wikis have hyphens for spaces in their files' names, and put the page after the `|`.
        for other in (name, note_in(wikilink.partition("|")[2])):
            named = named or self._ending_in(other.replace(" ", "-"))
        if not named or len(named) == 1:
            return named[0] if named else None, False
        nearest = self._nearest_by_folder(named)
        for path in (name, join(folder, name)):
            if (found := self._first([path])) and nearest.get(found) == found:
                return found, False
        return nearest.get(folder, nearest[""]), True

    def _nearest_by_folder(self, named: list[str]) -> dict[str, str]:
        """Return the shortest of these paths below each folder, and each path under itself."""
        if id(named) not in self._nearest:
            nearest = self._nearest[id(named)] = {}
            for node in sorted(named, key=lambda node: (len(node), node)):
                parts = node.split("/")
                for depth in range(len(parts) + 1):
                    nearest.setdefault("/".join(parts[:depth]), node)
        return self._nearest[id(named)]

    def _first(self, paths: Iterable[str]) -> str | None:
        for path in map(normpath, paths):
            if found := self._exact.get(path) or self._folded.get(folded(path)):
                return found
            # A built page stands for its source, and the other way round.
            if suffix(path) in (*HTML, *MARKDOWN) and (found := self._folded.get(folded(splitext(path)[0]))):
                return found
        return None

    def _ending_in(self, path: str) -> list[str]:
        stem = folded(splitext(path)[0] if suffix(path) in DOCUMENTS else path)
        return self._by_ending.get(stem, [])
