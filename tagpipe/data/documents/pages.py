"""One document's title, text and links. Markdown is rendered first, so that it is read as HTML is."""

import re
import textwrap
from collections import Counter
from dataclasses import dataclass, field, replace

import pyromark
from selectolax.lexbor import LexborHTMLParser, LexborNode

_MARKDOWN = pyromark.Markdown(
    options=pyromark.Options.ENABLE_TABLES
    | pyromark.Options.ENABLE_FOOTNOTES
    | pyromark.Options.ENABLE_STRIKETHROUGH
    | pyromark.Options.ENABLE_TASKLISTS
    | pyromark.Options.ENABLE_MATH
)
WIKILINK = re.compile(r"(?<!\\)(!?)\[\[([^\[\]\n`]+)\]\](?!\()")
# A tag follows a space, and is not a number.
TAG = re.compile(r"#(?<!\S#)(?![0-9]+(?![\w/-]))([\w/-]+)")
# What CommonMark does not know: wikilinks, Obsidian's comments and callouts, templates' tags, and attributes.
_EXTENSION = re.compile(
    r"!\[\[[^\[\]\n`]+\]\]|\[\[(?<!\\\[\[)[^\[\]\n`]+\]\](?!\()|%%[^`]*?%%|\[![\w-]+\][+-]?(?: |(?=\n))|\[TOC\]"
    r"|\{\{[<%][^`{}]*[>%]\}\}|\{%[^`{}]*%\}|\{(?::| ?[#.][a-zA-Z])[^`{}\n]*\}|:::(?<![^\n]:::).*"
)
# Hugo's and Jekyll's ways to write an address.
_ADDRESS = re.compile(
    r"""\{\{[<%] *(?:rel)?ref +"([^"\n]+)" *[>%]\}\}|\{% *(?:link|post_url) +(\S+) *%\}"""
    r"""|\{\{ *["']([^"'\n]+)["'] *\| *(?:relative|absolute)_url *\}\}|\{\{ *site\.(?:base)?url *\}\}"""
)
# MkDocs indents the body of a note or a tab, which CommonMark would take for code.
_ADMONITION = re.compile(r'\n(?:(?:!!!|\?\?\?\+?) [\w -]+|=== (?="))(?:"(.*)")? *\n((?:(?: {4}.*|\t.*| *)\n)*)')
_NOT_TEXT = (
    "script, style, template, noscript, svg, iframe, button, select, [hidden], [aria-hidden=true], .headerlink, "
    "nav, header, footer, aside, [role=navigation], [role=search], [role=banner], [role=contentinfo], "
    ".nav, .navbar, .navigation, .navheader, .navfooter, .breadcrumb, .breadcrumbs, .footer, "
    "#nav, #navbar, #navigation, #sidebar, #toc, #table_of_contents, #banner, #footer"
)
_SEPARATOR = re.compile(r" [-|–—·•»:]|$")
_PARAGRAPHS = "p, h1, h2, h3, h4, h5, h6, blockquote, table, dl, hr, section, article, figure, details"
_LINES = "div, ul, ol, li, dt, dd, tr, br, summary, caption, figcaption, address, center"
# Control characters keep places in the text while its white space is collapsed.
_PARAGRAPH, _LINE, _SPACE = "\1", "\2", "\3"
_PLACEHOLDER = re.compile("\4([0-9]+)\5")
_CONTROL = re.compile("[\1-\5]")


@dataclass
class Page:
    title: str
    body: str
    links: list[str] = field(default_factory=list)
    wikilinks: list[str] = field(default_factory=list)  # what stands between the brackets
    redirect: str = ""  # the address to which the page only forwards
    tags: list[str] = field(default_factory=list)  # Markdown's #tags outside code, without the sign


def read_text(source: str) -> Page:
    links = [found[2] for found in WIKILINK.finditer(source)]
    return Page("", without_wikilinks(source).strip(), wikilinks=links)


def read_html(source: str) -> Page:
    tree = LexborHTMLParser(source)
    if refresh := tree.css_first("head > meta[http-equiv=refresh i][content]"):
        target = re.match(r"""\s*0\s*[;,]\s*url\s*=\s*['"]?([^'"]+)""", refresh.attributes["content"] or "", re.I)
        if target:
            return Page("", "", redirect=target[1])
    named = _one_line(tree.css_first("head > title"))
    root = tree.css_first("main:not([hidden]), [role=main]") or tree.body
    if root is None:  # a page of frames
        return Page(named, "")
    articles = root.css("article:not(article *, aside *, nav *, footer *)")
    root = articles[0] if len(articles) == 1 else root
    for anchor in root.css("a[href^='#']"):
        if anchor.text(strip=True) in ("#", "¶", "§", "🔗"):
            anchor.decompose(recursive=False)
    headings = [_one_line(_cleaned(heading)) for heading in root.css("h1")]  # also those within a <header>
    page = _page(_cleaned(root))
    # What begins <title>, up to a separator, is the title without the site's name.
    starts = [text for text in (page.body.partition("\n")[0], *headings) if text and named.startswith(text)]
    whole = [text for text in starts if _SEPARATOR.match(named, len(text))]
    page.title = page.title or next(filter(None, [*whole, named, *headings]), "")
    return page


