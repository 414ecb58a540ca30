"""Finding a model's files, in a folder, on the Hub or among earlier downloads, without loading any weights."""

import json
import posixpath
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import huggingface_hub as hub
import xxhash

from tagpipe.config.model_spec import ALIASES
from tagpipe.runtime.errors import TagpipeError, first_line, log

HUB_TIMEOUT = 10.0
ADAPTER_CONFIG = "adapter_config.json"
_CONFIG_FILES = ("config.json", "modules.json", ADAPTER_CONFIG)  # a model has at least one
_WEIGHT_FILES = ("*.safetensors", "*.bin")
_FULL_WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin")
_NOT_THE_MODEL = (".md", ".onnx", ".gguf", ".h5", ".msgpack", ".ot", ".pyc", ".png", ".log")


class Unreachable(TagpipeError):
    """The model's files are not available on this machine. The cache may still hold its vectors."""


@dataclass(frozen=True)
class Repository:
    name: str  # a Hub id or a folder
    commit: str  # for a folder, a hash of its files
    is_folder: bool
    access: str  # in words, for --dry-run
    trust_remote_code: bool = False
    files: frozenset[str] = frozenset()  # offline, those that were downloaded
    reference: str | None = None  # the branch or tag that the Hub resolved to this commit
    base: "Repository | None" = None  # the model that a PEFT adapter changes

    @property
    def revision(self) -> str:
        """Identifies all the weights, and so an adapter's base model too."""
        return f"{self.commit}+{self.base.revision}" if self.base else self.commit

    @property
    def loading(self) -> dict[str, Any]:
        """The arguments that make `from_pretrained` load exactly this checkpoint."""
        pinned = {"revision": self.commit, "local_files_only": self.reference is None}
        return {"trust_remote_code": self.trust_remote_code} | ({} if self.is_folder else pinned)

    @property
    def has_weights(self) -> bool:
        """Whether the weights are on this machine."""
        folder = Path(self.name) if self.is_folder else _downloads(self.name) / "snapshots" / self.commit
        return _holds_weights(folder) and (self.base is None or self.base.has_weights)

    def json(self, *parts: str) -> Any:
        """One of its JSON files, or None if it has no such file."""
        filename = posixpath.join(*parts)
        if filename not in self.files:
            return None
        path = Path(self.name, filename)
        if not self.is_folder:
            try:
                path = Path(hub.hf_hub_download(self.name, filename, revision=self.commit))
            except (hub.errors.EntryNotFoundError, hub.errors.HfHubHTTPError) as error:
                raise _refused(self.name, error) from error
        try:
            return json.loads(path.read_bytes())
        except ValueError as error:
            raise TagpipeError(f"{path} is not valid JSON: {error}. Download the model again.") from error

    def record_download(self) -> None:
        """Let the branch or tag find these files offline. A download by commit leaves no such reference."""
        if self.reference and not self.commit.startswith(self.reference):
            path = _downloads(self.name) / "refs" / self.reference
            with suppress(OSError):  # a shared, read-only folder of downloads
                if not path.is_file() or path.read_text() != self.commit:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_text(self.commit)


def full_name(name: str) -> str:
    """The folder or Hub id that a name stands for. A folder wins over an alias."""
    folder = Path(name).expanduser()
    return str(folder) if folder.is_dir() else ALIASES.get(name.lower(), name)


def locate(name: str, revision: str | None = None, trust_remote_code: bool = False) -> Repository:
    """Pin a name to the exact files that it means now."""
    own_revision, _, base_revision = (revision or "").partition("+")
    found = _locate_files(full_name(name), own_revision or None, trust_remote_code)
    adapter = found.json(ADAPTER_CONFIG)
    if adapter is None or any(fnmatch(file, pattern) for file in found.files for pattern in _FULL_WEIGHT_FILES):
        return found
    base_name = adapter.get("base_model_name_or_path")
    if not base_name:
        raise TagpipeError(f"The adapter {name} names no base model. Set base_model_name_or_path in {ADAPTER_CONFIG}.")
    try:
        base = _locate_files(full_name(base_name), base_revision or adapter.get("revision"), trust_remote_code)
    except Unreachable as error:
        raise Unreachable(f"The adapter {name} needs the base model in its {ADAPTER_CONFIG}. {error}") from error
    return replace(found, base=base)


