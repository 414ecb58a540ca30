"""A fitted pipeline on disk. docs/formats.md describes the files."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import scipy.sparse as sp
import tomlkit
import torch
import xxhash

from tagpipe.config.component import Context
from tagpipe.config.method_name import MethodName
from tagpipe.config.model_spec import ModelSpec
from tagpipe.features.encoders.tfidf import Tfidf
from tagpipe.features.prompts import load_template
from tagpipe.features.scaling import Scaler
from tagpipe.graph.method import Method
from tagpipe.graph.trainer import restored
from tagpipe.heads.base import Head
from tagpipe.pipeline.extras import Companion
from tagpipe.pipeline.features import stored_specs
from tagpipe.pipeline.fitted import FittedState
from tagpipe.pipeline.resolution import repeated, resolve_settings
from tagpipe.pipeline.training_graph import TrainingGraph
from tagpipe.runtime.arrays import Matrix
from tagpipe.runtime.errors import TagpipeError, first_line, log
from tagpipe.runtime.files import check_format, digest, read_document
from tagpipe.runtime.scratch import write_npy

FORMAT = 2
DESCRIPTION = "model.json"
ARRAYS = "model.safetensors"
FEATURES = "features.npy"
Arrays = dict[str, np.ndarray]
_SPARSE_PARTS = ("data", "indices", "indptr", "shape")


def save_state(state: FittedState, folder: Path) -> None:
    """Into a folder that exists."""
    scaler, companion, none = state.scaler, state.companion, (None, Arrays())
    (tfidf, tfidf_arrays), (head, head_arrays) = (each.state() if each else none for each in (state.tfidf, state.head))
    graph, graph_arrays = _save_graph(state.graph, folder) if state.graph else none
    groups = {
        "network": _weights(state.method),
        "companion": _weights(companion.method) if companion else {},
        **{f"scaler.{i}": {"mean": mean, "scale": scaler.scales[i]} for i, mean in enumerate(scaler.means)},
        "tfidf": tfidf_arrays,
        "head": head_arrays,
        "graph": graph_arrays,
        "learned": {} if state.learned_mean is None else {"mean": state.learned_mean},
    }
    arrays = {f"{name}.{key}": np.asarray(each, order="C") for name in groups for key, each in groups[name].items()}
    (folder / ARRAYS).write_bytes(content := safetensors.numpy.save(arrays))
    specs = [_with_own_prompt(spec, folder, index) for index, spec in enumerate(state.specs)]
    description = {
        "format": FORMAT,
        "checksum": digest(content),
        "models": [spec.model_dump(exclude_defaults=True) for spec in specs],
        "recipes": state.recipes,
        "tfidf": tfidf,
        "row_norm": scaler.row_norm,
        "method": str(state.name),
        "settings": state.settings.recorded(),
        "versions": state.settings.versions(),
        "readout": state.readout,
        "head": head,
        "classes": state.classes,
        "graph": graph,
        "companion": companion and {"method": str(companion.name), "settings": companion.method.settings.recorded()},
    }
    (folder / DESCRIPTION).write_text(json.dumps(description), encoding="utf-8")


def _weights(method: Method) -> Arrays:
    return {key: value.detach().cpu().numpy() for key, value in method.state_dict().items()}


def load_state(folder: Path) -> FittedState:
    if not (folder / DESCRIPTION).is_file() or not (folder / ARRAYS).is_file():
        raise TagpipeError(
            f"{folder} lacks {DESCRIPTION} or {ARRAYS}. Give the folder that `tagpipe train --out` wrote."
        )
    try:
        stored = read_document(folder / DESCRIPTION)
    except TagpipeError as error:
        raise _damaged(folder / DESCRIPTION, first_line(error.__cause__ or error)) from error
    check_format(stored, FORMAT, folder / DESCRIPTION)
    try:
        content = (folder / ARRAYS).read_bytes()
        if digest(content) != stored["checksum"]:
            raise _damaged(folder / ARRAYS, "its checksum is not the recorded one")
        arrays = safetensors.numpy.load(content)
        return _state(*(_from_format_1(stored, arrays) if stored["format"] == 1 else (stored, arrays)), folder)
    except TagpipeError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise _damaged(folder / DESCRIPTION, f"{type(error).__name__}: {first_line(error)}") from error


def _damaged(path: Path, cause: str) -> TagpipeError:
    return TagpipeError(
        f"{path} is damaged, or belongs to another run ({cause}). Copy the folder again, or train again."
    )


def _from_format_1(stored: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    """Format 1 had only the probe, kept no graph, and recorded settings that the run did not use."""
    words, probe = stored["tfidf_words"], stored["probe"]
    parts = {"tfidf": words and {"words": words}, "head": probe and probe | {"readout": stored["readout"]}}
    renamed = {key.replace("probe.", "head.", 1): value for key, value in arrays.items()}
    return stored | parts | {"row_norm": "l2", "versions": {}, "graph": None}, renamed


def _state(stored: dict[str, Any], arrays: Arrays, folder: Path) -> FittedState:
    def group(name: str) -> Arrays:
        return {key.removeprefix(f"{name}."): value for key, value in arrays.items() if key.startswith(f"{name}.")}

    specs = [ModelSpec.parse(spec, f"model option in {folder / DESCRIPTION}") for spec in stored["models"]]
    specs = [spec.updated(prompt=str(folder / spec.prompt)) if spec.prompt else spec for spec in specs]
    name, blocks = MethodName.parse(stored["method"]), [group(f"scaler.{index}") for index in range(len(specs))]
    settings = resolve_settings(name._replace(changes=()), Context(), repeated(name, stored["settings"]))
    if changed := [
        key for key, version in settings.versions().items() if stored["versions"].get(key, version) != version
    ]:
        log.warning("%s has changed since %s was saved, so its answers may differ.", " and ".join(changed), folder)
    scaler = Scaler([each["mean"] for each in blocks], [each["scale"] for each in blocks], stored["row_norm"])
    weights = {key: torch.from_numpy(value) for key, value in group("network").items()}
    return FittedState(
        specs=stored_specs(specs, stored["recipes"]),
        recipes=stored["recipes"],
        tfidf=stored["tfidf"] and Tfidf.from_state(stored["tfidf"], group("tfidf")),
        scaler=scaler,
        name=name,
        settings=settings,
        method=restored(settings, scaler.in_channels, weights),
        readout=stored["readout"],
        head=stored["head"] and settings.components_of(Head)[0].from_state(settings, stored["head"], group("head")),
        classes=list(stored["classes"]),
        graph=stored["graph"] and _load_graph(stored["graph"], group("graph"), folder, scaler.in_channels),
        companion=stored.get("companion") and _companion(stored["companion"], group("companion"), scaler.in_channels),
        learned_mean=group("learned").get("mean"),
    )


def _companion(stored: Mapping[str, Any], arrays: Arrays, in_channels: int) -> Companion:
    name, weights = MethodName.parse(stored["method"]), {key: torch.from_numpy(each) for key, each in arrays.items()}
    settings = resolve_settings(name, Context(), repeated(name, stored["settings"]))
    return Companion(name, restored(settings, in_channels, weights))


def _save_graph(graph: TrainingGraph, folder: Path) -> tuple[dict[str, Any], Arrays]:
    """Dense features get a file of their own, which is written and read without holding all of it."""
    description: dict[str, Any] = {"read_from": dict(graph.read_from)}
    arrays = {"ids": _packed(graph.ids), "edges": graph.edges}
    if graph.excerpts is not None:
        arrays["excerpts"] = _packed(graph.excerpts)
    if graph.words is not None:
        arrays |= {f"words.{part}": np.asarray(getattr(graph.words, part)) for part in _SPARSE_PARTS}
    if not isinstance(x := graph.x, np.ndarray):
        return description, arrays | {"data": x.data, "indices": x.indices, "indptr": x.indptr}
    with (folder / FEATURES).open("wb") as file:
        write_npy(file, x)
    return description | {"checksum": _file_digest(folder / FEATURES)}, arrays


def _load_graph(description: Mapping[str, Any], arrays: Arrays, folder: Path, in_channels: int) -> TrainingGraph:
    ids, checksum = json.loads(arrays["ids"].tobytes()), description.get("checksum")
    if checksum is None:
        read = partial(sp.csr_array, (arrays["data"], arrays["indices"], arrays["indptr"]), (len(ids), in_channels))
    else:
        read = partial(_read_features, folder.resolve() / FEATURES, checksum)
    words, excerpts = None, json.loads(arrays["excerpts"].tobytes()) if "excerpts" in arrays else None
    if "words.shape" in arrays:
        *parts, shape = (arrays[f"words.{part}"] for part in _SPARSE_PARTS)
        words = sp.csr_array(tuple(parts), tuple(shape))
    return TrainingGraph(ids, arrays["edges"], read, description["read_from"], words, excerpts)


def _packed(strings: Sequence[str]) -> np.ndarray:
    return np.frombuffer(json.dumps(list(strings)).encode(), np.uint8)


def _read_features(path: Path, checksum: str) -> Matrix:
    if not path.is_file() or _file_digest(path) != checksum:
        raise _damaged(path, "it is missing, or its checksum is not the recorded one")
    return np.load(path, mmap_mode="c")  # torch wants arrays that it may write to


def _file_digest(path: Path) -> str:
    hasher = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(1 << 24):
            hasher.update(block)
    return hasher.hexdigest()


def _with_own_prompt(spec: ModelSpec, folder: Path, index: int) -> ModelSpec:
    """Keep a copy of the template, since the original may be edited or lost."""
    if spec.prompt in (None, "plain"):
        return spec.updated(prompt=None)
    name = f"prompt-{index}.toml"
    (folder / name).write_text(
        tomlkit.dumps(load_template(spec.prompt).model_dump(exclude_none=True)), encoding="utf-8"
    )
    return spec.updated(prompt=name)
