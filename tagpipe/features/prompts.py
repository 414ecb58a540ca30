"""Prompt templates, and the prompt of each node."""

import re
import string
from collections.abc import Callable, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

import numpy as np
import scipy.sparse as sp
from pydantic import PositiveInt

from tagpipe.config.model_spec import Pooling
from tagpipe.config.records import Record
from tagpipe.runtime.arrays import UNLABELLED, Matrix
from tagpipe.runtime.errors import TagpipeError, unknown
from tagpipe.runtime.files import checkout, read_document

NEIGHBOURS_QUOTED = 5
TITLE_WORDS = 20
TOKEN_CHARACTERS = 4.7  # of English prose, for estimates that have no tokenizer


class Corpus(Protocol):
    """What the feature stage reads of a graph."""

    @property
    def name(self) -> str: ...

    @property
    def ids(self) -> Sequence[str]: ...

    @property
    def texts(self) -> Sequence[str] | None: ...

    @property
    def columns(self) -> Mapping[str, Sequence[str]]: ...

    @property
    def edge_index(self) -> np.ndarray: ...

    @property
    def x(self) -> Matrix | None: ...

    @property
    def y(self) -> np.ndarray:
        """Read only to refuse a prompt whose column gives the label away."""

    def __len__(self) -> int: ...


class Piece(NamedTuple):
    text: str
    is_field: bool  # a field comes from the node and may be cut; the template's own words may not


Prompt = tuple[Piece, ...]


def spelled(prompt: Prompt) -> str:
    return "".join(piece.text for piece in prompt)


def escaped(text: str) -> str:
    """`text` as literal words of a template."""
    return text.replace("{", "{{").replace("}", "}}")


