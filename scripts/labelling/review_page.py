"""How quick the page of `tagpipe review` is, in Chromium, on Debian and on a generated graph of 100,000 nodes.

Usage: review_page.py FOLDER [debian] [generated]. FOLDER keeps the projects. Times are wall seconds, so run it alone.
"""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from cost import generated
from playwright.sync_api import sync_playwright
from protocol import folder_of, read

import tagpipe

ANSWERS = 150
PAUSE_MS = 250  # between answers, so that nearly all of them come during a refit
# From an answer, or from a change of the search, to the frame after the page has changed.
TIMED = """async ([selector, words]) => {
    const started = performance.now();
    await new Promise((done) => {
        new MutationObserver(done).observe(document.querySelector(selector), { childList: true });
        const input = document.querySelector(".filters input");
        if (input) Object.assign(input, { value: words }).dispatchEvent(new Event("input"));
        else document.querySelector(".choice").click();
    });
    await new Promise(requestAnimationFrame);
    return performance.now() - started;
}"""
# From a second answer, given just after a refit has begun, until the suggestions have learned from it.
LEARNED = """async () => {
    const { ask } = await import(document.querySelector("script").src.replace("main", "api"));
    const answer = async () => {
        const { card } = await ask("next", { queue: "label" });
        return (await ask("answer", { node: card.node, labels: [card.classes[0].label], queue: "label" })).state;
    };
    await answer();
    const started = performance.now();
    const { changes } = await answer();
    while ((await ask("state")).fitted < changes) await new Promise((done) => setTimeout(done, 50));
    return performance.now() - started;
}"""


def make_project(name, folder):
    if name == "debian":
        tagpipe.label(tagpipe.load(folder_of(name)).unlabelled(), classes=read(name)[0].classes, out=folder)
    else:
        (data := folder.with_name("graph")).mkdir(parents=True, exist_ok=True)
        arguments = map(str, [*generated(data), "--out", folder])
        subprocess.run([sys.executable, "-m", "tagpipe", "label", *arguments], check=True, stdout=subprocess.DEVNULL)


def measure(page, project, words):
    started = time.perf_counter()
    command = [sys.executable, "-m", "tagpipe", "review", project, "--no-browser", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            page.goto(json.loads(server.stdout.readline())["url"])
            page.wait_for_selector(".choice")
            yield "Usable after", f"{time.perf_counter() - started:.1f} s"
            for screen, count in (("label", ANSWERS), ("audit", 90)):
                page.click(f"nav [href='#{screen}']")
                page.wait_for_selector(f"#{screen}-screen .choice")
                times = []
                for _ in range(count):
                    times.append(page.evaluate(TIMED, [f"#{screen}-screen", ""]))
                    page.wait_for_timeout(PAUSE_MS)
                yield (
                    f"Next text in {screen}, median and 95%",
                    "{:.0f} and {:.0f} ms".format(*np.percentile(times, [50, 95])),
                )
            times = []
            for _ in range(8):
                page.wait_for_selector("#progress:not(.learning)")
                times.append(page.evaluate(LEARNED) / 1000)
            yield "An answer shapes the suggestions, median and worst", f"{np.median(times):.1f} and {max(times):.1f} s"
            page.click("nav [href='#browse']")
            page.wait_for_selector(".results li")
            yield "Slowest search", f"{max(page.evaluate(TIMED, ['.results', each]) for each in words):.0f} ms"
        finally:
            server.kill()


if __name__ == "__main__":
    searches = {"debian": ["e", "game", "mail server", "a e i"], "generated": ["w", "w17", "w1 w2 w3", "w123 w5"]}
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        for name in sys.argv[2:] or searches:
            project = Path(sys.argv[1]) / name / "project"
            if not project.exists():
                make_project(name, project)
                shutil.copy(project / "labels.sqlite", project.with_name("labels.sqlite"))
            shutil.copy(project.with_name("labels.sqlite"), project)  # as it was before any answer
            for what, figure in measure(browser.new_page(), project, searches[name]):
                print(f"| {name} | {what} | {figure} |", flush=True)
