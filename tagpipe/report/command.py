"""The commands that reports print for their reader to run."""

import shlex
from collections.abc import Iterable
from typing import Any

from tagpipe.benchmark.cells import Cell
from tagpipe.benchmark.results import Result
from tagpipe.config.model_spec import DEFAULT_MODEL, GIVEN, split_name, split_options
from tagpipe.config.plan import DEFAULT_SPLIT, Training
from tagpipe.config.reading import Reading
from tagpipe.config.settings import merged

WIDTH = 76  # of a line, before its backslash
_UNLABELLED = ("endpoint", "device_map")  # the options of a model that its label leaves out
# A result may come from someone else, so its consent to run code is not passed on.
_LEFT_OUT = ("split", "device", "trust_pickle")


class Command(str):
    """A line for a shell, which a format sets apart from the sentences around it."""


def train_command(result: Result, cell: Cell) -> Command | None:
    """Return None if the graph or the model was an object in Python, which a command cannot name."""
    plan = result.plan
    graphs = list(dict.fromkeys(each.data for each in result.cells))
    is_default = "+".join(split_options(part)[0] for part in cell.model.split("+")) in (DEFAULT_MODEL, GIVEN)
    if len(plan.get("data", ())) != len(graphs) or not (plan.get("models") or is_default):
        return None
    flags: dict[str, Any] = {"model": _model(plan, cell.model), "method": cell.method}
    if result.task != "nodes":
        flags["task"] = result.task
    elif cell.split != DEFAULT_SPLIT:
        flags["split"] = cell.split
    for key, field in (Training.model_fields | Reading.model_fields).items():
        if key not in _LEFT_OUT and plan.get(key) and plan[key] != field.default:
            flags[key] = plan[key]
    flags |= {key: plan[key] for key in _UNLABELLED if key in plan}
    settings = merged(plan.get("method_settings", {}).get(cell.method, {}), plan.get("settings", {}))
    changes = [("set", f"{key}={_typed(value)}") for key, value in settings.items() if key in cell.settings]
    data = plan["data"][graphs.index(cell.data)]
    return command_line("train", data, [*flags.items(), *changes, ("out", "runs/best")])


def command_line(command: str, data: str, flags: Iterable[tuple[str, Any]]) -> Command:
    arguments = [["tagpipe", command, data]]
    for key, value in flags:
        flag = f"--{key.replace('_', '-')}"
        arguments.append([flag] if value is True else [flag, _typed(value)])
    return _wrapped(list(map(shlex.join, arguments)))


def _model(plan: dict[str, Any], label: str) -> str:
    """Return the label, with the options that its parts were typed with and that it leaves out."""
    typed = [split_options(part) for model in plan.get("models", ()) for part in split_name(model)[0].split("+")]
    parts = []
    for part in label.split("+"):
        name, shown = split_options(part)
        fitting = [own for other, own in typed if other == name and own.items() - shown.items() <= _unlabelled(own)]
        added = sorted(_unlabelled(fitting[0])) if fitting else []
        parts.append(part + "".join(f":{key}={value}" for key, value in added))
    return "+".join(parts)


def _unlabelled(options: dict[str, str]) -> set[tuple[str, str]]:
    return {(key, value) for key, value in options.items() if key in _UNLABELLED}


def _typed(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return "none" if value is None else str(value)


def _wrapped(pieces: list[str]) -> Command:
    lines = [pieces[0]]
    for piece in pieces[1:]:
        if len(lines[-1]) + 1 + len(piece) > WIDTH:
            lines.append(f"  {piece}")
        else:
            lines[-1] += f" {piece}"
    return Command(" \\\n".join(lines))
