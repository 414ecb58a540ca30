"""Finding a model, and reading what its small files say, without loading any weights."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub as hub
import xxhash

from tagpipe.config.model_spec import ALIASES, Pooling
from tagpipe.features.recipe import ModelCard
from tagpipe.runtime.errors import TagpipeError, first_line, log

HUB_TIMEOUT = 10.0
WEIGHT_FILES = ("*.safetensors", "*.bin")
_NOT_THE_MODEL = (".md", ".onnx", ".gguf", ".h5", ".msgpack", ".ot", ".pyc", ".png", ".log")
_UNLIMITED = 10**7  # tokenizers without a limit report about 1e30
_POOLINGS: dict[str, Pooling] = {"mean": "mean", "lasttoken": "last", "cls": "cls"}


class Unreachable(TagpipeError):
    """The model cannot be had, here and now. A cache may still hold its vectors."""


@dataclass(frozen=True)
class Repository:
    name: str  # a Hub id or a folder
    revision: str
    is_folder: bool
    access: str  # in words, for --dry-run
    trust_remote_code: bool = False
    files: frozenset[str] = frozenset()  # of a Hub repository; offline, those that were downloaded

    @property
    def loading(self) -> dict[str, Any]:
        """The arguments that make `from_pretrained` load exactly this checkpoint."""
        return {"trust_remote_code": self.trust_remote_code} | ({} if self.is_folder else {"revision": self.revision})

    @property
    def has_weights(self) -> bool:
        """Whether the weights are on this machine."""
        folder = Path(self.name) if self.is_folder else _snapshot(self.name, self.revision)
        return folder is not None and any(any(folder.rglob(pattern)) for pattern in WEIGHT_FILES)

    def json(self, filename: str) -> Any:
        """One of its JSON files, or None if it has no such file."""
        path = Path(self.name, filename)
        if not self.is_folder:
            if filename not in self.files:
                return None
            try:
                path = Path(hub.hf_hub_download(self.name, filename, revision=self.revision))
            except (hub.errors.EntryNotFoundError, hub.errors.HfHubHTTPError) as error:
                raise _refused(self.name, error) from error
        try:
            return json.loads(path.read_bytes()) if path.is_file() else None
        except ValueError as error:
            raise TagpipeError(f"{path} is not valid JSON: {error}. Download the model again.") from error


def full_name(name: str) -> str:
    """The folder or Hub id that a name stands for. A folder wins over an alias."""
    folder = Path(name).expanduser()
    return str(folder) if folder.is_dir() else ALIASES.get(name.lower(), name)


def locate(name: str, revision: str | None = None, trust_remote_code: bool = False) -> Repository:
    """Pin a name to the exact files it means now."""
    name = full_name(name)
    if Path(name).is_dir():
        found = _hash_folder(Path(name))
        if revision not in (None, found):
            raise TagpipeError(f"The files in {name} are not those of revision {revision}. Restore them, or unpin it.")
        return Repository(name, found, True, "a local folder", trust_remote_code)
    try:
        info = hub.model_info(name, revision=revision, timeout=HUB_TIMEOUT)
        if info.gated:
            hub.auth_check(name)
        files = frozenset(file.rfilename for file in info.siblings or ())
        return Repository(name, str(info.sha), False, "granted" if info.gated else "public", trust_remote_code, files)
    except hub.errors.HFValidationError as error:
        raise Unreachable(f"{name!r} is neither a folder nor a Hub id such as owner/name. Check the path.") from error
    except Exception as error:  # the HTTP client under huggingface_hub, and its errors, vary by release
        if snapshot := _snapshot(name, revision or "main"):
            log.info("The Hub did not answer for %s, so the downloaded revision %.12s is used.", name, snapshot.name)
            files = frozenset(path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*"))
            return Repository(name, snapshot.name, False, "downloaded earlier", trust_remote_code, files)
        raise _refused(name, error) from error


def _snapshot(name: str, revision: str) -> Path | None:
    found = (hub.try_to_load_from_cache(name, file, revision=revision) for file in ("config.json", "modules.json"))
    return next((Path(path).parent for path in found if isinstance(path, str)), None)


def _refused(name: str, error: Exception) -> Unreachable:
    if isinstance(error, hub.errors.GatedRepoError):
        return Unreachable(
            f"{name} is gated. Accept its terms at https://huggingface.co/{name}, then run `hf auth login`."
        )
    if isinstance(error, hub.errors.RevisionNotFoundError):
        return Unreachable(f"{name} has no such revision. Check --revision.")
    if isinstance(error, hub.errors.HfHubHTTPError) and error.response.status_code in (401, 403, 404):
        return Unreachable(
            f"{name!r} is not a folder, and the Hub does not serve it (HTTP {error.response.status_code}). Check the "
            f"spelling; if it is private, run `hf auth login`. Short names: tfidf, given, {', '.join(ALIASES)}."
        )
    return Unreachable(
        f"{name} is not on this machine, and the Hub cannot be reached ({first_line(error)}). Connect and try "
        "again, or give --model a local folder."
    )


def _hash_folder(folder: Path) -> str:
    """By content: a name, a size or a date would miss new weights."""
    if not any((folder / name).is_file() for name in ("config.json", "modules.json")):
        raise TagpipeError(f"{folder} has no config.json. Give --model the folder that `save_pretrained` wrote.")
    hasher = xxhash.xxh3_128()
    for path in sorted(folder.rglob("*")):
        parts = path.relative_to(folder).parts
        if path.is_file() and path.suffix not in _NOT_THE_MODEL and not any(part.startswith(".") for part in parts):
            hasher.update("/".join(parts).encode())
            with path.open("rb") as file:
                while chunk := file.read(1 << 24):
                    hasher.update(chunk)
    return hasher.hexdigest()


def load_config(checkpoint: Repository, subfolder: str = "") -> Any:
    from transformers import CONFIG_MAPPING, AutoConfig

    raw = checkpoint.json(str(Path(subfolder, "config.json")))
    if raw is None:
        raise TagpipeError(f"{checkpoint.name} has no config.json. Serve it and use --endpoint, or pick another model.")
    known = raw.get("model_type") in CONFIG_MAPPING
    if "auto_map" in raw and not checkpoint.trust_remote_code:
        if not known:
            raise TagpipeError(f"{checkpoint.name} brings its own code. If you trust it, add --trust-remote-code.")
        message = "%s brings its own code, but transformers' %s runs it. If the two differ, add --trust-remote-code."
        log.warning(message, checkpoint.name, raw["model_type"])
    if "auto_map" not in raw and not known:
        raise TagpipeError(
            f"The installed transformers does not know the architecture {raw.get('model_type')!r} of "
            f"{checkpoint.name}. BatchEncoder `pip install -U transformers`, or serve the model and use --endpoint."
        )
    return AutoConfig.from_pretrained(checkpoint.name, subfolder=subfolder, **checkpoint.loading)


def transformer_subfolder(checkpoint: Repository) -> str | None:
    """Where the transformer's files lie. None for a sentence-transformers repository that has no transformer."""
    modules = checkpoint.json("modules.json")
    if not modules:
        return ""
    return modules[0]["path"] if modules[0]["type"].endswith("Transformer") else None


