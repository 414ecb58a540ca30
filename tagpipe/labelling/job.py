"""One round of labelling: a fit to the answers so far, its assessment, and what to ask for next."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tagpipe.data.classes import NONE
from tagpipe.data.graph import TextGraph
from tagpipe.heads.base import Labels
from tagpipe.labelling.answers import Answers
from tagpipe.labelling.assessment import Assessment
from tagpipe.labelling.audit import Audit
from tagpipe.labelling.changed_data import changed_texts
from tagpipe.labelling.confirmations import without_confirmations
from tagpipe.labelling.embedded import EmbeddedGraph
from tagpipe.labelling.ensemble import Ensemble
from tagpipe.labelling.explanation import explain_answer
from tagpipe.labelling.schema import Explanation, LabelSummary, ProjectOptions
from tagpipe.labelling.suggestions import next_to_label
from tagpipe.labelling.suspects import Suspects, find_suspects
from tagpipe.labelling.tables import TABLES
from tagpipe.pipeline.prediction import Prediction, joined_labels, runners_up
from tagpipe.runtime.arrays import UNLABELLED
from tagpipe.runtime.errors import TagpipeError, log

if TYPE_CHECKING:
    import pandas as pd

    from tagpipe.pipeline.estimator import Pipeline


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """The ensemble, fitted to a project's answers at one moment."""

    embedded: EmbeddedGraph
    graph: TextGraph  # with those labels
    labels: Labels
    answers: Answers
    options: ProjectOptions
    assessment: Assessment

    @classmethod
    def of(cls, embedded: EmbeddedGraph, answers: Answers, options: ProjectOptions, audit: Audit) -> Self:
        graph, copies = answers.applied_to(embedded.graph), embedded.graph.copies
        sets, is_catch_all = graph.label_sets, NONE in graph.classes and NONE not in answers.descriptions
        labels = Labels(
            graph.y,
            np.flatnonzero(graph.y != UNLABELLED if sets is None else np.diff(sets.indptr)),
            sets=sets,
            sample=audit.sample,
            copies=copies,
            none=graph.classes.index(NONE) if is_catch_all else None,
        )
        embeddings = embedded.with_names(graph)
        head = Ensemble(Ensemble.Settings()).fit(embeddings, labels)
        if unusable := [label for code, label in enumerate(graph.classes) if code not in head.classes]:
            log.warning(
                "No node can get the class %s, which has no label and no name that the model can read. Label a node "
                "with it, or describe it.",
                " or ".join(map(repr, unusable[:5])),
            )
        later = [node for node in audit.others if answers.standing[graph.ids[node]][0].source != "suggestion"]
        assessment = without_confirmations(Assessment(head, embeddings, audit, copies), labels, np.array(later, int))
        head.acceptance = assessment.acceptance(options.precision)
        return cls(embedded, graph, labels, answers, options, assessment)

    @property
    def head(self) -> Ensemble:
        return self.assessment.head

    @property
    def audit(self) -> Audit:
        return self.assessment.audit

    @property
    def labels_outside_audit(self) -> int:
        """Random labels teach little, so only these count when the effect of more labels is judged."""
        return sum(self.answers.standing[self.graph.ids[node]][0].source != "audit" for node in self.head.labelled)

    @property
    def compact(self) -> np.ndarray:
        """[N, width]: the rows in which the fit sees the nodes as alike."""
        return self.head.evidence(self.assessment.embeddings).compact

    @cached_property
    def prediction(self) -> Prediction:
        """A given label is kept and accepted, with confidence 1."""
        head, assessment, given = self.head, self.assessment, self.assessment.given
        probabilities, chosen, confidences = map(np.copy, (assessment.probabilities, *assessment.answers))
        accepted = given.copy()
        if head.acceptance:
            accepted |= (
                head.acceptance.accepts(chosen, confidences) & assessment.familiar & self.embedded.graph.readable
            )
        chosen[given], confidences[given] = head.truth, 1
        seconds = runners_up(probabilities, chosen)
        probabilities[given] = head.truth
        classes = [self.graph.classes[code] for code in head.classes]
        return Prediction(
            self.graph.ids, self.compact, classes, probabilities, chosen, confidences, seconds, accepted, given
        )

    def explain(self, node: int) -> Explanation:
        """Return why the model gives a node its answer. For a labelled node, that is the answer without its label."""
        words = self.embedded.facts.words
        return explain_answer(self.graph, self.head, self.assessment.embeddings, self._own_answers, words, node)

    @cached_property
    def _own_answers(self) -> Prediction:
        probabilities = self.assessment.probabilities
        chosen, confidences = self.assessment.answers
        seconds = runners_up(probabilities, chosen)
        return replace(
            self.prediction, probabilities=probabilities, chosen=chosen, confidences=confidences, runners_up=seconds
        )

    def predicted_from(self, nodes: np.ndarray) -> list[str] | None:
        """Return each node's answer from the labels of these nodes alone, or None if those leave under two classes."""
        kept = np.isin(self.head.labelled, nodes)
        usable = self.head.classes[self.head.truth[kept].any(axis=0) | self.head.names.any(axis=1)].tolist()
        if len(usable) < 2:
            return None
        none = self.labels.none if self.labels.none in usable else None
        embeddings = self.assessment.embeddings
        labels = replace(self.labels, train=self.head.labelled[kept], none=none)
        head = Ensemble(self.head.settings).fit(embeddings, labels)
        chosen = head.answers(head.confidence.probabilities(head.solved(embeddings).scores))[0]
        return joined_labels(chosen, [self.graph.classes[code] for code in head.classes])

    @cached_property
    def to_label(self) -> np.ndarray:
        """The audit's nodes are suggested only when no others are left."""
        graph, standing = self.embedded.graph, self.answers.standing
        answered = np.array([node in standing for node in graph.ids])
        free = np.flatnonzero(graph.readable & ~np.isin(graph.copies, graph.copies[answered]))
        free = free[np.unique(graph.copies[free], return_index=True)[1]]
        # Suggestions that kept away from the audit's nodes would leave those, when held out, worse off than the rest.
        covered = self.head.labelled if self.options.labels_are_random else self.head.labelled[~self.head.sampled]
        in_audit, found = np.isin(free, self.audit.open), np.zeros(0, int)
        for candidates in (free[~in_audit], free[in_audit]):
            if len(candidates) and (count := self.options.suggest - len(found)):
                state = self.compact, self.prediction.probabilities, covered, candidates, count
                found = np.append(
                    found, next_to_label(*state, multi_label=self.head.multi_label, seed=self.options.seed)
                )
        return found

    @cached_property
    def suspects(self) -> Suspects:
        """Labels whose text has changed come first. One that the user has confirmed is no suspect."""
        found = find_suspects(self.head, self.assessment.embeddings)
        changed = np.array(changed_texts(self.answers, self.graph), int)
        own = (self.answers.standing[self.graph.ids[node]] for node in found.nodes)
        confirmed = np.array(
            [len(each) > 1 and each[-1].source == "review" and each[-1].labels == each[-2].labels for each in own], bool
        )
        kept = ~confirmed & ~np.isin(found.nodes, changed)
        return Suspects(
            np.append(changed, found.nodes[kept]),
            np.vstack([self.assessment.answers[0][changed], found.suggested[kept]]),
            np.append(np.ones(len(changed)), found.scores[kept]),
            len(changed) + int(kept[: found.likely].sum()),
        )


