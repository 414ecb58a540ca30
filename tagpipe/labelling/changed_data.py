"""Holds a project's answers against its data as that is now."""

from tagpipe.data.graph import TextGraph
from tagpipe.labelling.answers import Answers, text_hash
from tagpipe.runtime.errors import TagpipeError, log


def changed_texts(answers: Answers, graph: TextGraph) -> list[int]:
    """Return the nodes whose text has changed since they were labelled. DATA's own labels come with their texts."""
    current = ((graph.positions.get(node), own[-1]) for node, own in answers.standing.items())
    return [
        node
        for node, answer in current
        if node is not None and answer.labels and answer.source != "data" and answer.text_hash != text_hash(graph, node)
    ]


def check_same_collection(answers: Answers, graph: TextGraph) -> None:
    """Refuse data on which the answers, which follow ids, would land on other texts or on none."""
    if answers.standing and not any(node in graph.positions for node in answers.standing):
        raise TagpipeError(
            f"None of this project's {len(answers.standing):,} labelled ids is a node of {graph.name}. Check DATA and "
            "--id-column, or choose another --out."
        )
    if not (changed := changed_texts(answers, graph)):
        return
    owner = {text_hash(graph, node): node for node in range(len(graph))}
    former = {node: answers.standing[graph.ids[node]][-1].text_hash for node in changed}
    hashes = {answer.text_hash for own in answers.standing.values() for answer in own}
    moved = [node for node in changed if former[node] in owner]
    # One text may be edited while a copy of it is not.
    if 2 * len(moved) > len(changed) and (len(moved) > 1 or text_hash(graph, moved[0]) in hashes):
        raise TagpipeError(
            f"The ids of {graph.name} have moved: the text that was labelled as {graph.ids[moved[0]]!r} is now "
            f"{graph.ids[owner[former[moved[0]]]]!r}, and {len(moved):,} label(s) would land on other texts. Give each "
            "text its former id. Without an id column, keep the rows in their order and add new ones at the end."
        )


def report_changes(answers: Answers, graph: TextGraph) -> None:
    if changed := changed_texts(answers, graph):
        log.warning(
            "The text of %d labelled node(s) has changed, such as %r. Their labels are kept, and are at the top of "
            "suspects.csv until you confirm or correct them.",
            len(changed),
            graph.ids[changed[0]],
        )
    if gone := [
        node for node, own in answers.standing.items() if node not in graph.positions and own[-1].source != "data"
    ]:
        log.warning(
            "%d answered node(s) are no longer in the data, such as %r. The log keeps their answers.",
            len(gone),
            gone[0],
        )