def read_card(checkpoint: Repository) -> ModelCard:
    subfolder = transformer_subfolder(checkpoint)
    if subfolder is None:
        return ModelCard(layers=0, causal=False, saved_dtype="float32", repository=True)
    config = load_config(checkpoint, subfolder)
    text_config = config if config.is_encoder_decoder else config.get_text_config()
    tokenizer = checkpoint.json(str(Path(subfolder, "tokenizer_config.json"))) or {}
    tokenizer_limit = tokenizer.get("model_max_length") or _UNLIMITED
    positions = getattr(text_config, "max_position_embeddings", None) or _UNLIMITED
    if positions - 2 == tokenizer_limit:  # RoBERTa and its kin reserve two positions
        positions = tokenizer_limit
    card = ModelCard(
        layers=text_config.num_hidden_layers,
        causal=_is_causal(text_config),
        saved_dtype=str(config.dtype or "float32").removeprefix("torch."),
        positions=positions if 0 < positions < _UNLIMITED else None,
    )
    modules = checkpoint.json("modules.json")
    if not modules:
        return card
    declared = checkpoint.json(str(Path(subfolder, "sentence_bert_config.json"))) or {}
    limit = declared.get("max_seq_length") or min(card.positions or _UNLIMITED, tokenizer_limit)
    own = checkpoint.json("config_sentence_transformers.json") or {}
    return card.updated(
        repository=True,
        pooling=_declared_pooling(checkpoint, modules),
        max_length=int(limit),
        prefix=(own.get("prompts") or {}).get(own.get("default_prompt_name")) or "",
    )


def _declared_pooling(checkpoint: Repository, modules: list[dict[str, Any]]) -> Pooling | None:
    for module in modules:
        if module["type"].endswith(".Pooling"):
            config = checkpoint.json(f"{module['path']}/config.json") or {}
            # Older repositories have a flag for each mode, such as `pooling_mode_cls_token`.
            flags = [key.split("_")[2] for key, on in config.items() if key.startswith("pooling_mode_") and on]
            return _POOLINGS.get(str(config.get("pooling_mode") or "+".join(flags)))
    return None


def _is_causal(config: Any) -> bool:
    from transformers.models.auto import modeling_auto

    if config.is_encoder_decoder or getattr(config, "use_bidirectional_attention", False):
        return False
    if config.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES:
        return bool(getattr(config, "is_decoder", False))
    generates = any("CausalLM" in name for name in config.architectures or ())
    known = config.model_type in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    return (generates or known) and getattr(config, "is_causal", True) is not False
