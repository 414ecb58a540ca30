"""Merging a PEFT adapter, such as LoRA, into its base model."""

from types import ModuleType
from typing import Any

from torch import Tensor, nn

from tagpipe.features.encoders.declarations import needed
from tagpipe.features.encoders.repository import Repository
from tagpipe.runtime.errors import TagpipeError, require_extra

_WRAPPER = "base_model.model."  # peft starts the name of each saved weight with this


def require_peft(adapter: Repository) -> ModuleType:
    return require_extra("peft", "peft", f"The adapter {adapter.name}")


def merge_adapter(model: Any, adapter: Repository) -> None:
    """Change `model` in place. The adapter's weights for a head or a decoder that `model` lacks are left out.

    peft matches weights by name, and goes on without those that do not match. So every one is accounted for here.
    """
    peft = require_peft(adapter)
    source = {key: value for key, value in adapter.loading.items() if key != "trust_remote_code"}
    config = peft.PeftConfig.from_pretrained(adapter.name, **source)
    if config.is_prompt_learning:
        raise TagpipeError(
            f"{adapter.name} is a {config.peft_type.value} adapter, which adds virtual tokens to the input. Only "
            "adapters that change weights, such as LoRA, are supported."
        )
    weights = peft.load_peft_weights(adapter.name, device="cpu", **source)
    _resize_embeddings(model, weights)
    root = _named_as_in_training(model, weights)
    modules = {name for name, _ in root.named_children()}
    weights = {name: weight for name, weight in weights.items() if name.removeprefix(_WRAPPER).split(".")[0] in modules}
    if not weights:
        raise TagpipeError(
            f"No weight of the adapter {adapter.name} belongs to its base model. Check that model's name."
        )
    config.task_type = None  # a task would make peft look for the head
    config.modules_to_save = [name for name in config.modules_to_save or () if any(name in key for key in weights)]
    wrapped = peft.PeftModel(root, config)
    expected = peft.get_peft_model_state_dict(wrapped, save_embedding_layers=False)
    unmatched = [*(expected.keys() - weights.keys()), *peft.set_peft_model_state_dict(wrapped, weights).unexpected_keys]
    if unmatched := needed(unmatched):
        raise TagpipeError(
            f"The adapter {adapter.name} does not fit its base model: {len(unmatched)} weights are in only one of "
            f"them, such as {unmatched[0]}. Check that adapter_config.json belongs to these weights."
        )
    wrapped.merge_and_unload()


def _named_as_in_training(model: Any, weights: dict[str, Tensor]) -> nn.Module:
    """`model`, or a module around or inside it, whose weights have the names that they had in training."""
    trained_with_head = any(name.startswith(f"{_WRAPPER}{model.base_model_prefix}.") for name in weights)
    if not trained_with_head:
        return model.base_model
    if model.base_model is not model:
        return model
    holder = nn.Module()
    holder.add_module(model.base_model_prefix, model)
    holder.config = model.config
    return holder


def _resize_embeddings(model: Any, weights: dict[str, Tensor]) -> None:
    """An adapter that was trained with added tokens brings the whole, larger table."""
    table = model.get_input_embeddings()
    own = next(name for name, module in model.named_modules() if module is table).split(".")[-1]
    for name, weight in weights.items():
        if name.endswith((f".{own}.weight", f".{own}.base_layer.weight")) and len(weight) != len(table.weight):
            model.resize_token_embeddings(len(weight), mean_resizing=False)
