"""Finds the node that a row of labels means, by its id and by a text that a spreadsheet may have changed."""

import math
import re
import unicodedata
from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from tagpipe.data.build import find_node
from tagpipe.data.cells import as_number
from tagpipe.data.graph import TextGraph
from tagpipe.runtime.errors import TagpipeError, log
from tagpipe.runtime.spreadsheets import unprotected
from tagpipe.runtime.text import printable

CUT_LENGTH = 2000  # characters of a text in tagpipe's own files
MIN_PREFIX = 20  # letters and digits, for the opening of a text to stand for it
MIN_SHARED_WORDS = 0.8  # of the shorter text, for two texts to be one that was edited
_REMEDY = (
    "Was one column sorted without the others, or were the rows numbered anew? Restore the ids. If each label belongs "
    "to the text beside it, remove the id column; if it belongs to the id, remove the text column."
)


class Claim(NamedTuple):
    """What a row says about its node."""

    place: str
    id: str
    text: str
    is_labelled: bool


def match_nodes(rows: Sequence[Claim], graph: TextGraph, is_numbered: bool, is_text: bool) -> list[list[int]]:
    """Return the nodes of each row. A labelled row has at least one, and its text is not another node's.

    Args:
        is_numbered: whether the ids are missing, or may be a tool's own numbers. The texts then name the nodes.
        is_text: false if the texts are from a column such as `description`, which may as well hold the user's notes.
    """
    position, texts = graph.positions, _NodeTexts(graph)
    named = [find_node(row.id if row.id in position else unprotected(row.id), position) for row in rows]
    pairs = list(zip(rows, named, strict=True))
    has_texts = any(row.text for row in rows)
    if is_numbered or (has_texts and set(named) == {None}):
        found = [texts.nodes_with(row, node) for row, node in pairs]
        # Numbers that name just the nodes of these texts are ids after all, unless they count the rows from 1.
        by_text = {node for row, nodes in zip(rows, found, strict=True) for node in nodes if row.is_labelled}
        is_count = all(row.id == str(number) for number, row in enumerate(rows, 1))
        if is_count or by_text != {node for row, node in pairs if row.is_labelled}:
            return found
    for row, node in pairs:
        if node is None and row.is_labelled:
            remedy = "If the ids are another tool's row numbers, remove that column. " if has_texts else ""
            raise TagpipeError(
                f"{row.place}: {row.id!r} is not the id of a node of {graph.name}. Correct or remove the row. {remedy}"
                "A spreadsheet may have changed the id, as it changes 007 to 7."
            )
    texts.check([(row, node) for row, node in pairs if node is not None and row.text], is_text)
    return [[] if node is None else [node] for node in named]


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", printable(text)).casefold())


def _key(text: str) -> str:
    """Return a text's letters and digits, which no spreadsheet changes."""
    return "".join(_words(text))


def _keys(text: str) -> set[str]:
    """Return the keys under which a table may hold a text: whole, cut, or as its title or its abstract alone."""
    title, _, abstract = text.partition("\n")
    return set(map(_key, {text, text[:CUT_LENGTH], title, abstract})) - {""} or {""}


def _same_number(one: str, other: str) -> bool:
    first, second = as_number(one.replace(",", ".")), as_number(other.replace(",", "."))
    return first is not None and second is not None and math.isclose(first, second, rel_tol=1e-2 * ("E" in one))


def _overlap(one: str, other: str) -> bool:
    """Whether one text is part of the other, or nearly."""
    short, long = sorted((_words(one), _words(other)), key=len)
    shared = sum(map(set(long).__contains__, short))
    return bool(short) and ("".join(short) in "".join(long) or shared >= MIN_SHARED_WORDS * len(short))


class _NodeTexts:
    """The texts of a graph. They are indexed only once a text has to be searched for."""

    def __init__(self, graph: TextGraph) -> None:
        self._graph = graph
        self._texts = graph.texts or ()

    @cached_property
    def _index(self) -> list[tuple[str, int]]:
        return sorted((key, node) for node, text in enumerate(self._texts) for key in _keys(text))

    def _search(self, key: str, prefix: bool) -> list[int]:
        end = key + ("\U0010ffff" if prefix and len(key) >= MIN_PREFIX else "\0")
        found = self._index[bisect_left(self._index, (key,)) : bisect_left(self._index, (end,))]
        return sorted({node for _, node in found})

    def nodes_with(self, row: Claim, likely: int | None) -> list[int]:
        """Return the node `likely` if it has the row's text, and otherwise the node that has it, with its copies."""
        text, key = row.text, _key(row.text)
        if likely is not None and text.split() == self._texts[likely][:CUT_LENGTH].split():
            return [likely]
        if not row.is_labelled:
            return []
        nodes = self._search(key, prefix=False) or self._search(key, prefix=True)
        nodes = [node for node in nodes if self._texts[node].split() == text.split()] or nodes
        if likely is not None and (likely in nodes or (not nodes and _overlap(text, self._texts[likely]))):
            return [likely]
        if len({self._texts[node] for node in nodes}) != 1:
            raise TagpipeError(
                f"{row.place} has no id of a node, and its text, {text[:60]!r}, fits {len(nodes)} nodes of "
                f"{self._graph.name}. Give each row its node's id, in a column `id`."
            )
        return nodes

    def check(self, rows: Sequence[tuple[Claim, int]], is_text: bool) -> None:
        """Refuse labelled rows whose texts are not those of their nodes."""
        changed = []
        for (place, _, text, is_labelled), node in rows:
            own = self._texts[node]
            if not is_labelled or text == own[:CUT_LENGTH] or _same_number(text, own):
                continue
            if not (key := _key(text)) or key in _keys(own):
                continue
            edited = _overlap(text, own)
            if others := self._search(key, prefix=not edited):
                raise TagpipeError(
                    f"{place}: the text is not that of the node {self._graph.ids[node]!r}, but that of "
                    f"{self._graph.ids[others[0]]!r}, so labels would go to the wrong nodes. {_REMEDY}"
                )
            if is_text and not edited:
                changed.append(place)
        message = f"the texts of {len(changed)} labelled row(s) are not those of the nodes with their ids"
        if 2 * len(changed) > sum(row.is_labelled for row, _ in rows) and len(changed) > min(2, len(rows) / 2):
            raise TagpipeError(f"{changed[0]}: {message}. {_REMEDY}")
        if changed:
            log.warning("%s: %s, nor of any other. Their labels follow the ids.", changed[0], message)
