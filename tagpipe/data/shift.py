"""Splits by domain: train on some domains, choose on others, and test on yet others."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tagpipe.config.plan import Roles, Splitting
from tagpipe.data.cells import as_number
from tagpipe.data.domains import Values, quantile_groups, values_of
from tagpipe.data.graph import Split, TextGraph
from tagpipe.data.splits import part_of_each, telling_copies
from tagpipe.runtime.arrays import UNLABELLED
from tagpipe.runtime.errors import TagpipeError, log, unknown
from tagpipe.runtime.seeds import stream_seed

OWN_COLUMN = "domain"  # of a graph that comes with its shift
SOURCE, VAL, TEST, UNUSED = range(4)
FLAGS = ("--source-domains", "--val-domains", "--test-domains")
MAX_SOURCES, MAX_TESTS = 10, 20  # more numbers than these are grouped


@dataclass(frozen=True, eq=False)
class Shift:
    """Which nodes play which role. No seed changes that."""

    source: np.ndarray
    domains: np.ndarray  # of the source nodes
    val: np.ndarray
    tests: dict[str, np.ndarray]
    roles: Roles
    held_out: tuple[np.ndarray, np.ndarray] | None = None  # for in-domain validation and test, if the data fix them

    @classmethod
    def of(cls, graph: TextGraph, asked: Splitting) -> Self:
        if not asked.domains and OWN_COLUMN not in graph.columns:
            raise TagpipeError("--split domains needs --domains, with a column, `degree` or `words`.")
        values, held_out = values_of(graph, asked.domains or OWN_COLUMN), None
        named = (asked.source_domains, asked.val_domains, asked.test_domains)
        if any(named):
            role = _as_named(values, named)[values.codes]
        elif (parts := _own_parts(graph, values, asked.domains)) is not None:
            role = _roles(parts)
            if (parts == "id_test").any():
                held_out = np.flatnonzero(parts == "id_val"), np.flatnonzero(parts == "id_test")
        else:
            role = _covariate(values)[values.codes]
        source, val, test = (np.flatnonzero(role == each) for each in (SOURCE, VAL, TEST))
        for nodes, what in ((source, "source"), (val, "validation"), (test, "test")):
            if not (graph.y[nodes] != UNLABELLED).any():
                raise TagpipeError(
                    f"No labelled node of {graph.name} is in a {what} domain. The domains are "
                    f"{', '.join(_groups(values, np.arange(len(graph)), MAX_TESTS))}: give each role its own, with "
                    f"{', '.join(FLAGS)}. For years, validate on the one before the test's."
                )
        domains = np.unique(values.codes[source], return_inverse=True)[1]
        if values.numbers is not None and domains.max() >= MAX_SOURCES:
            domains = quantile_groups(domains, MAX_SOURCES)
        tests = _groups(values, test, 0 if values.by_rule else MAX_TESTS)
        roles = Roles(
            source=[values.span(source[domains == each]) for each in range(domains.max() + 1)],
            val=list(_groups(values, val, 0 if values.by_rule else MAX_TESTS)),
            test=list(tests),
        )
        return cls(source, domains, val, tests, roles, held_out)

    def split(self, graph: TextGraph, name: str, seed: int, as_published: bool = False) -> Split:
        """`name` is `domains`, or `domains:P` to give the probe P percent of the source nodes."""
        match = re.fullmatch(r"domains(?::(\d+(?:\.\d+)?))?", name)
        if not match or not 0 < float(match[1] or 100) <= 100:
            raise TagpipeError(f"Unknown split {name!r}. Use domains, or domains:10 for 10% of the source labels.")

        def labelled(nodes: np.ndarray) -> np.ndarray:
            return np.sort(nodes[graph.y[nodes] != UNLABELLED])

        shuffled = np.random.default_rng(stream_seed(seed, "split")).permutation(labelled(self.source))
        held = min(round(np.count_nonzero(graph.y != UNLABELLED) / 10), len(shuffled) // 6)
        in_val, in_test = map(labelled, self.held_out or (shuffled[:held], shuffled[held : 2 * held]))
        rest = shuffled[~np.isin(shuffled, np.concatenate([in_val, in_test]))]
        train = np.sort(rest[: round(len(shuffled) * float(match[1] or 100) / 100)])
        if len(np.unique(graph.y[train])) < 2:
            raise TagpipeError(
                f"The split {name} (seed {seed}) trains on {len(train)} source node(s), of under two classes. Name "
                "more source domains, or label more of their nodes."
            )
        if not (self.held_out or as_published):  # these were drawn at random, so none may copy a text that is seen
            text_of = telling_copies(graph)
            seen = text_of[np.concatenate([train, labelled(self.val)])]
            in_val, in_test = (nodes[~np.isin(text_of[nodes], seen)] for nodes in (in_val, in_test))
        tests = {domain: labelled(nodes) for domain, nodes in self.tests.items() if len(labelled(nodes))}
        test = labelled(np.concatenate(list(tests.values())))
        return Split(name, train, labelled(self.val), test, True, in_val, in_test, tests)


def _roles(parts: np.ndarray) -> np.ndarray:
    return np.select(
        [np.isin(parts, ["train", "id_val", "id_test"]), parts == "val", parts == "test"], range(3), UNUSED
    )


def _own_parts(graph: TextGraph, values: Values, domains: str | None) -> np.ndarray | None:
    """The `split` column, if it is what gives the domains their roles. An ordinary random split does not."""
    if domains not in (None, OWN_COLUMN) or "split" not in graph.columns:
        return None
    parts = part_of_each(graph)
    if len(np.intersect1d(*(values.codes[_roles(parts) == role] for role in (SOURCE, TEST)))):
        if domains:
            return None
        log.warning(
            "The split column of %s has training and test nodes in one domain, so its test is not out of domain. For "
            "one that is, add --domains %s.",
            graph.name,
            OWN_COLUMN,
        )
    return parts


def _as_named(values: Values, named: Sequence[Sequence[str]]) -> np.ndarray:
    """The role of each value. One role may be left out, and takes all the other values."""
    if len(omitted := [role for role, names in enumerate(named) if not names]) > 1:
        raise TagpipeError(
            f"Give at least two of {', '.join(FLAGS)}; the third takes the other domains. Validation needs one of "
            "its own, such as the year before the test's."
        )
    roles = np.full(len(values.names), UNUSED)
    for role, names in enumerate(named):
        for name in names:
            matching = _matching(values, name)
            if len(taken := np.flatnonzero(matching & ~np.isin(roles, [role, UNUSED]))):
                raise TagpipeError(
                    f"The domain {values.names[taken[0]]!r} is in both {FLAGS[roles[taken[0]]]} and {FLAGS[role]}. "
                    "Give it one role."
                )
            roles[matching] = role
    return np.where(roles == UNUSED, omitted[0], roles) if omitted else roles


def _matching(values: Values, name: str) -> np.ndarray:
    """A name is a value, or a range of numbers with both ends in it: `2015..2018`, `..2018`, `2020..`."""
    if name in values.names:
        return np.array(values.names) == name
    first, dots, last = name.partition("..")
    low = as_number(first) if first else -np.inf
    high = (as_number(last) if last else np.inf) if dots else low
    if values.numbers is None or low is None or high is None:
        raise unknown("domain", name, values.names[:100])
    if not (matching := (values.numbers >= low) & (values.numbers <= high)).any():
        raise TagpipeError(f"No domain is {name}. They run from {values.names[0]} to {values.names[-1]}.")
    return matching


def _covariate(values: Values) -> np.ndarray:
    """GOOD's split (Gui et al. 2022): validation starts at the first change of value from 60% on, test from 80% on."""
    direction = -1 if values.by_rule else 1
    counts = np.bincount(values.codes)[::direction]
    before, place = counts.cumsum() - counts, np.arange(len(counts))
    val_from = np.searchsorted(10 * before, 6 * counts.sum())
    test_from = max(val_from + 1, np.searchsorted(10 * before, 8 * counts.sum()))
    return np.select([place >= test_from, place >= val_from], [TEST, VAL], SOURCE)[::direction]


def _groups(values: Values, nodes: np.ndarray, most: int) -> dict[str, np.ndarray]:
    """The nodes by value; or as one range, if the values are more than `most` numbers."""
    present = np.unique(values.codes[nodes])
    if values.numbers is not None and len(present) > most:
        return {values.span(nodes): nodes}
    return {values.names[code]: nodes[values.codes[nodes] == code] for code in present}
