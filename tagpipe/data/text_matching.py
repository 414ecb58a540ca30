"""Recognises a node's text in a table that people and their spreadsheets have handled."""

import math
import re
import unicodedata
from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property

from tagpipe.data.cells import as_number
from tagpipe.data.graph import TextGraph
from tagpipe.runtime.errors import TagpipeError, log
from tagpipe.runtime.text import printable

CUT_LENGTH = 2000  # characters of a text in tagpipe's own files
MIN_PREFIX = 20  # letters and digits, for the opening of a text to stand for it
MIN_SHARED_WORDS = 0.8  # of the shorter text, for two texts to be one that was edited
_REMEDY = (
    "Was one column sorted without the others, or were the rows numbered anew? Restore the ids. If each label belongs "
    "to the text beside it, remove the id column; if it belongs to the id, remove the text column."
)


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


class NodeTexts:
    """The texts of a graph. They are indexed only once a text has to be searched for."""

    def __init__(self, graph: TextGraph) -> None:
        self._graph, self._texts = graph, graph.texts or ()

    @cached_property
    def _index(self) -> list[tuple[str, int]]:
        return sorted((key, node) for node, text in enumerate(self._texts) for key in _keys(text))

    def _search(self, key: str, prefix: bool) -> list[int]:
        end = key + ("\U0010ffff" if prefix and len(key) >= MIN_PREFIX else "\0")
        found = self._index[bisect_left(self._index, (key,)) : bisect_left(self._index, (end,))]
        return sorted({node for _, node in found})

    def nodes_with(self, text: str, place: str, likely: int | None) -> list[int]:
        """Return the node `likely` if it has this text, and otherwise the node that has it, with its copies."""
        key = _key(text)
        nodes = self._search(key, prefix=False) or self._search(key, prefix=True)
        nodes = [node for node in nodes if self._texts[node].split() == text.split()] or nodes
        if likely is not None and (likely in nodes or (not nodes and _overlap(text, self._texts[likely]))):
            return [likely]
        if len({self._texts[node] for node in nodes}) != 1:
            raise TagpipeError(
                f"{place} has no id of a node, and its text, {text[:60]!r}, fits {len(nodes)} nodes of "
                f"{self._graph.name}. Give each row its node's id, in a column `id`."
            )
        return nodes

    def check(self, rows: Sequence[tuple[str, int, str, bool]], is_text: bool) -> None:
        """Refuse labelled rows whose texts are not their nodes'.

        Args:
            rows: each row's place, node and text, and whether it is labelled.
            is_text: false for a column such as `description`, which may as well hold the user's notes.
        """
        changed = []
        for place, node, text, is_labelled in rows:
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
        if 2 * len(changed) > sum(is_labelled for *_, is_labelled in rows) and len(changed) > min(2, len(rows) / 2):
            raise TagpipeError(f"{changed[0]}: {message}. {_REMEDY}")
        if changed:
            log.warning("%s: %s, nor of any other. Their labels follow the ids.", changed[0], message)
