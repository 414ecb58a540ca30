"""Loading a checkpoint's tokenizer, with the tokens that its author declared."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import transformers

from tagpipe.features.encoders.declarations import add_declared_tokens, declared_frame
from tagpipe.features.encoders.repository import Repository
from tagpipe.runtime.errors import TagpipeError, first_line

# Some chat templates state today's date, which would give one cache key a new answer each day.
CHAT_DATE = datetime(2024, 7, 26)  # what Llama's template states when it has no clock


@contextmanager
def loading(checkpoint: Repository) -> Iterator[None]:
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


def tokenizer_source(checkpoint: Repository) -> Repository:
    """Return the checkpoint, or the base model of an adapter that has no tokenizer of its own."""
    has_own = any(file.endswith("tokenizer_config.json") for file in checkpoint.files)
    return checkpoint if has_own else checkpoint.base or checkpoint


def read_tokenizer(checkpoint: Repository, subfolder: str, config: Any) -> Any:
    """Return the tokenizer as transformers reads it. `config` selects its class."""
    source = tokenizer_source(checkpoint)
    with loading(source):
        tokenizer = source.pretrained(transformers.AutoTokenizer, subfolder, config=config)
    # Given no files, transformers builds a tokenizer that knows only its special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise TagpipeError(f"{source.name} has no tokenizer files. Save the tokenizer beside the model.")
    return tokenizer


def lacks_declared_tokens(checkpoint: Repository, subfolder: str, config: Any) -> bool:
    """Whether transformers' tokenizer leaves out a start or an end token that the checkpoint asks for."""
    frame = declared_frame(tokenizer_source(checkpoint), subfolder)
    return any(frame) and add_declared_tokens(read_tokenizer(checkpoint, subfolder, config), *frame)


def as_declared(tokenizer: Any, checkpoint: Repository, subfolder: str) -> Any:
    """Return the tokenizer with its declared start and end tokens, and with a fixed date in its chat templates."""
    add_declared_tokens(tokenizer, *declared_frame(tokenizer_source(checkpoint), subfolder))
    templates = getattr(tokenizer, "chat_template", None)
    if isinstance(templates, dict):
        tokenizer.chat_template = {name: _with_fixed_date(template) for name, template in templates.items()}
    elif templates:
        tokenizer.chat_template = _with_fixed_date(templates)
    return tokenizer


def _with_fixed_date(template: str) -> str:
    """Put a macro in place of the function by which a chat template reads the clock."""
    filters = "".join(f"|replace('%{code}', '{CHAT_DATE.strftime(f'%{code}')}')" for code in "aAbBdHIjmMpSyY")
    macro = "{% macro strftime_now(format) %}{{ format|replace('%-', '%')" + filters + " }}{% endmacro %}\n"
    return macro + template if "strftime_now" in template else template
