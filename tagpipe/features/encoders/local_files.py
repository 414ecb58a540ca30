"""A model that is a folder or a file on this machine: which files make it up, and the hash that identifies them."""

import time
from pathlib import Path
from typing import Any

import xxhash

from tagpipe.runtime.errors import TagpipeError

ADAPTER_CONFIG = "adapter_config.json"
GGUF = ".gguf"
_CONFIG_FILES = ("config.json", "modules.json", ADAPTER_CONFIG)  # a model has at least one
_NOT_THE_MODEL = (".md", ".onnx", GGUF, ".h5", ".msgpack", ".ot", ".pyc", ".png", ".log")
_CLOCK_TICK = 2.0  # seconds within which a file system may give two changes of a file the same time
_hashes: dict[tuple[Any, ...], str] = {}  # of the models' files that this process has read, by those files' status


def has_config(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _CONFIG_FILES)


def copied_snapshot(folder: Path) -> Path:
    """Return the model's files in a folder from huggingface_hub's cache: those of `main`, or the only ones."""
    reference, snapshots = folder / "refs" / "main", sorted((folder / "snapshots").iterdir())
    if reference.is_file():
        return folder / "snapshots" / reference.read_text().strip()
    if len(snapshots) != 1:
        raise TagpipeError(f"{folder} holds {len(snapshots)} revisions. Name one folder in {folder / 'snapshots'}.")
    return snapshots[0]


def model_files(folder: Path) -> dict[str, Path]:
    """Return the files that make up a folder's model, by their paths inside it."""
    if not has_config(folder):
        example = next(folder.glob(f"*{GGUF}"), None)
        remedy = f"Name one of its files, such as {example}" if example else "Name one that `save_pretrained` wrote"
        raise TagpipeError(f"{folder} has no config.json, so it is no model's folder. {remedy}.")
    files = {}
    for path in sorted(folder.rglob("*")):
        parts = path.relative_to(folder).parts
        if path.is_file() and path.suffix not in _NOT_THE_MODEL and not any(part.startswith(".") for part in parts):
            files["/".join(parts)] = path
    return files


def pinned_hash(model: str, files: dict[str, Path], revision: str | None) -> str:
    found = _content_hash(files)
    if revision not in (None, found):
        raise TagpipeError(f"The files in {model} are not those of revision {revision}. Restore them, or unpin it.")
    return found


def _content_hash(files: dict[str, Path]) -> str:
    """Hash the files' names and content. A process reads them again only once the system has noted a change."""
    statuses = {name: path.stat() for name, path in files.items()}
    key = tuple((name, s.st_dev, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in statuses.items())
    if key in _hashes:
        return _hashes[key]
    is_settled = all(time.time() - status.st_ctime > _CLOCK_TICK for status in statuses.values())
    hasher = xxhash.xxh3_128()
    for name, path in files.items():
        hasher.update(name.encode())
        with path.open("rb") as file:
            while chunk := file.read(1 << 20):
                hasher.update(chunk)
    if is_settled:
        _hashes[key] = hasher.hexdigest()
    return hasher.hexdigest()
