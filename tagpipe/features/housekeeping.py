"""Finding what the `cache` command verifies and removes."""

import time
from pathlib import Path

from tagpipe.config.model_spec import ALIASES, TFIDF
from tagpipe.features.cache import entry_folders, read_entry, stored_entries, tfidf_folders, verified_bytes
from tagpipe.runtime.errors import TagpipeError
from tagpipe.runtime.files import PARTIAL


def all_folders() -> list[Path]:
    return entry_folders() + tfidf_folders()


def folders_named(name: str) -> list[Path]:
    """The entries of a model, or the one whose key starts so."""
    if name.lower() == TFIDF:
        return tfidf_folders()
    model = ALIASES.get(name.lower(), name)
    found = [entry.folder for entry in stored_entries() if entry.recipe.model in (name, model)]
    by_key = [folder for folder in entry_folders() if name and folder.name.startswith(name)]
    if not found and len(by_key) != 1:
        raise TagpipeError(
            f"{name!r} is not a cached model, nor the key of one entry. `tagpipe cache list` shows them."
        )
    return found or by_key


def damaged_files() -> list[Path]:
    """Every description and shard that fails its checksum."""
    files = [path for folder in all_folders() for path in sorted(folder.glob("[!.]*.*"))]
    return [path for path in files if (read_entry if path.name == "recipe.json" else verified_bytes)(path) is None]


def leftovers() -> list[Path]:
    """Files that killed writers never finished. They are never read. A recent one may still be being written."""
    partial = (path for folder in all_folders() for path in folder.glob(f".*{PARTIAL}"))
    return [path for path in partial if time.time() - path.stat().st_mtime > 600]
