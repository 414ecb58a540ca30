"""Whole commands against the first release's, which git unpacks beside this one. They count CPU seconds."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from bench_tools import ROOT, Command, command, medians, report
from generated_graph import write_generated

RELEASE = "7c0cfd4"
FAST_RECIPE = "minilm:dtype=int8:max_length=96+tfidf"
CORA = ("train", "cora", "--seeds", 1)


@contextmanager
def release() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as name:
        archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=True).stdout
        subprocess.run(["tar", "-x", "-C", name], input=archive, check=True)
        yield Path(name)


def report_gain(name: str, ours: Command, theirs: Command) -> None:
    detail = " against ".join(f"{one.cpu_seconds:.0f} s at {one.run['test_accuracy']:.1%}" for one in (ours, theirs))
    report(f"{name}: speed-up", detail, theirs.cpu_seconds / ours.cpu_seconds, "×")


def warm() -> None:
    from tagpipe.runtime.files import cache_folder

    def seconds(source: Path) -> float:
        return command(*CORA, cache=cache_folder(), source=source).cpu_seconds

    with release() as old:
        jobs = {"ours": partial(seconds, ROOT), "theirs": partial(seconds, old)}
        medians(jobs, 1)  # fills the cache, and compiles both sides' modules
        took = medians(jobs)
    detail = f"{took['ours']:.1f} s against {took['theirs']:.1f} s"
    report("train cora --seeds 1, from the cache: speed-up", detail, took["theirs"] / took["ours"], "×")


def cold() -> None:
    with release() as old:
        theirs = command(*CORA, cache=old / "theirs", source=old)
        report_gain(
            f"Cora from its texts, {FAST_RECIPE}", command(*CORA, "--model", FAST_RECIPE, cache=old / "ours"), theirs
        )


def large() -> None:
    with release() as old:
        arguments = "train", write_generated(old / "graph", 100_000), "--model", "tfidf", "--seeds", 1
        theirs = command(*arguments, cache=old / "theirs", source=old)
        report_gain("100,000 generated nodes", command(*arguments, cache=old / "ours"), theirs)
