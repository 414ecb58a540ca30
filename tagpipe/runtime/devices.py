"""Choosing the device, and what it offers."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

import psutil
import torch

from tagpipe.runtime.errors import TagpipeError, log
from tagpipe.runtime.processes import process_group

CPU = torch.device("cpu")
_MPS_VARIES = "--deterministic needs sums over a node's edges in a fixed order, and torch has no such kernel for MPS"
_planning = ContextVar("planning", default=False)


@contextmanager
def planning() -> Iterator[None]:
    """For a dry run, which may plan for a GPU or a model that this machine does not have."""
    token = _planning.set(True)
    try:
        yield
    finally:
        _planning.reset(token)


def is_planning() -> bool:
    return _planning.get()


def is_absent(device: torch.device) -> bool:
    """Whether this is a GPU that a dry run only plans for."""
    return device.type == "cuda" and not torch.cuda.is_available()


def has_bfloat16(device: torch.device) -> bool:
    """Whether this is a GPU that computes in bfloat16 natively. One that is only planned for is taken to."""
    if device.type != "cuda" or is_absent(device):
        return device.type == "cuda"
    with torch.cuda.device(device):
        return torch.cuda.is_bf16_supported(including_emulation=False)


def choose_device(name: str = "auto") -> torch.device:
    """`auto` takes CUDA, then MPS, then the CPU. A device that was named is used or refused, never replaced.

    Inside `deterministic`, MPS is not offered.
    """
    present = ["cpu"]
    shared = process_group().size > 1  # processes that share a job talk from the CPU or from a GPU each
    if torch.backends.mps.is_available() and not shared:
        if not torch.are_deterministic_algorithms_enabled() or torch.is_deterministic_algorithms_warn_only_enabled():
            present.insert(0, "mps")
        elif name == "mps":
            raise TagpipeError(f"{_MPS_VARIES}. Use --device cpu, or leave out --deterministic.")
        elif name == "auto":
            log.warning("%s, so this run uses the CPU.", _MPS_VARIES)
    if torch.cuda.is_available():
        present = ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()) if not shared), *present]
    if name != "auto" and name not in present and not (name == "cuda" and is_planning()):
        raise TagpipeError(f"The device {name!r} is not available here. Use --device with: auto, {', '.join(present)}.")
    return torch.device(present[0] if name == "auto" else name)


def free_memory(device: torch.device) -> int:
    """The bytes that this process can count on."""
    if device.type == "cuda":
        idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + idle
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # a container's limit, which psutil does not see
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()) - psutil.Process().memory_info().rss)
    return free // (int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if process_group().size > 1 else 1)


@contextmanager
def deterministic(wanted: bool) -> Iterator[None]:
    """Use only kernels that give the same bits at every run."""
    if not wanted or torch.are_deterministic_algorithms_enabled():
        yield
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)
