"""Short names for a result's models and methods."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Self

from tagpipe.benchmark.cells import Cell
from tagpipe.config.model_spec import ALIASES, split_options


@dataclass(frozen=True)
class ShortNames:
    models: dict[str, str]
    methods: dict[str, str]

    @classmethod
    def of(cls, cells: Sequence[Cell]) -> Self:
        """A name that the user gave wins. Otherwise a model loses its owner, its folder and the options that do not
        tell it from another."""
        labels = list(dict.fromkeys(cell.model for cell in cells if not cell.reads_like))
        short = {label: _shortened(label, labels) for label in labels}
        unique = {label: name if list(short.values()).count(name) == 1 else label for label, name in short.items()}
        models = unique | {cell.model: cell.model_name for cell in cells if cell.model_name}
        for cell in cells:
            if cell.reads_like:
                models[cell.model] = f"tfidf cut as {models.get(cell.reads_like, cell.reads_like)}"
        return cls(models, {cell.method: cell.method_name for cell in cells if cell.method_name})

    def model(self, label: str) -> str:
        return self.models.get(label, label)

    def method(self, label: str) -> str:
        return self.methods.get(label, label)

    def cell(self, model: str, method: str) -> str:
        return f"{self.model(model)} with {self.method(method)}"

    def spelled_out(self, cells: Sequence[Cell]) -> str:
        """Say what each shortened name of these cells stands for."""
        meanings = {self.method(cell.method): cell.method for cell in cells}
        for cell in cells:
            meanings[self.model(cell.model)] = "TF-IDF on what that model read" if cell.reads_like else cell.model
        pairs = [f"{name} is {meaning}" for name, meaning in meanings.items() if name != meaning]
        shortened = f"Names: {'; '.join(pairs)}." if pairs else ""
        return f"{shortened} {repositories(cell.model for cell in cells if not cell.reads_like)}".strip()


def repositories(labels: Iterable[str]) -> str:
    """Say which repository each alias in these models' labels stands for."""
    names = dict.fromkeys(split_options(part)[0] for label in labels for part in label.split("+"))
    pairs = [f"{name} is {ALIASES[name.lower()]}" for name in names if name.lower() in ALIASES]
    return f"On the Hub, {'; '.join(pairs)}." if pairs else ""


def _shortened(label: str, labels: Sequence[str]) -> str:
    everyone = [split_options(part) for each in labels for part in each.split("+")]
    parts = []
    for name, options in map(split_options, label.split("+")):
        twins = [theirs for other, theirs in everyone if other == name or theirs]
        telling = [f":{key}={value}" for key, value in options.items() if any(t.get(key) != value for t in twins)]
        parts.append(PurePath(name).name + "".join(telling))
    return "+".join(parts)
