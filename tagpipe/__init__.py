"""Language-model features and corrected contrastive pre-training for graphs whose nodes carry text.

The names in `__all__` are the public API; everything in the subpackages may change. They are imported on first
use, so that `import tagpipe` does not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tagpipe.api import compare, encode, load, predict, pretrain, probe, train
    from tagpipe.benchmark.results import Result
    from tagpipe.config.settings import IFL, NaP
    from tagpipe.graph.losses.contrastive import ContrastiveLoss, info_nce
    from tagpipe.runtime.errors import TagpipeError

__all__ = [
    "IFL",
    "ContrastiveLoss",
    "NaP",
    "Result",
    "TagpipeError",
    "compare",
    "encode",
    "info_nce",
    "load",
    "predict",
    "pretrain",
    "probe",
    "train",
]

_MODULES = {
    "TagpipeError": "runtime.errors",
    "Result": "benchmark.results",
    "IFL": "config.settings",
    "NaP": "config.settings",
    "ContrastiveLoss": "graph.losses.contrastive",
    "info_nce": "graph.losses.contrastive",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'tagpipe' has no attribute {name!r}")
    return getattr(import_module(f"tagpipe.{_MODULES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__
