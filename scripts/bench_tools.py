"""Timing, peak memory and the table's rows, for the benchmarks."""

import json
import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

ROOT = Path(__file__).resolve().parents[1]
ROUNDS = 3


def report(name: str, detail: str, value: float, unit: str) -> None:
    print(f"| {name} | {detail} | {value:.2f}{unit} |", flush=True)


class Command(NamedTuple):
    facts: dict[str, Any]  # what `--json` printed
    messages: str
    cpu_seconds: float
    peak: float  # GB
    private: float  # GB at the peak, without the pages of mapped files

    @property
    def run(self) -> dict[str, Any]:
        return self.facts["cells"][0]["runs"][0]


def command(*arguments: object, cache: Path) -> Command:
    """Run tagpipe as a whole process, on one thread."""
    line = [sys.executable, "-m", "tagpipe", *map(str, arguments), "--device", "cpu", "--json"]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "TAGPIPE_CACHE": str(cache)}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package does not compile itself at each start
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(line, stdout=subprocess.PIPE, stderr=log, env=environment, cwd=ROOT)
        with process, ThreadPoolExecutor(1) as watcher:
            private = watcher.submit(private_peak, process.pid)
            printed, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
        log.seek(0)
        messages = log.read()
    if status:
        sys.exit(messages)
    return Command(json.loads(printed), messages, usage.ru_utime + usage.ru_stime, gigabytes(usage), private.result())


def private_peak(pid: int) -> float:
    """Follow a process until it ends. Only Linux tells which of its pages are mapped from files."""
    peak = 0
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        while True:
            memory = process.memory_info()
            peak = max(peak, memory.rss - getattr(memory, "shared", 0))
            time.sleep(0.02)
    return peak / 1e9


def gigabytes(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def medians(jobs: dict[str, Callable[[], float]], rounds: int = ROUNDS) -> dict[str, float]:
    """The jobs take turns, so that a slow spell of the machine falls on all of them."""
    times = [{name: job() for name, job in jobs.items()} for _ in range(rounds)]
    return {name: statistics.median(each[name] for each in times) for name in jobs}


def timed(job: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    started = clock()
    job()
    return clock() - started


def measured(job: Callable[[], Any]) -> tuple[Any, float]:
    return job(), gigabytes(resource.getrusage(resource.RUSAGE_SELF))


def in_new_process(job: Callable[[], Any]) -> tuple[Any, float]:
    """What the job returns, and the whole process's peak memory in GB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(measured, job).result()
