"""A labelling run in sentences, for the terminal and for report.html."""

import shlex
from pathlib import PurePath

from tagpipe.labelling.schema import MIN_CALIBRATION_LABELS, MIN_ESTIMATE_LABELS, LabelSummary, Share

VIEWS = {
    "text": "The node's own text",
    "words": "Its exact words",
    "smoothed": "The text, smoothed over the links",
    "neighbours": "The neighbours' texts",
    "shared": "Shared neighbours",
    "contrastive": "The contrastive embeddings",
    "clusters": "Clusters in the text and the embeddings",
}
_NAMES = {
    "used": "The class names were used.",
    "absent": "The class names were not used, since features that were made elsewhere cannot encode them.",
    "meaningless": "The class names say nothing, so they were not used. Descriptions in --classes would help.",
    "contradicted": "The class names do not agree with the labels, so they were not used.",
}
_LINKS = {
    "used": "The links were used.",
    "absent": "There are no links, so the answers rest on the texts alone.",
    "unhelpful": "Linked nodes are not alike in class, so the answers rest mostly on the texts.",
}


def interval(estimate: Share | None) -> str:
    if estimate is None:
        return "–"
    return f"{estimate.mean:.0%} ({100 * estimate.low:.0f} to {100 * estimate.high:.0f})"


def headline(summary: LabelSummary) -> str:
    if not summary.classes:
        return f"Found {len(summary.groups)} groups among {summary.nodes:,} nodes."
    rest = summary.nodes - summary.labelled
    basis = f"{summary.labelled:,} given labels" if summary.labelled else "the class names alone"
    if not rest:
        return f"All {summary.nodes:,} nodes have a label already, so the labels were only checked."
    return f"Labelled {rest:,} of {summary.nodes:,} nodes with {summary.classes} classes, from {basis}."


def accuracy_sentence(summary: LabelSummary) -> str:
    accuracy, audit = summary.accuracy, summary.audit
    if summary.nodes == summary.labelled:
        return _cross_validated(summary).strip()
    if accuracy is None:
        return f"There is no estimate of accuracy: {_why_unknown(summary)}{_cross_validated(summary)}"
    basis = f"{summary.assessed:,} labels that you say are random"
    if summary.sample == "audit":
        basis = f"{summary.assessed:,} answers to the audit"
    subject = (
        "The share of the other nodes that are wholly right" if summary.multi_label else "The accuracy on the rest"
    )
    if audit.gaps:
        remedy = " To narrow it, label the skipped ones in review.csv or in Browse." if audit.gaps > audit.open else ""
        return (
            f"{subject} is between {accuracy.low:.0%} and {accuracy.high:.0%}, by {basis}. The interval is wider for "
            f"its {audit.gaps:,} gaps (nodes that are skipped, blank or new), which may be wrong or right.{remedy}"
        )
    micro_f1 = f", and micro-F1 is {interval(summary.micro_f1)}" if summary.micro_f1 else ""
    return f"{subject} is about {interval(accuracy)}{micro_f1}, by {basis}."


def _why_unknown(summary: LabelSummary) -> str:
    if summary.labelled and sum(each.given > 0 for each in summary.per_class) < 2:
        return "all labels are of one class, so the answers rest on the class names."
    if summary.audit.answered:
        return f"it takes {MIN_ESTIMATE_LABELS} random labels of different texts, and there are fewer."
    return "only a random sample can give one, and the audit is not answered yet."


def _cross_validated(summary: LabelSummary) -> str:
    if summary.cross_validated is None:
        return ""
    sentence = f" Cross-validation gets {summary.cross_validated.mean:.0%} of your own labels right"
    if summary.nodes == summary.labelled:
        return f"{sentence}."
    return f"{sentence}; the other nodes may be much harder or easier."


