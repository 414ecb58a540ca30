"""What is not a page's content. Only what is closed, and known to be script, hidden or navigation, is removed."""

from selectolax.lexbor import LexborNode

from tagpipe.data.documents.html_tags import UNCLOSED

_UNSEEN = (
    "script, style, template, noscript, iframe, pre button, button[class*=copy], svg title, svg desc, svg metadata, "
    "[hidden]:not([role=tabpanel], [hidden=until-found]), "
    "[aria-hidden=true]:is(a, svg, .katex-html, [class*=icon], [class*=material])"
)
_DECLARED = "nav, [role=navigation], [role=search], [role=banner], [role=contentinfo]"
# Names that generators give to navigation, and that a section about navigation may have too.
_NAMED = ".navbar, #navbar, .navheader, .navfooter, .nav-panel, [class*=breadcrumb i], [id*=breadcrumb i]"
# These are the site's when they stand around the content, and may be the author's within it.
_AROUND = "header, footer, .footer, #footer, #banner, #sidebar, .nav, #nav, .navigation, #navigation"
# These are navigation if most of their words are links.
_MENUS = "aside, .sidebar, .menu, #menu, #toc, #table_of_contents, .pagination, .pager"
_CANDIDATES = f":is({_UNSEEN}, {_DECLARED}, {_NAMED}, {_AROUND}, {_MENUS}):not([{UNCLOSED}])"
MAIN = "main:not([hidden]), [role=main]"
_CONTENT = "main *, [role=main] *, article *, section *, blockquote *, figure *"


def remove_navigation(root: LexborNode, title: str = "", is_content: bool = False) -> None:
    """Remove what is not content from below `root`.

    Args:
        root: a page's body or its main part.
        title: the page's `<title>`. A header whose top heading begins it is the page's own, and not the site's.
        is_content: whether an author wrote all of it, as in Markdown.
    """
    if not (candidates := [node for node in root.css(_CANDIDATES) if node.mem_id != root.mem_id]):
        return
    certain, named, around, asides = (
        {node.mem_id for node in root.css(selector)}
        for selector in (f"{_UNSEEN}, {_DECLARED}", _NAMED, _AROUND, "aside:not([class*=menu], [class*=toc])")
    )
    inside = {node.mem_id for node in root.css(f":is({_AROUND}, aside):is({_CONTENT})")}

    def is_navigation(node: LexborNode) -> bool:
        if node.mem_id in certain:
            return True
        # A section is named after its heading, so one about navigation has that id.
        if node.tag in ("h1", "h2", "h3", "h4", "h5", "h6") or node.css_first(".headerlink"):
            return False
        if node.tag == "section":
            return _is_mostly_links(node)
        if node.mem_id in named:
            return not node.css_first("h1, h2, p + p")
        is_inside = is_content or node.mem_id in inside
        heading = one_line(node.css_first("h1"))
        if heading and (is_inside or title.startswith(heading)):
            return False
        if node.mem_id in around and not is_inside:
            return True
        return not (is_inside and node.mem_id in asides) and _is_mostly_links(node)

    for node in [node for node in candidates if is_navigation(node)]:
        node.decompose(recursive=False)


def lone_article(root: LexborNode) -> LexborNode | None:
    """Return the only article, unless prose stands beside it."""
    articles = root.css("article:not(article *)")
    if len(articles) != 1:
        return None
    beside = root.css(":is(p, h1, h2, h3, li, td, dd, pre, blockquote, aside):not(article *)")
    return articles[0] if all(map(_is_mostly_links, beside)) else None


def one_line(node: LexborNode | None) -> str:
    return " ".join(node.text().split()) if node else ""


def _is_mostly_links(node: LexborNode) -> bool:
    linked = sum(len(one_line(link)) for link in node.css("a[href]"))
    return 2 * linked >= len(one_line(node))
