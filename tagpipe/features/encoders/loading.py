"""Loading a checkpoint's weights and tokenizer, in an explicit dtype and on an explicit device."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

import torch
import transformers

from tagpipe.features.encoders.adapters import merge_adapter, require_peft
from tagpipe.features.encoders.cards import load_config, transformer_subfolder
from tagpipe.features.encoders.repository import Repository
from tagpipe.runtime.errors import TagpipeError, first_line

# Some chat templates state today's date, which would give one cache key a new answer each day.
CHAT_DATE = datetime(2024, 7, 26)  # what Llama's template states when it has no clock


class LoadedModel(NamedTuple):
    name: str
    network: Any  # a transformer without a head; None in a repository that has no transformer
    tokenizer: Any
    library: Any = None  # the SentenceTransformer that holds the two, where the recipe uses its modules
    # These two are for a repository that only pools, and so runs without that library.
    normalises: bool = False
    reference: Callable[[], Any] | None = None  # loads the library, for `--check`


@contextmanager
def _loading(checkpoint: Repository) -> Iterator[None]:
    """Silence transformers' load report, since we check what matters in it, and turn its errors into ours."""
    verbosity = transformers.logging.get_verbosity()
    bars = transformers.logging.is_progress_bar_enabled()
    transformers.logging.set_verbosity_error()
    if checkpoint.has_weights:  # otherwise the bars show the download
        transformers.logging.disable_progress_bar()
    try:
        yield
    except TagpipeError:
        raise
    except Exception as error:  # safetensors, tokenizers and the Hub each have their own
        remedy = (
            "Install what it needs"
            if isinstance(error, ImportError)
            else "Check that its files are whole and that it fits in memory"
        )
        raise TagpipeError(f"Cannot load {checkpoint.name}: {first_line(error)}. {remedy}.") from error
    finally:
        transformers.logging.set_verbosity(verbosity)
        if bars:
            transformers.logging.enable_progress_bar()


def load_tokenizer(checkpoint: Repository) -> Any:
    if checkpoint.base and "tokenizer_config.json" not in checkpoint.files:
        checkpoint = checkpoint.base
    subfolder = transformer_subfolder(checkpoint) or ""
    # An adapter has no config.json, by which transformers would choose the tokenizer's class.
    options = {"config": load_config(checkpoint)} if checkpoint.base else {}
    with _loading(checkpoint):
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            checkpoint.name, subfolder=subfolder, **options, **checkpoint.loading
        )
    # Given no files, transformers builds a tokenizer that knows only its special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise TagpipeError(f"{checkpoint.name} has no tokenizer files. Save the tokenizer beside the model.")
    return _with_fixed_date(tokenizer)


def _with_fixed_date(tokenizer: Any) -> Any:
    """Put a macro in place of the function by which a chat template reads the clock."""
    filters = "".join(f"|replace('%{code}', '{CHAT_DATE.strftime(f'%{code}')}')" for code in "aAbBdHIjmMpSyY")
    macro = "{% macro strftime_now(format) %}{{ format|replace('%-', '%')" + filters + " }}{% endmacro %}\n"

    def fixed(template: str) -> str:
        return macro + template if "strftime_now" in template else template

    templates = getattr(tokenizer, "chat_template", None)
    if isinstance(templates, dict):
        tokenizer.chat_template = {name: fixed(template) for name, template in templates.items()}
    elif templates:
        tokenizer.chat_template = fixed(templates)
    return tokenizer


def text_model_class(config: Any) -> Any:
    """The class without a head, and without the decoder where transformers has one."""
    # By its family and not by `is_encoder_decoder`, which a checkpoint of T5's encoder alone turns off.
    families = (transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING, transformers.MODEL_FOR_TEXT_ENCODING_MAPPING)
    halved = all(type(config) in family for family in families)
    return transformers.AutoModelForTextEncoding if halved else transformers.AutoModel


def _loaded_as(dtype: str) -> torch.dtype | str:
    """Weights for int8 are loaded as they were saved, so that a 16-bit checkpoint is never held whole in float32."""
    return "auto" if dtype == "int8" else getattr(torch, dtype)