def read_markdown(source: str) -> Page:
    originals: dict[str, str] = {}

    def set_aside(found: re.Match[str]) -> str:
        originals[number := str(len(originals))] = found[0]
        return f"\4{number}\5"

    source = _ADDRESS.sub(lambda found: "".join(found.groups("")).replace(" ", "%20"), _CONTROL.sub("", source))
    source = _ADMONITION.sub(lambda found: f"\n\n{found[1] or ''}\n\n{textwrap.dedent(found[2])}\n", f"\n{source}\n")
    root = LexborHTMLParser("<body>" + _MARKDOWN.html(_EXTENSION.sub(set_aside, source))).body
    assert root is not None
    root = _cleaned(root)
    tags = _tags(root, written) if (written := set(TAG.findall(source))) else []
    if not originals:
        return replace(_page(root), tags=tags)
    in_code = {number for code in root.css("code, pre, .math") for number in _PLACEHOLDER.findall(code.text())}
    wikilinks = []

    def shown(found: re.Match[str]) -> str:
        original = originals.get(found[1], "")
        if found[1] in in_code:
            return original
        if link := WIKILINK.fullmatch(original):
            wikilinks.append(link[2])
        return without_wikilinks(original) if link else ""

    page = _page(root)
    title, body = (_PLACEHOLDER.sub(shown, text) for text in (page.title, page.body))
    body = re.sub(r"\n\n\n+", "\n\n", "\n".join(map(str.rstrip, body.split("\n"))))
    return Page(title.strip(), body.strip(), page.links, wikilinks, tags=tags)


def without_wikilinks(text: str) -> str:
    """Return the text with each wikilink as its alias or its note's name, and with nothing for an embed."""

    def words(link: re.Match[str]) -> str:
        target, _, alias = link[2].partition("|")
        note, _, heading = target.partition("#")
        return "" if link[1] else (alias or note.rpartition("/")[2] or heading).strip()

    return WIKILINK.sub(words, text)


def _tags(root: LexborNode, written: set[str]) -> list[str]:
    """Of the tags in the source, return those that are shown outside code. An escaped one is not among them."""
    in_code = " ".join(code.text() for code in root.css("code, pre:not(:has(code)), .math"))
    shown = Counter(TAG.findall(root.text(separator=" "))) - Counter(TAG.findall(in_code))
    return [tag for tag in shown if tag in written]


def _cleaned(root: LexborNode) -> LexborNode:
    for node in root.css(_NOT_TEXT):
        # Sphinx names a section after its heading, so one about navigation has that id.
        is_section = node.id and (node.tag in ("h1", "h2", "h3", "h4") or node.css_first(".headerlink"))
        if node.mem_id != root.mem_id and not is_section:
            node.decompose(recursive=False)
    return root


def _one_line(node: LexborNode | None) -> str:
    return " ".join(node.text().split()) if node else ""


def _page(root: LexborNode) -> Page:
    """Read an element's text and links. It has a title if it begins with a top heading."""
    links = [node.attrs.get("href") or "" for node in root.css("a[href]:not(pre a, code a)")]
    heading = _one_line(root.css_first("h1"))
    for node in root.css("pre:not(pre *)"):
        code = node.text().expandtabs(4).replace("\n", _LINE).replace(" ", _SPACE)
        node.insert_before(_PARAGRAPH + code + _PARAGRAPH)
        node.decompose(recursive=False)
    for selector, mark in ((_PARAGRAPHS, _PARAGRAPH), (_LINES, _LINE), ("td, th", " ")):
        for node in root.css(selector):
            node.insert_before(mark)
            node.insert_after(mark)
    paragraphs = " ".join(root.text().split()).split(_PARAGRAPH)
    lines = ("\n".join(filter(None, map(str.strip, paragraph.split(_LINE)))) for paragraph in paragraphs)
    body = "\n\n".join(filter(None, lines)).replace(_SPACE, " ")
    return Page(heading if body.partition("\n")[0] == heading else "", body, links)
