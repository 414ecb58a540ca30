"""What a labelling run says about itself. It is stored as label.json, and the reports read nothing else."""

from typing import Literal

from tagpipe.config.records import Record

SUMMARY_FILE = "label.json"


class Share(Record):
    """A share, with its 95% interval."""

    mean: float
    low: float
    high: float


class ClassSummary(Record):
    label: str
    description: str
    given: int
    predicted: int  # among the nodes that had no label
    recall: Share | None
    precision: Share | None
    words: list[str]  # that are typical of its nodes


class Confusion(Record):
    given: str
    predicted: str
    count: int


class ConfidenceBand(Record):
    """Held-out labels of similar confidence."""

    labels: int
    confidence: float
    accuracy: Share


class Excerpt(Record):
    """A node as a report shows it."""

    id: str
    text: str
    given: str
    predicted: str
    score: float  # the confidence, or for a suspect its score in suspects.csv


class MapPoint(Excerpt):
    x: float
    y: float
    colour: int  # an index into the map's anchors


class MapAnchor(Record):
    label: str
    x: float
    y: float


class LabelSummary(Record):
    format: int = 1
    data: str
    model: str
    nodes: int
    edges: int
    classes: int
    multi_label: bool
    labelled: int
    suggested: int  # labels that came from a to-label.csv
    assessed: int  # labels that the estimates rest on
    sample: Literal["random", "reweighted", "unrepresentative"]
    accuracy: Share | None  # with several labels a node, the share of nodes whose whole set is right
    micro_f1: Share | None
    calibrated: bool
    precision: float
    accepted: int  # among the nodes that had no label
    class_names: Literal["used", "absent", "meaningless", "contradicted"]
    names_scored_by: str | None = None  # the sentence encoder that stood in for a plain language model
    links: Literal["used", "absent", "unhelpful"]
    weights: dict[str, float]  # each view's share of the kernel
    self_training: float
    per_class: list[ClassSummary]
    confusions: list[Confusion]
    reliability: list[ConfidenceBand]
    suspects: int
    warnings: list[str]


class LabelSamples(Record):
    """The users' texts that report.html shows. They are kept apart, so that label.json holds none."""

    suspects: list[Excerpt]
    to_label: list[Excerpt]
    anchors: list[MapAnchor]
    points: list[MapPoint]


class Explanation(Record):
    """What `explain` shows. `label` is the model's answer, also where a label was given."""

    id: str
    text: str
    given: str | None
    label: str
    confidence: float
    calibrated: bool
    runner_up: str
    nearest_name: str | None  # the class that the names alone favour
    labelled_nodes: list[Excerpt]  # the score is a label's weight in this node's answer
    degree: int
    agreeing: int  # neighbours with the same label
    neighbours: list[Excerpt]
    words: list[str] | None  # of this text, that are typical of the label; None if the model has no TF-IDF
