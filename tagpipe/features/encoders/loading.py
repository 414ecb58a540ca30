"""Loading a checkpoint's network.

Where the number type allows it, the weights stay mapped from the checkpoint's file, so that loading reads nothing and
a layer that never runs costs no memory.
"""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import transformers
from accelerate import init_empty_weights
from transformers.modeling_utils import load_state_dict

from tagpipe.features.encoders import gguf_files
from tagpipe.features.encoders.adapters import merge_adapter, require_peft
from tagpipe.features.encoders.cards import load_config, only_pools, transformer_subfolder
from tagpipe.features.encoders.declarations import needed, require_whole
from tagpipe.features.encoders.linear_layers import compute_in_float32
from tagpipe.features.encoders.repository import Repository
from tagpipe.features.encoders.tokenizer_files import as_declared, loading, read_tokenizer
from tagpipe.features.recipe import ModelCard

HALF_TYPES = (torch.bfloat16, torch.float16)


class LoadedModel(NamedTuple):
    name: str
    network: Any  # a transformer without a head; None in a repository that has no transformer
    tokenizer: Any
    library: Any = None  # the SentenceTransformer that holds the two, where the recipe needs it
    normalises: bool = False  # of a repository that only pools, and so runs without that library
    place: Callable[[], None] | None = None  # puts it on its device; None for the caller's model, which must not change

    @property
    def whole(self) -> Any:
        """The module that holds every weight."""
        return self.network if self.library is None else self.library


def load_tokenizer(checkpoint: Repository) -> Any:
    subfolder = transformer_subfolder(checkpoint) or ""
    return as_declared(read_tokenizer(checkpoint, subfolder, load_config(checkpoint)), checkpoint, subfolder)


def text_model_class(config: Any) -> Any:
    """The class without a head, and without the decoder where transformers has one."""
    # By its family and not by `is_encoder_decoder`, which a checkpoint of T5's encoder alone turns off.
    families = (transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING, transformers.MODEL_FOR_TEXT_ENCODING_MAPPING)
    if all(type(config) in family for family in families):
        config.is_encoder_decoder = False  # or T5Gemma's encoder refuses it
        return transformers.AutoModelForTextEncoding
    return transformers.AutoModel


def saved_dtype(checkpoint: Repository) -> torch.dtype:
    """Return the 16-bit type that all the saved weights have, or else float32, which holds any of them exactly."""
    base = checkpoint.base or checkpoint
    files = base.weight_files(transformer_subfolder(base) or "")
    with loading(base):
        weights = [weight for file in files for weight in load_state_dict(str(base.path(file)), "meta").values()]
    types = {weight.dtype for weight in weights if weight.is_floating_point()}
    return next((half for half in HALF_TYPES if types == {half}), torch.float32)


def load_network(checkpoint: Repository, dtype: torch.dtype, device_map: Any = None, *, generates: bool = False) -> Any:
    """The transformer, with any adapter merged in. It has its head and its decoder only if it `generates`.

    Without a `device_map` it is on the CPU.
    """
    if checkpoint.base:
        require_peft(checkpoint)  # before the base model is downloaded
    config, base = load_config(checkpoint), checkpoint.base or checkpoint
    if not generates:
        model_class = text_model_class(config)
    elif config.is_encoder_decoder:
        model_class = transformers.AutoModelForSeq2SeqLM
    else:
        model_class = transformers.AutoModelForCausalLM

    def load(model_class: Any) -> tuple[Any, dict[str, Any]]:
        options = {"config": config, "dtype": dtype, "device_map": device_map, "output_loading_info": True}
        return base.pretrained(model_class, transformer_subfolder(base) or "", **options)

    with loading(checkpoint):
        model, report = load(model_class)
        saved_as = getattr(transformers, (config.architectures or [""])[0], type(model))
        if needed(report["missing_keys"]) and report["unexpected_keys"] and not generates:
            model, report = load(saved_as)  # one model type may have several classes, which name their weights apart
        require_whole(base, model, report["missing_keys"], report["unexpected_keys"])
        if checkpoint.gguf_file:
            gguf_files.complete(model, checkpoint)
        if checkpoint.base:
            merge_adapter(model, checkpoint)
            base.record_download()
    checkpoint.record_download()
    return (model if generates else without_decoder(_innermost(model))).eval()


