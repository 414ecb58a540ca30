"""Importing the libraries that only an extra of tagpipe installs."""

import importlib
from types import ModuleType

from tagpipe.runtime.errors import TagpipeError


def install_hint(extra: str) -> str:
    """Return the sentence that tells how to install an extra."""
    return f'Install the extra `{extra}`: run `pip install ".[{extra}]"` in a clone of tagpipe.'


def require_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import `module`, or raise an error that names the extra. `purpose` is its subject, such as "Tuning"."""
    library = module.partition(".")[0]
    try:
        importlib.import_module(library)
    except ModuleNotFoundError as error:
        if error.name != library:  # the library is there but broken, and its own error says why
            raise
        raise TagpipeError(f"{purpose} needs {library}, which is not installed. {install_hint(extra)}") from None
    return importlib.import_module(module)
