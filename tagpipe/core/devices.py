"""Choosing the device."""

import torch

from tagpipe.core.errors import TagpipeError


def choose_device(name: str = "auto") -> torch.device:
    """`auto` takes CUDA, then MPS, then the CPU. A device that was named is used or refused, never replaced."""
    present = ["cpu"]
    if torch.backends.mps.is_available():
        present.insert(0, "mps")
    if torch.cuda.is_available():
        present = ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count())), *present]
    if name != "auto" and name not in present:
        raise TagpipeError(f"The device {name!r} is not available here. Use --device with: auto, {', '.join(present)}.")
    return torch.device(present[0] if name == "auto" else name)
