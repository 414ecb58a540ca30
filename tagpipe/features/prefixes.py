"""The prefixes that E5's and nomic's model cards require, and that their files do not declare."""

import re
from collections.abc import Iterable

_E5 = r"(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?"
_NOMIC = r"nomic-embed-text(-v1(\.5)?)?"
# The first of each is the one that its card names for vectors that are used as features.
_PREFIXES = {
    ("intfloat", _E5): ("query", "passage"),
    ("nomic-ai", _NOMIC): ("classification", "clustering", "search_document", "search_query"),
}


def hub_prefixes(model: str) -> dict[str, str]:
    """Return a Hub model's prefixes by name, with the default first."""
    is_original = any(re.fullmatch(f"{owner}/{name}", model, re.IGNORECASE) for owner, name in _PREFIXES)
    return prefixes_by_name([model]) if is_original else {}


def prefixes_by_name(names: Iterable[str]) -> dict[str, str]:
    """Return those of a model that goes by one of these names, as a server's tag or a folder's name does."""
    for name in names:
        for (_, pattern), tasks in _PREFIXES.items():
            if re.search(rf"(?<![a-z\d]){pattern}(?![a-z])(?!.*instruct)", name.lower().replace("_", "-")):
                return {task: f"{task}: " for task in tasks}
    return {}