def _locate_files(name: str, revision: str | None, trust_remote_code: bool) -> Repository:
    if Path(name).is_dir():
        found = _hash_folder(Path(name))
        if revision not in (None, found):
            raise TagpipeError(f"The files in {name} are not those of revision {revision}. Restore them, or unpin it.")
        return Repository(name, found, True, "a local folder", trust_remote_code, _files_in(Path(name)))
    try:
        info = hub.model_info(name, revision=revision, timeout=HUB_TIMEOUT)
        if info.gated:
            hub.auth_check(name)
        files, access = frozenset(file.rfilename for file in info.siblings or ()), "granted" if info.gated else "public"
        return Repository(name, str(info.sha), False, access, trust_remote_code, files, revision or "main")
    except hub.errors.HFValidationError as error:
        raise Unreachable(f"{name!r} is neither a folder nor a Hub id such as owner/name. Check the path.") from error
    except Exception as error:  # the HTTP client under huggingface_hub, and its errors, vary by release
        if snapshot := _snapshot(name, revision):
            log.info("The Hub did not answer for %s, so the downloaded revision %.12s is used.", name, snapshot.name)
            return Repository(name, snapshot.name, False, "downloaded earlier", trust_remote_code, _files_in(snapshot))
        raise _refused(name, error) from error


def _downloads(name: str) -> Path:
    """The model's folder in huggingface_hub's cache, whose layout is documented."""
    return Path(hub.constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}")


def _snapshot(name: str, revision: str | None) -> Path | None:
    """The download of a branch, a tag or a commit.

    With no revision it is that of `main`, unless that is missing or has no weights: then it is the latest that has.
    """
    snapshots, reference = _downloads(name) / "snapshots", _downloads(name) / "refs" / (revision or "main")
    commit = reference.read_text().strip() if reference.is_file() else revision

    def is_named(folder: Path) -> bool:
        return bool(commit) and folder.name.startswith(str(commit))

    found = [
        folder
        for folder in snapshots.glob("*")
        if (revision is None or is_named(folder)) and any((folder / file).is_file() for file in _CONFIG_FILES)
    ]
    return max(found, key=lambda each: (_holds_weights(each), is_named(each), each.stat().st_mtime), default=None)


def _files_in(folder: Path) -> frozenset[str]:
    # The second pattern follows a module's folder that is a link, which rglob does not.
    return frozenset(path.relative_to(folder).as_posix() for path in [*folder.rglob("*"), *folder.glob("*/*")])


def _holds_weights(folder: Path) -> bool:
    return any(any(folder.rglob(pattern)) for pattern in _WEIGHT_FILES)


def _refused(name: str, error: Exception) -> Unreachable:
    if isinstance(error, hub.errors.GatedRepoError):
        return Unreachable(
            f"{name} is gated. Accept its terms at https://huggingface.co/{name}, then run `hf auth login`."
        )
    if isinstance(error, hub.errors.RevisionNotFoundError):
        return Unreachable(f"{name} has no such revision. Name one of its commits, tags or branches.")
    if isinstance(error, hub.errors.HfHubHTTPError) and error.response.status_code in (401, 403, 404):
        return Unreachable(
            f"{name!r} is not a folder, and the Hub does not serve it (HTTP {error.response.status_code}). Check the "
            f"spelling; if it is private, run `hf auth login`. Short names: tfidf, given, {', '.join(ALIASES)}."
        )
    if isinstance(error, hub.errors.OfflineModeIsEnabled):
        return Unreachable(
            f"{name} has not been downloaded to {hub.constants.HF_HUB_CACHE}, or not at this revision, and "
            "HF_HUB_OFFLINE is set. Encode with it once where there is a network, with the same HF_HOME."
        )
    return Unreachable(
        f"{name} is not on this machine, and the Hub cannot be reached ({first_line(error)}). Connect and try "
        "again, or name a folder that holds the model."
    )


def _hash_folder(folder: Path) -> str:
    """By content: a name, a size or a date would miss new weights."""
    if not any((folder / name).is_file() for name in _CONFIG_FILES):
        raise TagpipeError(f"{folder} has no config.json. A model's folder is one that `save_pretrained` wrote.")
    hasher = xxhash.xxh3_128()
    for path in sorted(folder.rglob("*")):
        parts = path.relative_to(folder).parts
        if path.is_file() and path.suffix not in _NOT_THE_MODEL and not any(part.startswith(".") for part in parts):
            hasher.update("/".join(parts).encode())
            with path.open("rb") as file:
                while chunk := file.read(1 << 24):
                    hasher.update(chunk)
    return hasher.hexdigest()
