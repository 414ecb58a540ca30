"""Loading weights, in a number type and on a device that were chosen on purpose."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers

from tagpipe.features.encoders.repository import Repository, load_config, transformer_subfolder
from tagpipe.runtime.errors import TagpipeError, first_line


@contextmanager
def _loading(checkpoint: Repository) -> Iterator[None]:
    """Silence transformers' load report, since we check what matters in it, and make its errors ours."""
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
        raise TagpipeError(
            f"Cannot load {checkpoint.name}: {first_line(error)}. Check that its files are whole and that it fits "
            "in memory (--dry-run gives an estimate; --device-map auto spreads it)."
        ) from error
    finally:
        transformers.logging.set_verbosity(verbosity)
        if bars:
            transformers.logging.enable_progress_bar()


def load_tokenizer(checkpoint: Repository) -> Any:
    subfolder = transformer_subfolder(checkpoint) or ""
    with _loading(checkpoint):
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            checkpoint.name, subfolder=subfolder, **checkpoint.loading
        )
    # Given no files, transformers builds a tokenizer that knows only its special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise TagpipeError(f"{checkpoint.name} has no tokenizer files. Save the tokenizer beside the model.")
    return tokenizer


def text_model_class(config: Any) -> Any:
    """The class without a head, and without the decoder where transformers has one."""
    # By its family and not by `is_encoder_decoder`, which a checkpoint of T5's encoder alone turns off.
    families = (transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING, transformers.MODEL_FOR_TEXT_ENCODING_MAPPING)
    halved = all(type(config) in family for family in families)
    return transformers.AutoModelForTextEncoding if halved else transformers.AutoModel


def load_model(
    checkpoint: Repository, dtype: str, device: torch.device, device_map: str | None, *, generates: bool = False
) -> Any:
    subfolder = transformer_subfolder(checkpoint) or ""
    config = load_config(checkpoint, subfolder)
    if not generates:
        model_class = text_model_class(config)
    else:
        model_class = (
            transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
        )
    with _loading(checkpoint):
        model, report = model_class.from_pretrained(
            checkpoint.name,
            subfolder=subfolder,
            dtype=getattr(torch, dtype),
            device_map=device_map,
            output_loading_info=True,
            **checkpoint.loading,
        )
        if device_map is None:
            model.to(device)
    _refuse_missing(checkpoint, report["missing_keys"])
    return (model.get_encoder() if not generates and hasattr(model, "decoder") else model).eval()


def load_repository(checkpoint: Repository, dtype: str, device: torch.device, device_map: str | None) -> Any:
    from sentence_transformers import SentenceTransformer

    options = {"dtype": getattr(torch, dtype)} | ({"device_map": device_map} if device_map else {})
    with _loading(checkpoint):
        repository = SentenceTransformer(
            checkpoint.name, device=None if device_map else "cpu", model_kwargs=options, **checkpoint.loading
        )
        if network := getattr(repository[0], "auto_model", None):
            # The library keeps no load report, but transformers marks each weight that came from the files.
            loaded = {name: hasattr(weight, "_is_hf_initialized") for name, weight in network.named_parameters()}
            if any(loaded.values()) and not device_map:
                _refuse_missing(checkpoint, [name for name in loaded if not loaded[name]])
        return (repository if device_map else repository.to(device)).eval()


def _refuse_missing(checkpoint: Repository, names: Iterable[str]) -> None:
    if missing := sorted(name for name in names if "pooler" not in name):
        raise TagpipeError(
            f"{checkpoint.name} lacks {len(missing)} of its architecture's weights, such as {missing[0]}, which "
            "would be random. Check that the download is whole and that config.json belongs to these weights."
        )
