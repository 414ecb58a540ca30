"""The command line. It parses, shows progress and prints. Commands import their work, so `--help` is quick."""

import gc
import io
import os
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version
from importlib.util import find_spec
from pkgutil import resolve_name

from cyclopts import App, CycloptsError, Parameter
from pydantic import ValidationError

from tagpipe.cli import cache_commands, data_commands, experiment_commands
from tagpipe.cli.output import messages_shown, say_error
from tagpipe.config.plan import Plan
from tagpipe.runtime import processes
from tagpipe.runtime.errors import TagpipeError

YOUNG_OBJECTS = 200_000  # that are made between two collections

app = App(
    name="tagpipe",
    help="Encode a graph's texts with a language model, pre-train on the graph, and compare models and methods.\n\n"
    "Start with `tagpipe demo`. DATA is a catalogue name (scipy-docs, cora, citeseer, ...), a folder with nodes.csv "
    "and edges.csv, a folder of documents, a table of nodes, or a .pt file.",
    version=lambda: version("tagpipe"),
    default_parameter=Parameter(negative=(), show_default=False),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
_COMMANDS: list[Callable[..., int | None]] = [
    data_commands.inspect,
    data_commands.encode_features,
    experiment_commands.screen,
    experiment_commands.train,
    experiment_commands.compare,
    experiment_commands.tune,
    experiment_commands.diagnose,
    experiment_commands.report,
    data_commands.predict,
]
if find_spec("tagpipe.labelling"):  # an application on top of the core, which knows it only by these names
    _COMMANDS.insert(0, resolve_name("tagpipe.demo:demo"))
    _COMMANDS += [resolve_name(f"tagpipe.labelling.commands:{name}") for name in ("label", "review", "explain")]
for order, command in enumerate(_COMMANDS):
    app.command(command, sort_key=order)
app.command(cache_commands.app)
app.register_install_completion_command(add_to_startup=False)


def run(arguments: Sequence[str]) -> int:
    """The exit status: 2 for bad input, 1 for a failed check or cell, or a fault of the system."""
    try:
        with messages_shown(), processes.joinable():
            return app(list(arguments), exit_on_error=False, print_error=False) or 0
    except (TagpipeError, CycloptsError) as error:
        if isinstance(error, CycloptsError) and isinstance(error.__cause__, ValidationError):
            error = Plan.explained(error.__cause__, "option")
        say_error(str(error))
        return 2
    except OSError as error:
        say_error(str(error))
        return 1
    except KeyboardInterrupt:
        say_error("Interrupted. What was finished is kept; run the same command to go on.")
        return 130


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may lack a user's characters, or our ±
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch's large tensors then take far fewer page faults
    # The libraries' imports make a million objects that live to the end. Collecting among them took a sixth of a
    # short command, and so did taking them apart at the exit.
    gc.set_threshold(YOUNG_OBJECTS)
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