def fair_shares(sizes: Sequence[int], room: int) -> list[int]:
    """How much of each field fits in `room`. Short fields stay whole, and long ones share what is left equally."""
    shares = [0] * len(sizes)
    for done, index in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        shares[index] = min(sizes[index], room // (len(sizes) - done))
        room -= shares[index]
    return shares


def cut_to_characters(prompt: Prompt, limit: int) -> Prompt:
    """The prompt with its fields cut, so that it has at most `limit` characters."""
    sizes = [len(piece.text) for piece in prompt if piece.is_field]
    fixed = len(spelled(prompt)) - sum(sizes)
    if limit - fixed < len(sizes):
        raise TagpipeError(
            f"The prompt's own words take {fixed} of the {limit} characters allowed. Allow more, or shorten them."
        )
    shares = iter(fair_shares(sizes, limit - fixed))
    return tuple(Piece(piece.text[: next(shares)], True) if piece.is_field else piece for piece in prompt)


class Generation(Record):
    """What an instruction model is asked about each node. Its answer is the field `{generated}`."""

    model: str
    instruction: str
    max_new_tokens: PositiveInt = 48
    max_length: PositiveInt = 384  # tokens of the instruction


class Template(Record):
    template: str
    description: str = ""
    pooling: Pooling | None = None
    pool_over: Literal["all", "last-field"] = "all"
    generate: Generation | None = None


PLAIN = "{text}"


def load_template(name: str | None) -> Template:
    """A shipped template by name, or the user's own TOML file."""
    root = checkout()
    folder = root / "prompts" if root else Path(str(resources.files("tagpipe") / "prompts"))
    shipped = {path.stem: path for path in sorted(folder.glob("*.toml"))}
    name = name or "plain"
    if name not in shipped and not name.endswith(".toml"):
        raise unknown("prompt", name, [*shipped, "or the path of a .toml file"])
    template = Template.parse(read_document(shipped.get(name) or Path(name).expanduser()), "prompt key")
    if ("generated" in fields_of(template.template)) != (template.generate is not None):
        raise TagpipeError(f"The prompt {name!r} needs both a {{generated}} field and a [generate] table, or neither.")
    return template


def _parse(template: str) -> list[Piece]:
    """The template's pieces, with each field's name as its text. Nothing in it is ever evaluated."""
    pieces = []
    try:
        for literal, name, spec, conversion in string.Formatter().parse(template):
            if literal:
                pieces.append(Piece(literal, False))
            if spec or conversion or name == "":
                raise ValueError("a field is a plain name")
            if name is not None:
                pieces.append(Piece(name, True))
    except ValueError as error:
        raise TagpipeError(f"Bad template {template!r}: {error}. Write a literal brace as {{{{ or }}}}.") from None
    if not any(piece.is_field for piece in pieces):
        raise TagpipeError(f"The template {template!r} has no field, so every node would be alike. Add {{text}}.")
    return pieces


def fields_of(template: str) -> set[str]:
    return {piece.text for piece in _parse(template) if piece.is_field}


def filled(template: str, text: str) -> Prompt:
    """Return the prompt that has this text in each of its fields."""
    return tuple(Piece(text, True) if piece.is_field else piece for piece in _parse(template))


def render(template: str, graph: Corpus, nodes: Sequence[int], generated: Sequence[str] = ()) -> list[Prompt]:
    """The prompts of `nodes`. `generated` has one text for each of them, if the template asks for it."""
    pieces = _parse(template)
    answers = dict(zip(nodes, generated, strict=False))
    readers = {
        name: answers.__getitem__ if name == "generated" and answers else _field_reader(name, graph)
        for name in fields_of(template)
    }
    return [
        tuple(Piece(readers[piece.text](node), True) if piece.is_field else piece for piece in pieces) for node in nodes
    ]


def _field_reader(name: str, graph: Corpus) -> Callable[[int], str]:
    if name in graph.columns:
        _refuse_copy_of_labels(name, graph)
        return graph.columns[name].__getitem__
    if name in ("label", "y"):
        raise TagpipeError(f"A prompt cannot use {{{name}}}: labels never enter a prompt. Remove the field.")
    if name == "id":
        return graph.ids.__getitem__
    if name not in ("text", "title", "neighbours"):
        error = unknown("prompt field", name, ["text", "title", "neighbours", "id", *graph.columns])
        raise TagpipeError(f"{error} The label column is never a field.")
    texts = require_texts(graph)
    if name == "text":
        return texts.__getitem__
    if name == "title":
        return lambda node: _opening(texts[node])
    return _neighbour_titles(graph)


def require_texts(graph: Corpus) -> Sequence[str]:
    if graph.texts is None:
        remedy = "Use --model given for its own features" if graph.x is not None else "Name them with --text-column"
        raise TagpipeError(f"{graph.name} has no texts to encode. {remedy}.")
    return graph.texts


def _opening(text: str) -> str:
    sentence = re.split(r"(?<=[.?!])\s|\n", text.strip(), maxsplit=1)[0]
    return " ".join(sentence.split()[:TITLE_WORDS])


def _neighbour_titles(graph: Corpus) -> Callable[[int], str]:
    title = _field_reader("title", graph)
    source, target = graph.edge_index
    adjacency = sp.csr_array((np.ones(len(source), bool), (source, target)), shape=(len(graph), len(graph)))

    def titles(node: int) -> str:
        around = adjacency.indices[adjacency.indptr[node] : adjacency.indptr[node + 1]]
        # By id, so that the prompt does not depend on the order of the files' rows.
        return "; ".join(title(other) for other in sorted(around, key=graph.ids.__getitem__)[:NEIGHBOURS_QUOTED])

    return titles


def _refuse_copy_of_labels(name: str, graph: Corpus) -> None:
    """A column such as `label_name` holds the labels under another spelling."""
    labelled = np.flatnonzero(graph.y != UNLABELLED).tolist()
    pairs = {(graph.columns[name][node], graph.y[node]) for node in labelled}
    values, labels = {value for value, _ in pairs}, {label for _, label in pairs}
    if 1 < len(pairs) == len(values) == len(labels) < len(labelled):
        raise TagpipeError(
            f"The column {name!r} repeats the labels, and labels never enter a prompt. Remove the field."
        )