def audit(checkpoint: Repository) -> None:
    """Raise `WrongLoad` unless the transformer's weights and its architecture fit each other."""
    if transformer_subfolder(checkpoint) is not None:
        load_network(checkpoint, saved_dtype(checkpoint))


def _innermost(model: Any) -> Any:
    """Return the transformer inside a wrapper that gives one vector a text, as DPR's encoders do."""
    return _innermost(model.base_model) if model.config.model_type == "dpr" and model.base_model is not model else model


def without_decoder(model: Any) -> Any:
    return model.get_encoder() if hasattr(model, "decoder") and hasattr(model, "encoder") else model


def restore_constants(network: Any) -> None:
    """Compute anew, in float32, the constants that a 16-bit load has rounded, such as Gemma's embedding scale."""
    for module in network.modules():
        if isinstance(module, transformers.PreTrainedModel):
            module.config.dtype = torch.float32
    saved = network.state_dict().keys()
    rounded = [name for name, buffer in network.named_buffers() if buffer.dtype in HALF_TYPES and name not in saved]
    if rounded:
        with init_empty_weights(include_buffers=False):
            exact = type(network)(copy.deepcopy(network.config))
        for name in rounded:
            network.get_buffer(name).data = exact.get_buffer(name)


def load_for_encoding(
    checkpoint: Repository,
    card: ModelCard,
    dtype: str,
    with_modules: bool,
    device: torch.device,
    device_map: str | None,
) -> LoadedModel:
    """Load a model that is to compute in `dtype`. It stays on the CPU until its `place` is called."""
    needs_library = card.own_input or (with_modules and not only_pools(checkpoint, card))
    widens = dtype in ("float32", "int8") and card.layers > 0 and device_map is None
    held_as = getattr(torch, "float32" if dtype == "int8" else dtype)
    if widens and not _needs_float32_weights(checkpoint, dtype, needs_library):
        held_as = saved_dtype(checkpoint)
    if device_map is None and device.type == "cuda" and held_as != saved_dtype(checkpoint):
        device_map = str(device)  # so that the converted weights do not pass through the host's memory
    loaded = (load_with_modules if needs_library else load_plain)(checkpoint, held_as, device_map)
    if widens:
        restore_constants(loaded.network)

    def place() -> None:
        if widens:
            compute_in_float32(loaded.network)
        if device_map is None:
            loaded.whole.to(device)

    return loaded._replace(place=place)


def _needs_float32_weights(checkpoint: Repository, dtype: str, needs_library: bool) -> bool:
    """A 16-bit load would round an adapter as it is merged, and the dense modules of a repository."""
    modules = checkpoint.json("modules.json")[1:] if needs_library else []
    has_dense = any(not module["type"].endswith(("Pooling", "Normalize")) for module in modules)
    return has_dense or (checkpoint.base is not None and dtype == "float32")


def load_plain(checkpoint: Repository, dtype: torch.dtype, device_map: Any) -> LoadedModel:
    """Load through transformers alone, leaving out any sentence-transformers modules but `Normalize`."""
    modules = checkpoint.json("modules.json") or []
    return LoadedModel(
        checkpoint.gguf_file or checkpoint.name,
        load_network(checkpoint, dtype, device_map),
        load_tokenizer(checkpoint),
        normalises=any(module["type"].endswith("Normalize") for module in modules),
    )


def load_with_modules(checkpoint: Repository, dtype: torch.dtype, device_map: Any) -> LoadedModel:
    """Load through sentence-transformers, with the repository's input settings and its modules."""
    from sentence_transformers import SentenceTransformer

    if not checkpoint.base:
        audit(checkpoint)  # the library keeps no report of its own load
    else:
        require_peft(checkpoint)
    options = {"dtype": dtype} | ({"device_map": device_map} if device_map else {})
    with loading(checkpoint):
        library = SentenceTransformer(
            checkpoint.name, device=None if device_map else "cpu", model_kwargs=options, **checkpoint.loading
        )
        if checkpoint.base:
            # The library does not pin the base model, and some of its releases leave the adapter's weights random.
            library[0].model = None  # frees its copy first
            library[0].model = load_network(checkpoint, dtype, device_map)
    checkpoint.record_download()
    network = getattr(library[0], "auto_model", None)
    tokenizer = network and as_declared(library.tokenizer, checkpoint, transformer_subfolder(checkpoint) or "")
    return LoadedModel(checkpoint.name, network, tokenizer, library.eval())
