"""Real processes that share one start-up: each is forked from a server that has imported the libraries already."""

import gc
import multiprocessing
import os
import sys
from multiprocessing import forkserver
from multiprocessing.connection import Connection
from pathlib import Path
from unittest.mock import patch

ROOT = Path(__file__).parents[1]
IMPORTED = [
    "tests.conftest",  # first, since its setting of the garbage collector speeds the others
    "accelerate",
    "tagpipe.benchmark.compare",
    "tagpipe.benchmark.train",
    "tagpipe.features.encoders.transformer",
    "torch.distributed.run",
    "transformers.models.llama.modeling_llama",
]
# Neither a pool of threads nor CUDA survives a fork.
ONE_CPU = {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}


def fork(function, *arguments, stderr):
    """Start a module's function in a process with this one's folder and environment. It returns the exit status."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(IMPORTED)
    with patch.dict(os.environ, ONE_CPU, PYTHONPATH=str(ROOT)):
        forkserver.ensure_running()
    with Connection(os.dup(stderr.fileno())) as errors:
        process = context.Process(target=_call, args=[function, arguments, os.environ | ONE_CPU, errors])
        process.start()
    return process


def status(process):
    """Wait for a process, and stop it if it hangs."""
    process.join(300)
    process.terminate()
    return process.exitcode


def _call(function, arguments, environment, errors):
    gc.freeze()
    os.environ.clear()
    os.environ.update(environment)
    os.dup2(errors.fileno(), sys.stderr.fileno())
    sys.exit(function(*arguments))
