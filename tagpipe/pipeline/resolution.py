"""From a method's name, a preset and the user's changes to the one object that holds all of a run's settings."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Annotated, Any

from tagpipe.config.component import Component, Context
from tagpipe.config.method_name import MethodName
from tagpipe.config.registry import BACKBONES, CORRECTIONS, HEADS, METHODS
from tagpipe.config.settings import ComponentSettings, Implied, merged
from tagpipe.features.scaling import Scaling
from tagpipe.graph.method import Method, TrainedMethod
from tagpipe.graph.nn.pyg_network import as_backbone
from tagpipe.heads.base import Head
from tagpipe.runtime.errors import TagpipeError, unknown


class Stages(Component):
    """The settings that every run has."""

    class Settings(Component.Settings):
        head: Annotated[str, Implied("probe")] = "probe"
        scaling: Annotated[Scaling, Implied("storage", corrected=True)] = "auto"

    @classmethod
    def defaults(cls, context: Context) -> dict[str, Any]:
        return {"scaling": "unscaled"} if context.preset == "paper" else {}


def resolve_settings(method: MethodName, context: Context, *changes: Mapping[str, Any]) -> Any:
    """The components' defaults, under each of `changes` in turn and then the method's own.

    The result has every component's settings as attributes. A setting of some other component is passed over.
    """
    layers = [merged(change) for change in (*changes, dict(method.changes))]
    components = components_of(method, context, merged(*layers))
    kind, asked = _settings_class(components), dict[str, Any]()
    for layer in layers:
        for component in components:
            layer = dict(component.completed(layer))
        asked |= layer
    check_known(asked.keys() - kind.model_fields.keys())
    defaults = merged(*(_defaults(component, context) for component in components))
    for component in components:
        defaults = component.fitting_defaults(defaults, asked)

    def parsed(values: Mapping[str, Any]) -> Any:
        return kind.parse({key: value for key, value in values.items() if key in kind.model_fields})

    unused = parsed(defaults | asked).unused()
    asked = {key: value for key, value in asked.items() if key not in unused}
    settings = parsed(defaults | asked)
    if batch_size := getattr(settings, "batch_size", 0):
        if needs := settings.whole_graph_only():
            raise TagpipeError(f"{' and '.join(needs)} cannot train in mini-batches. Set batch_size=0.")
        steps, preset = max(1, -(-context.nodes // batch_size)), parsed(defaults)
        in_batches = merged(*(each.defaults_in_batches(context.preset, preset, steps) for each in components))
        settings = parsed(defaults | in_batches | asked)
    for component in components:
        component.check(settings)
    return settings


def repeated(method: MethodName, recorded: Mapping[str, Any]) -> dict[str, Any]:
    """A record's settings, with the values that the settings which it lacks had when it was made."""
    return _settings_class(components_of(method, Context(), recorded)).implied() | dict(recorded)


def components_of(method: MethodName, context: Context, asked: Mapping[str, Any]) -> tuple[Any, ...]:
    """In the order in which their defaults apply."""
    kind = _of_kind(METHODS[method.base], Method)
    if method.corrections and not kind.takes_corrections:
        raise TagpipeError(
            f"{method.base} takes no correction, since its loss is not InfoNCE. Use grace or gca with "
            f"+{method.corrections[0]}."
        )
    backbones = []
    if issubclass(kind, TrainedMethod):
        name = asked.get("backbone", _defaults(kind, context)["backbone"])
        backbones = [kind.own_backbone or _backbone(BACKBONES[_name("backbone", name)], name)]
    head = _of_kind(HEADS[_name("head", asked.get("head", "probe"))], Head)
    return (Stages, head, *backbones, *(CORRECTIONS[name] for name in method.corrections), kind)


_backbone = cache(as_backbone)  # an entry point may give a plain PyG network


def _name(key: str, value: Any) -> str:
    if not isinstance(value, str):
        raise TagpipeError(f"The setting {key} takes a name, not {value!r}. Pass an object as {key}=, or register it.")
    return value


def _of_kind(component: Any, base: type) -> Any:
    if not (isinstance(component, type) and issubclass(component, base)):
        raise TagpipeError(f"{component!r} is not a subclass of {base.__name__}. Mend the package that provides it.")
    return component


@cache
def _settings_class(components: tuple[Any, ...]) -> type[ComponentSettings]:
    parts = dict.fromkeys(each.Settings for each in reversed(components))
    bases = tuple(part for part in parts if not any(other is not part and issubclass(other, part) for other in parts))
    kind: Any = type("RunSettings", bases, {"__module__": __name__})
    kind.components = components
    return kind


def _defaults(component: Any, context: Context) -> dict[str, Any]:
    """Down the class's parents: the fields that each one declares, then what its own `defaults` says."""
    values: dict[str, Any] = {}
    for parent in reversed(component.__mro__):
        own = vars(parent)
        if "Settings" in own:
            fields = own["Settings"].model_fields
            declared = [key for key in own["Settings"].__annotations__ if key in fields]
            values |= {
                key: fields[key].get_default(call_default_factory=True)
                for key in declared
                if not fields[key].is_required()
            }
        if "defaults" in own:
            values |= own["defaults"].__func__(component, context)
    return values


def check_known(keys: Iterable[str]) -> None:
    """Refuse a key that is no component's setting."""
    for key in sorted(keys):
        if key not in all_settings():
            raise unknown("setting", key, sorted(set(all_settings())))


def all_settings() -> Iterator[str]:
    """Lazily, since each component has to be imported."""
    yield from Stages.Settings.model_fields
    for registry in (CORRECTIONS, METHODS, BACKBONES, HEADS):
        for name in registry:
            yield from getattr(registry[name], "Settings", ComponentSettings).model_fields
