"""One document's title, text and links, from HTML or plain text."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from selectolax.lexbor import LexborHTMLParser, LexborNode

from tagpipe.data.documents.html_tags import closed_html
from tagpipe.data.documents.navigation import MAIN, lone_article, one_line, remove_navigation

WIKILINK = re.compile(r"(?<!\\)(!?)\[\[([^\[\]\n`]+)\]\](?!\()")
_SEPARATOR = re.compile(r" [-|–—·•»:]|$")
_PARAGRAPHS = "p, h1, h2, h3, h4, h5, h6, blockquote, table, dl, hr, section, article, aside, figure, details"
_LINES = "div, ul, ol, li, dt, dd, tr, br, summary, caption, figcaption, address, center, header, footer, legend"
_CELLS = "td, th, option, button, textarea, text"
_LINKS = ":is(a[href], wiki-link):not([href^='#'], [href^='http://'], [href^='https://'], pre *, code *)"
# Control characters keep places in the text while its white space is collapsed.
_PARAGRAPH, _LINE, _SPACE = "\1", "\2", "\3"
CONTROL = re.compile("[\1-\6]")
# Until the graph is built, a link's words are marked with its position in `Page.links`.
MARKED = re.compile("\4([0-9]+)\5([^\4\6]*)\6")


class Link(NamedTuple):
    target: str  # an address, or what stands between a wikilink's brackets
    is_wikilink: bool


@dataclass
class Page:
    title: str
    body: str
    links: list[Link] = field(default_factory=list)
    redirect: str = ""  # the address to which the page only forwards
    tags: list[str] = field(default_factory=list)  # Markdown's #tags outside code, without the sign


def read_text(source: str) -> Page:
    links: list[Link] = []
    return Page("", with_marked_wikilinks(source, links).strip(), links)


def read_html(source: str) -> Page:
    tree = LexborHTMLParser(closed_html(source))
    if refresh := tree.css_first("head > meta[http-equiv=refresh i][content]"):
        target = re.match(r"""\s*0\s*[;,]\s*url\s*=\s*['"]?([^'"]+)""", refresh.attributes["content"] or "", re.I)
        if target:
            return Page("", "", redirect=target[1])
    named = one_line(tree.css_first("head > title"))
    root = tree.css_first(MAIN) or tree.body
    if root is None:  # a page of frames
        return Page(named, "")
    remove_navigation(root, named)
    root = lone_article(root) or root
    for anchor in root.css("a[href^='#'], .headerlink"):
        if not any(map(str.isalnum, anchor.text())):
            anchor.decompose(recursive=False)
    headings = [one_line(heading) for heading in root.css("h1")]
    page = page_of(root)
    # What begins <title>, up to a separator, is the title without the site's name.
    first_line = unmarked(page.body.partition("\n")[0])
    starts = [text for text in (*headings, first_line) if text and named.startswith(text)]
    whole = [text for text in starts if _SEPARATOR.match(named, len(text))]
    page.title = page.title or next(filter(None, [*whole, named, *headings]), "")
    return page


def page_of(root: LexborNode) -> Page:
    """Read an element's text and links. It has a title if it begins with a top heading."""
    links: list[Link] = []
    for node in root.css(_LINKS):
        for part in list(node.traverse(include_text=True)):
            if words := part.text_content:
                part.replace_with(_marked(words, len(links)))
        is_wikilink = node.tag == "wiki-link"
        links.append(Link(node.attrs.get("to" if is_wikilink else "href") or "", is_wikilink))
    heading = one_line(root.css_first("h1"))
    for node in root.css("pre:not(pre *)"):
        for line_break in node.css("br"):
            line_break.replace_with("\n")
        code = node.text().expandtabs(4).replace("\n", _LINE).replace(" ", _SPACE)
        node.insert_before(_PARAGRAPH + code + _PARAGRAPH)
        node.decompose(recursive=False)
    for selector, mark in ((_PARAGRAPHS, _PARAGRAPH), (_LINES, _LINE), (_CELLS, " ")):
        for node in root.css(selector):
            node.insert_before(mark)
            node.insert_after(mark)
    paragraphs = " ".join(root.text().split()).split(_PARAGRAPH)
    lines = ["\n".join(filter(None, map(str.strip, each.split(_LINE)))) for each in paragraphs if each.strip()]
    body = "\n\n".join(filter(None, lines)).replace(_SPACE, " ")
    return Page(heading if body.partition("\n")[0] == heading else "", body, links)


def wikilink_words(link: re.Match[str]) -> str:
    """Return a wikilink's alias or its note's name, and nothing for an embed."""
    target, _, alias = link[2].partition("|")
    note, _, heading = target.partition("#")
    return "" if link[1] else (alias or note.rpartition("/")[2] or heading).strip()


def with_marked_wikilinks(text: str, links: list[Link]) -> str:
    """Return the text with the marked words of each wikilink, and add the wikilinks to `links`."""

    def words(link: re.Match[str]) -> str:
        links.append(Link(link[2], is_wikilink=True))
        return _marked(wikilink_words(link), len(links) - 1)

    return WIKILINK.sub(words, text) if "[[" in text else text


def unmarked(text: str) -> str:
    return MARKED.sub(r"\2", text) if "\4" in text else text


def _marked(text: str, position: int) -> str:
    words = text.strip()
    return text.replace(words, f"\4{position}\5{words}\6", 1) if words and "\4" not in words else text
