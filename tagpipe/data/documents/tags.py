"""A document's tags, which stand in its front matter or, as `#tag`, in its text."""

import re
from collections.abc import Iterable, Sequence

from tagpipe.data.documents.front_matter import Fields
from tagpipe.data.documents.links import folded
from tagpipe.data.documents.pages import Page
from tagpipe.data.readers.rows import header_key

TAGS = "tags"
# A tag follows a space or begins the marked words of a link, and is not a number.
TAG = re.compile(r"#(?<![^\s\x05]#)(?![0-9]+(?![\w/-]))([\w/-]+)")
_TAG_WITH_SPACE = re.compile(f"{TAG.pattern} ?")


def add_tags(fields: Fields, in_text: Sequence[str]) -> None:
    """Make the field `tags` hold all of a note's tags once, as Obsidian counts them."""
    tags = {folded(tag): tag for tag in (*_tags_of(fields), *in_text)}
    if tags:
        fields[next((key for key in fields if header_key(key) == TAGS), TAGS)] = list(tags.values())


def hide_tags(pages: Iterable[Page], fields: Iterable[Fields]) -> None:
    """Take every `#tag` that is a label out of the texts, where it would give that label away."""
    labels = {folded(tag) for each in fields for tag in _tags_of(each)}

    def without(text: str) -> str:
        text = _TAG_WITH_SPACE.sub(lambda found: "" if folded(found[1]) in labels else found[0], text)
        return "\n".join(map(str.rstrip, text.strip().split("\n")))

    for page in pages:
        page.title, page.body = without(page.title), without(page.body)


def _tags_of(fields: Fields) -> list[str]:
    found = next((value for key, value in fields.items() if header_key(key) == TAGS), [])
    names = re.split("[,;|]", found) if isinstance(found, str) else found
    return [tag for name in names if (tag := name.strip().removeprefix("#"))]
