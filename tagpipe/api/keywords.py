"""From a public function's arguments to the options that the command line would have given."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from tagpipe.config.plan import Plan
from tagpipe.config.reading import Reading

if TYPE_CHECKING:
    from tagpipe.benchmark.study import Study

Domains: TypeAlias = str | int | Sequence[str | int] | None


def given_options(arguments: Mapping[str, Any], keys: Any) -> dict[str, Any]:
    """Those of the arguments that are among `keys` and were given, with paths as text."""
    given = {key: arguments[key] for key in keys if arguments.get(key) is not None and arguments[key] is not False}
    return {key: str(value) if isinstance(value, Path) else value for key, value in given.items()}


def reading_of(arguments: Mapping[str, Any]) -> tuple[dict[str, Any], Any]:
    """The reading options, and the edges if they are in memory and not in a file."""
    options = given_options(arguments, Reading.model_fields)
    return options, None if isinstance(options.get("edges", ""), str) else options.pop("edges")


def study_of(
    arguments: Mapping[str, Any], sources: Sequence[Any], models: Sequence[Any], methods: Any, **flags: Any
) -> "Study":
    from tagpipe.benchmark.study import Study
    from tagpipe.pipeline.registration import name_of_method, named_settings

    given = [str(model) if isinstance(model, Path) else model for model in models if model is not None]
    reading, edges = reading_of(arguments)
    options = given_options(arguments, Plan.model_fields.keys() - Reading.model_fields.keys() - {"data", "models"})
    options["settings"] = named_settings(arguments["settings"], arguments["backbone"], arguments.get("head"))
    if not isinstance(methods, str):
        options["methods"] = [
            name_of_method(each) for each in (methods if isinstance(methods, Sequence) else [methods])
        ]
    # A result's plan names what can be named, so that the command line can repeat it.
    named = {
        "data": [str(source) for source in sources] if all(isinstance(each, str | Path) for each in sources) else None,
        "models": given if all(isinstance(each, str) for each in given) else None,
    }
    return Study(Plan.layered({"methods": methods}, options, reading, named), sources, given, edges=edges, **flags)
