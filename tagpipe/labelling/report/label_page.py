"""A labelling run's report.html: one page with no script and no request to anywhere."""

import jinja2

from tagpipe.labelling.report import label_phrases
from tagpipe.labelling.schema import LabelSamples, LabelSummary
from tagpipe.runtime.text import printable

MAX_MATRIX_CLASSES = 20  # classes; with more, only the list of confusions is shown


def label_page(summary: LabelSummary, samples: LabelSamples | None) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tagpipe.labelling.report", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    samples = samples or LabelSamples(suspects=[], to_label=[], anchors=[], points=[])
    summary, samples = LabelSummary(**printable(summary.model_dump())), LabelSamples(**printable(samples.model_dump()))
    mistakes = {(each.given, each.predicted): each.count for each in summary.confusions}
    return environment.get_template("label_page.html").render(
        summary=summary,
        samples=samples,
        phrases=label_phrases,
        mistakes=mistakes if summary.classes <= MAX_MATRIX_CLASSES else {},
        # Steps of the golden angle keep neighbouring classes' hues far apart.
        colours=[f"hsl({(215 + 137.5 * index) % 360:.0f} 62% 42%)" for index in range(len(samples.anchors))],
    )
