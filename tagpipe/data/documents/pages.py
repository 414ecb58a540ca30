"""One document's title, text and links. Markdown is rendered first, so that it is read as HTML is."""

import re
import textwrap
from dataclasses import dataclass, field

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
# What CommonMark does not know: wikilinks, Obsidian's comments and callouts, templates' tags, and attributes.
_EXTENSION = re.compile(
    r"!\[\[[^\[\]\n`]+\]\]|\[\[(?<!\\\[\[)[^\[\]\n`]+\]\](?!\()|%%[^`]*?%%|\[![\w-]+\][+-]?(?=\s)|\[TOC\]"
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
    ".navheader, .navfooter, .breadcrumb, .breadcrumbs, #toc, #footer, .footer"
)
_PARAGRAPHS = "p, h1, h2, h3, h4, h5, h6, pre, blockquote, table, dl, hr, section, article, figure, details"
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
    # A heading that begins <title> is the title without the site's name, even within a <header>.
    headings = [_one_line(_cleaned(heading)) for heading in root.css("h1")]
    named = next((heading for heading in headings if heading and named.startswith(heading)), named)
    page = _page(_cleaned(root))
    page.title = page.title or named or "".join(headings[:1])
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
    if not originals:
        return _page(root)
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
    return Page(title.strip(), re.sub(r"\n\s*\n", "\n\n", body).strip(), page.links, wikilinks)


def without_wikilinks(text: str) -> str:
    """Return the text with each wikilink as its alias or its note's name, and with nothing for an embed."""

    def words(link: re.Match[str]) -> str:
        target, _, alias = link[2].partition("|")
        note, _, heading = target.partition("#")
        return "" if link[1] else (alias or note.rpartition("/")[2] or heading).strip()

    return WIKILINK.sub(words, text)


def _cleaned(root: LexborNode) -> LexborNode:
    for node in reversed(root.css(_NOT_TEXT)):  # inner nodes go first, since a removed node must not be touched
        if node.mem_id != root.mem_id:
            node.decompose()
    return root


def _one_line(node: LexborNode | None) -> str:
    return " ".join(node.text().split()) if node else ""


def _page(root: LexborNode) -> Page:
    """Read an element's text and links. It has a title if it begins with a top heading."""
    links = [node.attrs.get("href") or "" for node in root.css("a[href]:not(pre a, code a)")]
    heading = _one_line(root.css_first("h1"))
    for node in reversed(root.css("pre")):
        node.insert_before(_PARAGRAPH + node.text().replace("\n", _LINE).replace(" ", _SPACE))
        node.inner_html = ""
    for selector, mark in ((_PARAGRAPHS, _PARAGRAPH), (_LINES, _LINE), ("td, th", " ")):
        for node in root.css(selector):
            node.insert_before(mark)
            node.insert_after(mark)
    paragraphs = " ".join(root.text().split()).split(_PARAGRAPH)
    lines = ("\n".join(filter(None, map(str.strip, paragraph.split(_LINE)))) for paragraph in paragraphs)
    body = "\n\n".join(filter(None, lines)).replace(_SPACE, " ")
    return Page(heading if body.partition("\n")[0] == heading else "", body, links)