@dataclass(frozen=True, eq=False)
class Labelling:
    """What `label` returns. Its tables are data frames with the columns of the CSV files of the same names.

    Attributes:
        summary: What `label --json` prints: `accuracy`, `next_step`, `per_class` and the rest.
    """

    summary: LabelSummary = field(repr=False)
    _fit: Fit | None = field(repr=False)
    _groups: Mapping[str, list[str]] | None = field(default=None, repr=False)

    @property
    def has_classes(self) -> bool:
        """Without classes there are only groups."""
        return self._fit is not None

    @property
    def fit(self) -> Fit:
        """The fitted ensemble with its audit, which the tables are made from."""
        if self._fit is None:
            raise TagpipeError("This project has no classes yet, so it has only `groups`. Choose classes from those.")
        return self._fit

    @property
    def groups(self) -> "pd.DataFrame":
        """id and group, for every node."""
        import pandas as pd

        if self._groups is None:
            raise TagpipeError("No groups were asked for. Give `groups` their number.")
        return pd.DataFrame(self._groups)

    def tables(self) -> dict[str, Mapping[str, Any]]:
        """Return the columns of each table that it has, by the name of its file."""
        found: dict[str, Mapping[str, Any]] = {"groups.csv": self._groups} if self._groups else {}
        return found | {f"{name}.csv": make(self.fit) for name, make in TABLES.items() if self._fit}

    @cached_property
    def pipeline(self) -> "Pipeline":
        """The fitted `Pipeline`, for new documents."""
        return self.fit.embedded.pipeline(self.fit.head, self.fit.graph)

    @property
    def predictions(self) -> "pd.DataFrame":
        """id, label, confidence, given, runner_up and accepted, for every node."""
        return self._frame("predictions")

    @property
    def probabilities(self) -> "pd.DataFrame":
        """id, and a column for each class."""
        return self._frame("probabilities")

    @property
    def labels(self) -> "pd.DataFrame":
        """id, label, source and time, for every label that stands."""
        return self._frame("labels")

    @property
    def to_label(self) -> "pd.DataFrame":
        """id, text and an empty label, for the nodes to label next; the best first."""
        return self._frame("to-label")

    @property
    def to_audit(self) -> "pd.DataFrame":
        """id, text and an empty label, for the random nodes that the audit still asks for."""
        return self._frame("to-audit")

    @property
    def review(self) -> "pd.DataFrame":
        """id, text, suggested, confidence and an empty label, for the nodes that are not accepted."""
        return self._frame("review")

    @property
    def suspects(self) -> "pd.DataFrame":
        """id, given, suggested, score, text and an empty label, for the labels that may be wrong; the worst first."""
        return self._frame("suspects")

    def _frame(self, name: str) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(TABLES[name](self.fit))