def confidence_sentence(summary: LabelSummary) -> str:
    rest, precision = summary.nodes - summary.labelled, f"{100 * summary.precision:g}% precision"
    if not rest:
        return ""
    if not summary.calibrated:
        return (
            f"Nothing is accepted, and the confidences only rank the nodes. Calibrating them takes "
            f"{MIN_CALIBRATION_LABELS} answers to the audit{', with fewer gaps' if summary.audit.gaps else ''}."
        )
    if not summary.accepted:
        return f"The confidences are calibrated, and no predicted label is sure enough for {precision}."
    sentence = (
        f"At {precision}, {summary.accepted:,} predicted labels ({summary.accepted / rest:.0%}) are accepted, and "
        f"{rest - summary.accepted:,} are left for review"
    )
    if summary.unfamiliar:
        sentence += f", {summary.unfamiliar:,} of them as unlike the labelled texts"
    if refused := [each.label for each in summary.per_class if each.refused]:
        names = ", ".join(refused[:5]) + (f" and {len(refused) - 5} more" if len(refused) > 5 else "")
        sentence += f". The audit found too many mistakes to accept any of: {names}"
    return f"{sentence}."


def reason_for_next_step(summary: LabelSummary) -> str:
    """Return the next step and why it is that, without saying where to do it."""
    audit = summary.audit
    moved = summary.moved
    rest = summary.nodes - summary.labelled
    movement = f"your last {moved.labels:,} labels changed {moved.share:.1%} of the other answers" if moved else ""
    if summary.next_step == "classes":
        return "choose your classes, starting from the groups."
    if summary.next_step == "audit":
        gain = "narrow the estimate" if summary.accuracy else "learn how accurate the labels are"
        return f"answer the audit's {audit.open:,} random nodes, to {gain}."
    if summary.next_step == "suspects":
        return f"look at the first {summary.likely_wrong:,} suspects, whose labels are likely to be wrong."
    if summary.next_step == "label":
        return f"label more, since {movement}." if moved and not summary.is_settled else "label more."
    if not rest:
        return "stop. Every node has a label."
    if summary.meets_precision:
        left = (
            f" The {rest - summary.accepted:,} that are not accepted need your own look."
            if summary.accepted < rest
            else ""
        )
        return f"stop. The precision of {100 * summary.precision:g}% is met.{left}"
    if summary.is_settled:
        return f"stop. More labels no longer move the answers: {movement}."
    return "stop. Every node has an answer, or was skipped."


def next_step(summary: LabelSummary, folder: PurePath) -> str:
    reason, again = reason_for_next_step(summary), "and run the same command again."
    again += f" Or do it in the browser: tagpipe review {shlex.quote(str(folder))}"
    if summary.next_step == "classes":
        return f"{reason} Rename, describe and delete the rows of {folder / 'classes.csv'}, {again}"
    if summary.next_step == "stop":
        is_all_accepted = summary.accepted == summary.nodes - summary.labelled
        return reason if is_all_accepted else f"{reason} What is left is in {folder / 'review.csv'}."
    if summary.next_step == "suspects":
        return f"{reason} Confirm or correct them in the label column of {folder / 'suspects.csv'}, {again}"
    name = "to-audit.csv" if summary.next_step == "audit" else "to-label.csv"
    return f"{reason} Fill in {folder / name} with a class, `none` (no class fits) or `skip` (you cannot tell), {again}"


def evidence_sentence(summary: LabelSummary) -> str:
    scorer = f" The names were scored by {summary.names_scored_by}." if summary.names_scored_by else ""
    if summary.links == summary.class_names == "used":
        return f"The links and the class names were both used.{scorer}"
    return f"{_LINKS[summary.links]} {_NAMES[summary.class_names]}{scorer}"


def map_sentence(summary: LabelSummary, shown: int) -> str:
    """Return what a map of the `shown` largest classes leaves out, if anything."""
    if shown >= summary.classes:
        return ""
    return f"Only the {shown} largest of the {summary.classes:,} classes and their nodes are shown."


def sentences(summary: LabelSummary) -> list[str]:
    if not summary.classes:
        return ["They are proposals for classes, and no node has a label yet."]
    return list(filter(None, [accuracy_sentence(summary), confidence_sentence(summary), evidence_sentence(summary)]))
