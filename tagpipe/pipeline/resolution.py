"""From a method's name, a preset and the user's changes to a run's settings."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from tagpipe.config.component import Component, Context
from tagpipe.config.method_name import MethodName
from tagpipe.config.registry import BACKBONES, CORRECTIONS, HEADS, METHODS
from tagpipe.config.settings import ComponentSettings, merged
from tagpipe.features.scaling import Scaling
from tagpipe.graph.method import Method, TrainedMethod
from tagpipe.graph.nn.pyg_network import backbone_class
from tagpipe.heads.base import Head
from tagpipe.pipeline.run_settings import Components, RunSettings, StageSettings
from tagpipe.runtime.errors import TagpipeError, unknown

Base = TypeVar("Base")
IFL_GRAPHS = (
    "cora",
    "citeseer",
    "planetoid-cora",
    "planetoid-citeseer",
    "planetoid-pubmed",
    "amazon-photo",
    "amazon-computers",
    "wikics",
)


def resolve_settings(name: MethodName, context: Context, *changes: Mapping[str, Any]) -> RunSettings:
    """Return the components' defaults, under each of `changes` in turn and then under those in the method's name.

    A setting of a component that the run lacks is passed over.
    """
    asked: dict[str, Any] = {}
    for change in (*changes, dict(name.changes)):
        layer: Mapping[str, Any] = merged(change)
        for correction in name.corrections:
            layer = CORRECTIONS[correction].with_implied(layer)
        asked |= layer
    context = context._replace(asked=frozenset(asked))
    components = _components(name, context, asked)
    declared = {key for each in components.in_order() for key in each.Settings.names()}
    _check_known(asked.keys() - declared)
    scaling = {"scaling": _paper_scaling(context, components)} if context.preset == "paper" else {}
    defaults = merged(scaling, *(_defaults(each, context) for each in components.in_order()))

    unused = RunSettings.of(components, defaults | asked).unused
    asked = {key: value for key, value in asked.items() if key not in unused}
    settings = RunSettings.of(components, defaults | asked)
    if not settings.batch_size:
        return settings
    if needs := settings.whole_graph_only():
        raise TagpipeError(f"{' and '.join(needs)} cannot train in mini-batches. Set batch_size=0.")
    steps = max(1, -(-context.nodes // settings.batch_size))
    in_batches = [
        part.in_batches(steps, context.preset) for part in RunSettings.of(components, defaults).training_parts
    ]
    return RunSettings.of(components, defaults | merged(*in_batches) | asked)


def _paper_scaling(context: Context, components: Components) -> Scaling:
    """The IFL authors feed their graphs' features as they come. All others, with those that NaP shares, get unit rows.

    A network reads sparse rows at any width. The controls without one make them dense, so theirs may be reduced.
    """
    if context.graph in IFL_GRAPHS:
        return "unscaled"
    return "unit" if components.backbone and context.own_features else "auto"


def _components(name: MethodName, context: Context, asked: Mapping[str, Any]) -> Components:
    method = _subclass(METHODS[name.base], Method)
    if name.corrections and not method.takes_corrections:
        raise TagpipeError(
            f"{name.base} takes no correction, since its loss is not InfoNCE. Use grace or gca with "
            f"+{name.corrections[0]}."
        )
    backbone = None
    if issubclass(method, TrainedMethod):
        chosen = _name("backbone", asked.get("backbone", _defaults(method, context)["backbone"]))
        backbone = method.own_backbone or backbone_class(chosen)
    return Components(name, method, _subclass(HEADS[_name("head", asked.get("head", "probe"))], Head), backbone)


def _name(key: str, value: Any) -> str:
    if not isinstance(value, str):
        raise TagpipeError(f"The setting {key} takes a name, not {value!r}. Pass an object as {key}=, or register it.")
    return value


def _subclass(component: Any, base: type[Base]) -> type[Base]:
    if not (isinstance(component, type) and issubclass(component, base)):
        raise TagpipeError(f"{component!r} is not a subclass of {base.__name__}. Mend the package that provides it.")
    return component


def _defaults(component: type[Component], context: Context) -> dict[str, Any]:
    """Go down the class's parents, and take the fields that each declares and then what its own `defaults` says."""
    values: dict[str, Any] = {}
    for parent in reversed(component.__mro__):
        own = vars(parent)
        if "Settings" in own:
            fields = own["Settings"].model_fields
            declared = [key for key in own["Settings"].names() if key in own["Settings"].__annotations__]
            values |= {
                key: fields[key].get_default(call_default_factory=True)
                for key in declared
                if not fields[key].is_required()
            }
        if "defaults" in own:
            values |= own["defaults"].__func__(component, context)
    return values


def _check_known(keys: Iterable[str]) -> None:
    for key in sorted(keys):
        if key not in all_settings():
            raise unknown("setting", key, sorted(set(all_settings())))


def all_settings() -> Iterator[str]:
    """Yield the name of every component's settings. It is lazy, since each component has to be imported."""
    yield from StageSettings.names()
    for registry in (CORRECTIONS, METHODS, BACKBONES, HEADS):
        for name in registry:
            yield from getattr(registry[name], "Settings", ComponentSettings).names()
