"""What a labelling run says about itself. It is stored as label.json, and the reports read nothing else."""

from typing import Literal

from pydantic import NonNegativeInt

from tagpipe.config.records import Record

SUMMARY_FILE = "label.json"
MIN_CALIBRATION_LABELS = 60  # random labels, for the ensemble's confidences
MIN_ESTIMATE_LABELS = 30
NEARLY_ALL = 0.98
LITTLE_MOVEMENT = 0.02
NextStep = Literal["classes", "label", "audit", "suspects", "stop"]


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
    accepted: int
    refused: bool  # whether the audit shows it to be under the precision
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


class AuditProgress(Record):
    answered: int  # with a class or `none`
    gaps: int  # skipped or left blank, above the last answer
    open: int  # the rows of to-audit.csv


class Movement(Record):
    """What the latest labels changed."""

    labels: int
    share: float  # of the unlabelled nodes, whose answer changed


class GroupText(Record):
    id: str
    text: str


class Group(Record):
    """A proposed class."""

    name: str
    size: int
    words: list[str]
    typical: list[GroupText]


class ModelFacts(Record):
    """What a project keeps about its model, so that a later round need not load it."""

    model: str
    reads_names: bool
    names_scored_by: str | None = None
    words: list[str]  # TF-IDF's vocabulary
    warnings: list[str]


class ProjectOptions(Record):
    """The options of the last `label` command, which `review` goes on with."""

    precision: float = 0.95
    suggest: NonNegativeInt = 30
    audit: NonNegativeInt = 100
    labels_are_random: bool = False
    seed: int = 0
    audit_seed: int = 0  # the project's first seed, since another would draw another audit


class LabelSummary(Record):
    """The defaults are those of a project that has no classes yet."""

    format: int = 2
    data: str
    model: str
    nodes: int
    edges: int
    classes: int = 0
    multi_label: bool
    labelled: int = 0
    sources: dict[str, int] = {}  # of the labels
    suggested: int = 0  # labels that came from a to-label.csv
    skipped: int = 0
    audit: AuditProgress
    assessed: int = 0  # labels that `accuracy` rests on
    sample: Literal["audit", "random"] | None = None  # what those are
    cross_validated: Share | None = None  # on all labels, which says nothing of the other nodes
    accuracy: Share | None = None  # with several labels a node, the share of nodes whose whole set is right
    micro_f1: Share | None = None
    calibrated: bool = False
    precision: float
    accepted: int = 0  # among the nodes that had no label
    unfamiliar: int = 0  # those of them that are unlike every labelled text
    class_names: Literal["used", "absent", "meaningless", "contradicted"] = "absent"
    names_scored_by: str | None = None  # the sentence encoder that stood in for a plain language model
    links: Literal["used", "absent", "unhelpful"]
    weights: dict[str, float] = {}  # each view's share of the kernel
    self_training: float = 0
    per_class: list[ClassSummary] = []
    confusions: list[Confusion] = []
    reliability: list[ConfidenceBand] = []
    suspects: int = 0
    likely_wrong: int = 0  # the suspects at the top, that are worth a look
    moved: Movement | None = None
    next_step: NextStep
    groups: list[Group] = []  # if they were asked for
    warnings: list[str]

    @property
    def meets_precision(self) -> bool:
        """Whether nearly all nodes are accepted that could ever be."""
        return self.accepted > 0 and self.accepted >= NEARLY_ALL * (self.nodes - self.labelled - self.unfamiliar)

    @property
    def is_settled(self) -> bool:
        return self.moved is not None and self.moved.share < LITTLE_MOVEMENT


class LabelSamples(Record):
    """The users' texts that report.html shows. They are kept apart, so that label.json holds only the groups'."""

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
