"""Where things are kept, and writes that either finish or leave no trace."""

import json
import os
import shutil
import tomllib
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import platformdirs
import xxhash

from tagpipe.runtime.errors import TagpipeError

PARTIAL = ".partial"


def checkout() -> Path | None:
    """The repository that this package runs from, if it is not an installed copy."""
    root = Path(__file__).resolve().parents[2]
    return root if (root / "pyproject.toml").is_file() and (root / "prompts").is_dir() else None


def cache_folder() -> Path:
    if named := os.environ.get("TAGPIPE_CACHE"):
        return Path(named).expanduser()
    root = checkout()
    return root / "cache" if root else platformdirs.user_cache_path("tagpipe")


def digest(value: Any) -> str:
    """A 128-bit hash of bytes, or of anything that JSON can hold. Stored formats depend on it."""
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return xxhash.xxh3_128_hexdigest(data)


def _beside(path: Path) -> Path:
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")


def _cannot_write(path: Path, error: OSError) -> TagpipeError:
    return TagpipeError(
        f"Cannot write {path}: {error.strerror or error}. Free some space or choose another place, then run the "
        "same command again; what was finished is kept."
    )


def write_atomically(path: Path, content: bytes | str) -> None:
    with new_file(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


@contextmanager
def new_file(path: Path) -> Iterator[BinaryIO]:
    """Readers see the old file or the whole new one, also after a kill or on a full disk."""
    partial = _beside(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise _cannot_write(path, error) from error
    except RuntimeError as error:
        if isinstance(error.__context__, OSError):  # torch fails again as it closes its archive
            raise _cannot_write(path, error.__context__) from error
        raise


def require_unused(folder: Path) -> None:
    """Refuse an output folder that holds anything, or that cannot be made."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise TagpipeError(f"{folder} already exists and is not an empty folder. Choose another --out, or remove it.")
    parent = next(above for above in folder.resolve().parents if above.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise TagpipeError(f"Cannot create {folder}: {parent} is not a writable folder. Choose another --out.")


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder that becomes `folder`, whole, when the block ends well."""
    require_unused(folder)
    target = folder.resolve()
    partial = _beside(target)
    try:
        partial.mkdir(parents=True)
        yield partial
        if target.exists():
            target.rmdir()
        partial.rename(target)
    except OSError as error:
        raise _cannot_write(folder, error) from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def read_document(path: Path) -> dict[str, Any]:
    """A TOML or JSON file's top-level table."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        document = json.loads(text) if path.suffix == ".json" else tomllib.loads(text)
    except OSError as error:
        raise TagpipeError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (ValueError, RecursionError) as error:
        raise TagpipeError(f"{path} is not valid {'JSON' if path.suffix == '.json' else 'TOML'}: {error}.") from error
    if not isinstance(document, dict):
        raise TagpipeError(f"{path} should hold a table of keys and values.")
    return document


def check_format(document: dict[str, Any], supported: int, path: Path) -> None:
    version = document.get("format")
    if not isinstance(version, int):
        raise TagpipeError(f"{path} was not written by tagpipe: it has no format version.")
    if version > supported:
        raise TagpipeError(f"{path} has format {version}; this tagpipe reads up to {supported}. Upgrade tagpipe.")