def load_network(
    checkpoint: Repository, dtype: str, device: torch.device, device_map: str | None, *, generates: bool = False
) -> Any:
    """The transformer, with any adapter merged in. It has its head and its decoder only if it `generates`."""
    if checkpoint.base:
        require_peft(checkpoint)  # before the base model is downloaded
    config, base = load_config(checkpoint), checkpoint.base or checkpoint
    if not generates:
        model_class = text_model_class(config)
    else:
        model_class = (
            transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
        )

    def load(model_class: Any) -> tuple[Any, dict[str, Any]]:
        return model_class.from_pretrained(
            base.name,
            subfolder=transformer_subfolder(base) or "",
            dtype=_loaded_as(dtype),
            device_map=device_map,
            output_loading_info=True,
            **base.loading,
        )

    with _loading(checkpoint):
        model, report = load(model_class)
        saved_as = getattr(transformers, (config.architectures or [""])[0], type(model))
        if _needed(report["missing_keys"]) and report["unexpected_keys"] and not generates:
            model, report = load(saved_as)  # one model type may have several classes, which name their weights apart
        _refuse_missing(base, report["missing_keys"])
        if checkpoint.base:
            merge_adapter(model, checkpoint)
            base.record_download()
        if device_map is None:
            model.to(device)
    checkpoint.record_download()
    return (model if generates else without_decoder(_innermost(model))).eval()


def _innermost(model: Any) -> Any:
    """Return the transformer inside a wrapper that gives one vector a text, as DPR's encoders do."""
    return _innermost(model.base_model) if model.config.model_type == "dpr" and model.base_model is not model else model


def without_decoder(model: Any) -> Any:
    return model.get_encoder() if hasattr(model, "decoder") and hasattr(model, "encoder") else model


def load_plain(checkpoint: Repository, dtype: str, device: torch.device, device_map: str | None) -> LoadedModel:
    """Load through transformers alone, leaving out any sentence-transformers modules."""
    return LoadedModel(checkpoint.name, load_network(checkpoint, dtype, device, device_map), load_tokenizer(checkpoint))


def load_with_pooling(checkpoint: Repository, dtype: str, device: torch.device, device_map: str | None) -> LoadedModel:
    """Load a repository that only pools through transformers, and sentence-transformers only if a check asks for it."""
    return load_plain(checkpoint, dtype, device, device_map)._replace(
        normalises=checkpoint.json("modules.json")[-1]["type"].endswith("Normalize"),
        reference=cache(lambda: load_with_modules(checkpoint, "float32", device, device_map).library),
    )


def load_with_modules(checkpoint: Repository, dtype: str, device: torch.device, device_map: str | None) -> LoadedModel:
    """Load through sentence-transformers, with the repository's pooling, dense and normalising modules."""
    from sentence_transformers import SentenceTransformer

    if checkpoint.base:
        require_peft(checkpoint)
    options = {"dtype": _loaded_as(dtype)} | ({"device_map": device_map} if device_map else {})
    with _loading(checkpoint):
        library = SentenceTransformer(
            checkpoint.name, device=None if device_map else "cpu", model_kwargs=options, **checkpoint.loading
        )
        if checkpoint.base:
            # The library does not pin the base model, and some of its releases leave the adapter's weights random.
            library[0].model = None  # frees its copy first
            network = library[0].model = load_network(checkpoint, dtype, device, device_map)
        elif network := getattr(library[0], "auto_model", None):
            # The library keeps no load report, but transformers marks each weight that came from the files.
            loaded = {name: hasattr(weight, "_is_hf_initialized") for name, weight in network.named_parameters()}
            if any(loaded.values()) and not device_map:
                _refuse_missing(checkpoint, [name for name in loaded if not loaded[name]])
        library = (library if device_map else library.to(device)).eval()
    checkpoint.record_download()
    return LoadedModel(checkpoint.name, network, _with_fixed_date(library.tokenizer) if network else None, library)


def _needed(names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if "pooler" not in name)


def _refuse_missing(checkpoint: Repository, names: Iterable[str]) -> None:
    if missing := _needed(names):
        raise TagpipeError(
            f"{checkpoint.name} lacks {len(missing)} of its architecture's weights, such as {missing[0]}, which "
            "would be random. Check that the download is whole and that config.json belongs to these weights."
        )
