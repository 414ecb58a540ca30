"""The CPU time that reading a folder of 20,000 documents takes. Run it with `scripts/bench documents`."""

import random
import tempfile
import time
from pathlib import Path

from bench_tools import report

import tagpipe

FILES = 20_000
MENU = "".join(f'<li><a href="/topic{topic}/">Topic {topic}</a></li>' for topic in range(20))


def write_documents(root: Path, suffix: str) -> int:
    """Write documents of 600 words in ten paragraphs, each with a heading and a link, and return their bytes."""
    draw = random.Random(0)
    words = ["".join(draw.choices("abcdefghijklmnopqrstuvwxyz", k=draw.randint(2, 9))) for _ in range(5000)]
    size = 0
    for node in range(FILES):
        parts = [(" ".join(draw.choices(words, k=58)), draw.randrange(FILES)) for _ in range(10)]
        if suffix == ".md":
            text = f"---\ntitle: Note {node}\ntags: [a, b]\n---\n"
            for at, (prose, other) in enumerate(parts):
                link = f"[[note{other}]]" if at % 2 else f"[more](../topic{other % 20}/note{other}.md)"
                text += f"## Part\n\n{prose} **bold** {link}\n\n"
        else:
            text = f"<!doctype html><title>Note {node}</title><nav><ul>{MENU}</ul></nav><main><h1>Note {node}</h1>"
            for prose, other in parts:
                link = f'<a href="../topic{other % 20}/note{other}.html">more</a>'
                text += f"<section><h2>Part</h2><p>{prose} <b>bold</b> {link}</p></section>\n"
        path = root / f"topic{node % 20}" / f"note{node}{suffix}"
        path.parent.mkdir(exist_ok=True)
        size += path.write_text(text)
    return size


def documents() -> None:
    for name, suffix in (("Markdown", ".md"), ("HTML", ".html")):
        with tempfile.TemporaryDirectory() as folder:
            size = write_documents(Path(folder), suffix)
            start = time.process_time()
            graph = tagpipe.load(folder)
            seconds = time.process_time() - start
        detail = f"{size / 1e6:.0f} MB, {graph.edges.shape[1]:,} edges"
        report(f"CPU time reading {FILES:,} {name} files", detail, seconds, " s")
