"""A trained pipeline on disk: `model.json` and `model.safetensors`."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy
import tomlkit
import torch

from tagpipe.config.model_spec import ModelSpec
from tagpipe.config.settings import MethodName, Settings
from tagpipe.features.encoders.tfidf import Tfidf
from tagpipe.features.prompts import load_template
from tagpipe.features.recipe import REPOSITORY
from tagpipe.features.scaling import Scaler
from tagpipe.graph.method import Method
from tagpipe.graph.trainer import restored
from tagpipe.heads.probe import Probe
from tagpipe.pipeline.features import Features
from tagpipe.runtime.errors import TagpipeError
from tagpipe.runtime.files import check_format, digest, read_document

FORMAT = 1
DESCRIPTION, ARRAYS = "model.json", "model.safetensors"


@dataclass(frozen=True, eq=False)
class Pipeline:
    """Everything between a graph's texts and its labels, but the language model's own weights."""

    specs: list[ModelSpec]
    recipes: list[dict[str, Any]]
    tfidf: Tfidf | None
    scaler: Scaler
    method: MethodName
    settings: Settings
    weights: dict[str, np.ndarray]
    readout: str
    probe: Probe | None
    classes: list[str]

    def network(self) -> Method:
        columns = sum(len(mean) for mean in self.scaler.means)
        weights = {key: torch.from_numpy(value) for key, value in self.weights.items()}
        return restored(self.method, self.settings, columns, weights)

    def save(self, folder: Path) -> None:
        arrays = {f"network.{key}": value for key, value in self.weights.items()}
        for index, (mean, scale) in enumerate(zip(self.scaler.means, self.scaler.scales, strict=True)):
            arrays |= {f"scaler.{index}.mean": mean, f"scaler.{index}.scale": scale}
        if self.tfidf:
            arrays |= {"tfidf.idf": self.tfidf.idf, "tfidf.components": self.tfidf.components}
        if self.probe:
            arrays |= {
                "probe.classes": self.probe.classes,
                "probe.weight": self.probe.weight,
                "probe.bias": self.probe.bias,
            }
        content = safetensors.numpy.save({key: np.asarray(value, order="C") for key, value in arrays.items()})
        (folder / ARRAYS).write_bytes(content)
        description = {
            "format": FORMAT,
            "checksum": digest(content),
            "models": [
                _with_own_prompt(spec, folder, index).model_dump(exclude_defaults=True)
                for index, spec in enumerate(self.specs)
            ],
            "recipes": self.recipes,
            "method": str(self.method),
            "settings": self.settings.model_dump(mode="json"),
            "readout": self.readout,
            "classes": self.classes,
            "probe": self.probe and {"c": self.probe.c, "sharpness": self.probe.sharpness},
            "tfidf_words": self.tfidf and self.tfidf.words,
        }
        (folder / DESCRIPTION).write_text(json.dumps(description), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> Self:
        if not (folder / DESCRIPTION).is_file() or not (folder / ARRAYS).is_file():
            raise TagpipeError(
                f"{folder} lacks {DESCRIPTION} or {ARRAYS}. Give the folder that `tagpipe train --out` wrote."
            )
        stored = read_document(folder / DESCRIPTION)
        check_format(stored, FORMAT, folder / DESCRIPTION)
        content = (folder / ARRAYS).read_bytes()
        if digest(content) != stored["checksum"]:
            raise TagpipeError(f"{folder / ARRAYS} is damaged, or belongs to another run. Copy the folder again.")
        arrays = safetensors.numpy.load(content)
        specs = [ModelSpec.parse(spec, "model option") for spec in stored["models"]]
        words, probe, parts = stored["tfidf_words"], stored["probe"], range(len(specs))
        return cls(
            specs=[spec.updated(prompt=str(folder / spec.prompt)) if spec.prompt else spec for spec in specs],
            recipes=stored["recipes"],
            tfidf=words and Tfidf(words, arrays["tfidf.idf"], arrays["tfidf.components"]),
            scaler=Scaler([arrays[f"scaler.{i}.mean"] for i in parts], [arrays[f"scaler.{i}.scale"] for i in parts]),
            method=MethodName.parse(stored["method"]),
            settings=Settings.parse(stored["settings"]),
            weights={
                key.removeprefix("network."): value for key, value in arrays.items() if key.startswith("network.")
            },
            readout=stored["readout"],
            probe=probe and Probe(arrays["probe.classes"], arrays["probe.weight"], arrays["probe.bias"], **probe),
            classes=stored["classes"],
        )


def pinned_specs(features: Features) -> list[ModelSpec]:
    """The specs with nothing left to a default, so that new texts get the vectors that the old ones got."""
    specs = []
    for spec, block in zip(features.model.specs, features.blocks, strict=True):
        recipe = block.recipe
        if recipe.get("kind") == "checkpoint":
            folder = Path(recipe["model"])
            spec = spec.updated(
                name=str(folder.resolve()) if folder.is_dir() else recipe["model"],
                pooling=None if recipe["pooling"] == REPOSITORY else recipe["pooling"],
                **{key: recipe[key] for key in ("revision", "layer", "max_length", "dtype")},
            )
        specs.append(spec)
    return specs


def _with_own_prompt(spec: ModelSpec, folder: Path, index: int) -> ModelSpec:
    """Keep a copy of the template, since the original may be edited or lost."""
    if spec.prompt in (None, "plain"):
        return spec.updated(prompt=None)
    name = f"prompt-{index}.toml"
    (folder / name).write_text(
        tomlkit.dumps(load_template(spec.prompt).model_dump(exclude_none=True)), encoding="utf-8"
    )
    return spec.updated(prompt=name)
