"""A labelling run in sentences, for the terminal and for report.html."""

from tagpipe.labelling.schema import LabelSummary, Share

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
    rest = summary.nodes - summary.labelled
    basis = f"{summary.labelled:,} given labels" if summary.labelled else "the class names alone"
    if not rest:
        return f"All {summary.nodes:,} nodes have a label already, so the labels were only checked."
    return f"Labelled {rest:,} of {summary.nodes:,} nodes with {summary.classes} classes, from {basis}."


def accuracy_sentence(summary: LabelSummary) -> str:
    if summary.accuracy is None:
        return f"There is no estimate of accuracy: {_why_unknown(summary)}"
    scores = f"accuracy is {interval(summary.accuracy)}"
    if summary.micro_f1:
        scores = f"micro-F1 is {interval(summary.micro_f1)}, and {interval(summary.accuracy)} of nodes are wholly right"
    sentence = f"The estimated {scores}, by cross-validation on {summary.assessed:,} labels."
    if summary.suggested:
        sentence += f" The {summary.suggested:,} suggested labels are no random sample, and are left out of it."
    if summary.sample == "reweighted":
        sentence += " The labels' mix of classes is not the graph's, so they are reweighted and the estimate is rough."
    return sentence


def _why_unknown(summary: LabelSummary) -> str:
    remedy = "Label 100 nodes drawn at random to get one."
    if not summary.labelled:
        return f"there are no labels to check against. {remedy}"
    if summary.suggested:
        return (
            f"{summary.suggested:,} of the {summary.labelled:,} labels come from a table with the columns of "
            f"to-label.csv, and suggested nodes are no random sample. {remedy[:-1]}, and give them as id,label."
        )
    if summary.sample == "unrepresentative":
        return f"the labelled nodes are much easier or harder than the rest, so they are no random sample. {remedy}"
    if sum(each.given > 0 for each in summary.per_class) < 2:
        return f"all labels are of one class, so the answers rest on the class names. {remedy}"
    return f"{summary.labelled:,} labels are too few for {summary.classes} classes. Label more nodes, drawn at random."


def confidence_sentence(summary: LabelSummary) -> str:
    rest = summary.nodes - summary.labelled
    if not summary.calibrated:
        return (
            "The confidences are not calibrated, which takes 100 random labels. Use them only to rank the nodes. "
            f"No predicted label is accepted at {100 * summary.precision:g}% precision."
        )
    if not rest:
        return "The confidences are calibrated."
    return (
        f"The confidences are calibrated. At {100 * summary.precision:g}% precision, {summary.accepted:,} predicted "
        f"labels ({summary.accepted / rest:.0%}) are accepted, and {rest - summary.accepted:,} are left for review."
    )


def evidence_sentence(summary: LabelSummary) -> str:
    scorer = f" The names were scored by {summary.names_scored_by}." if summary.names_scored_by else ""
    if summary.links == summary.class_names == "used":
        return f"The links and the class names were both used.{scorer}"
    return f"{_LINKS[summary.links]} {_NAMES[summary.class_names]}{scorer}"


def sentences(summary: LabelSummary) -> list[str]:
    return [accuracy_sentence(summary), confidence_sentence(summary), evidence_sentence(summary)]
