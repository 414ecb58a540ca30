"""The flags that several commands share. None means not given, so that a `--config` file can fill it in."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Group, Parameter

from tagpipe.runtime.errors import TagpipeError

if TYPE_CHECKING:
    from tagpipe.data.graph import TextGraph

Json = Annotated[bool, Parameter(name="--json", help="Print one JSON object.")]
Device = Annotated[str | None, Parameter(help="cpu, cuda, cuda:N or mps. By default, the best one present.")]
Model = Annotated[
    str | None,
    Parameter(
        help="A Hub id, a folder, a short name such as minilm, `tfidf`, or `given` for the graph's own features. "
        "A+B joins two, and NAME:layer=8 gives one its own options. By default, minilm+tfidf."
    ),
]


def given(flags: Any) -> dict[str, Any]:
    return {key: value for key, value in asdict(flags).items() if value is not None} if flags else {}


@Parameter(name="*", group=Group("Reading a graph", sort_key=3))
@dataclass(kw_only=True)
class ReadingFlags:
    edges: str | None = None
    "The table of edges, if it is not edges.* beside nodes.*."
    features: str | None = None
    "Features made elsewhere, with ids. They become the model `given`."
    features_in_order: bool | None = None
    "Declare that a feature file without ids is in the node table's order."
    id_column: str | None = None
    "By default, `id`."
    text_column: str | None = None
    "One or several, such as title,abstract. By default, `text`."
    label_column: str | None = None
    "By default, `label`."
    multi_label: bool | None = None
    "Read a label cell such as a;b, a|b or a list as several labels."
    split_column: str | None = None
    "For `--split given`. By default, `split`."
    neighbours_column: str | None = None
    "A column that lists each node's neighbours, in place of a table of edges."
    source_column: str | None = None
    "By default, `source`."
    target_column: str | None = None
    "By default, `target`."
    encoding: str | None = None
    "Of text files that are not UTF-8, UTF-16 or Windows-1252."
    drop_unknown_edges: bool | None = None
    "Leave out edges that name an id which is no node."
    trust_pickle: bool | None = None
    "Let a .pt file run any code as it loads."


def read_graph(data: str, flags: ReadingFlags | None) -> "TextGraph":
    from tagpipe.config.reading import Reading
    from tagpipe.data.sources import load_graph

    return load_graph(data, Reading.parse(given(flags), "option"))


@Parameter(name="*", group=Group("Language model", sort_key=2))
@dataclass(kw_only=True)
class ModelFlags:
    prompt: str | None = None
    "plain, topic, one-word, echo, neighbours, keywords, explanation, or a .toml file."
    prompt_name: str | None = None
    "One of the repository's named prompts, such as query, to put first. `none` turns off its default one."
    pooling: str | None = None
    "mean, last or cls. By default, the repository's own, or else the mean."
    layer: str | None = None
    "An index into hidden_states, or `auto` to choose on validation. By default, the last."
    max_length: int | None = None
    "Tokens in a prompt. By default, the repository's limit, or else 512."
    max_characters: int | None = None
    "For --endpoint: cut longer prompts to this many characters, and count them."
    revision: str | None = None
    "A commit, tag or branch on the Hub."
    dtype: Literal["float32", "bfloat16", "float16", "int8"] | None = None
    "By default float32, or bfloat16 for a 16-bit checkpoint on CUDA. int8 is quicker on a CPU, and approximate."
    device_map: str | None = None
    "`auto` spreads a model that does not fit over GPUs and memory."
    trust_remote_code: bool | None = None
    "Run the Python code that comes with a model."
    endpoint: str | None = None
    "An OpenAI-compatible server that runs the model. Its key goes in TAGPIPE_API_KEY."
    generator: str | None = None
    "The instruction model of a generating prompt."


@Parameter(name="*", group=Group("Training", sort_key=1))
@dataclass(kw_only=True)
class TrainingFlags:
    preset: Literal["default", "paper"] | None = None
    "Our recipe, or the papers' architecture and settings."
    seeds: str | None = None
    "A count (5 is seeds 0 to 4) or a range (10-19). By default 3, and 5 for `compare`."
    split: str | None = None
    "10/10/80 (the default) or other percentages, shots:K, given, or domains."
    domains: str | None = None
    "For NaP and `--split domains`: a column, `degree` or `words`."
    source_domains: str | None = None
    "Those to train on, separated by commas. Numbers can be a range, as in 2010..2018 or ..2018."
    val_domains: str | None = None
    "Those to choose on. Of the three, one may be left out, and takes the rest."
    test_domains: str | None = None
    "Those to test on."
    hide_other_domains: bool | None = None
    "Train as if only the source nodes and the edges among them existed."
    set: list[str] | None = None
    "Change one setting, as in `--set epochs=50`. May be repeated."
    config: Path | None = None
    "A TOML file of options and settings, or a result.json to repeat. Flags win over it."
    device: Device = None
    deterministic: bool | None = None
    "On a GPU, use only kernels that give the same numbers at every run. They are slower."

    def layer(self) -> dict[str, Any]:
        """These flags as keys of a plan."""
        options = {key: value for key, value in given(self).items() if key not in ("set", "config")}
        if odd := [pair for pair in self.set or () if "=" not in pair]:
            raise TagpipeError(f"--set takes KEY=VALUE, such as epochs=50, not {odd[0]!r}.")
        return options | {"settings": dict(pair.split("=", 1) for pair in self.set or ())}
