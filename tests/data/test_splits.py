from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tagpipe.config.plan import Splitting
from tagpipe.data.domains import domains_of, quantile_groups
from tagpipe.data.shift import Shift
from tagpipe.data.splits import make_split
from tagpipe.runtime.errors import TagpipeError
from tests.helpers import text_graph, topic_graph

GRAPH = text_graph([f"text {node}" for node in range(120)], labels=["a", "b"] * 50 + [""] * 20)


def parts(split):
    return [split.train.tolist(), split.val.tolist(), split.test.tolist()]


def test_10_10_80_of_100_labelled_nodes():
    train, val, test = parts(make_split(GRAPH, "10/10/80", 0))
    assert (len(train), len(val), len(test)) == (10, 10, 80)
    assert sorted(train + val + test) == list(range(100))


def test_a_split_depends_on_the_seed_and_not_on_which_label_a_node_has():
    relabelled = replace(GRAPH, y=np.r_[np.random.default_rng(0).permutation(GRAPH.y[:100]), GRAPH.y[100:]])
    assert parts(make_split(GRAPH, "10/10/80", 3)) == parts(make_split(relabelled, "10/10/80", 3))
    assert parts(make_split(GRAPH, "10/10/80", 3)) != parts(make_split(GRAPH, "10/10/80", 4))


def test_shots_trains_on_k_of_each_class_and_chooses_on_nothing():
    split = make_split(GRAPH, "shots:3", 0)
    assert (np.bincount(GRAPH.y[split.train]).tolist(), split.selects) == ([3, 3], False)
    assert sorted(np.concatenate(parts(split))) == list(range(100))


def with_copies(seed):
    random = np.random.default_rng(seed)
    numbers = random.integers(0, 150, 400)
    texts = [random.choice(["Text {}", "text  {}"]).format(number) for number in numbers]
    labels = ["" if random.random() < 0.1 else "ab"[number % 2] for number in numbers]
    return text_graph(texts, labels=labels, columns={"year": [str(node // 40) for node in range(400)]}), numbers


@settings(max_examples=30, derandomize=True)
@given(st.integers(0, 999), st.sampled_from(["10/10/80", "60/0/40", "shots:2"]))
def test_a_random_split_has_all_copies_of_a_text_in_one_part(seed, name):
    graph, numbers = with_copies(seed)
    split = make_split(graph, name, seed)
    texts = [set(numbers[part]) for part in parts(split)]
    assert sum(map(len, texts)) == len(set.union(*texts)) == len(set(numbers[graph.y >= 0]))
    if name == "shots:2":
        assert np.bincount(graph.y[split.train]).tolist() == [2, 2]
    else:
        assert sorted(np.concatenate([split.train, split.val, split.test])) == np.flatnonzero(graph.y >= 0).tolist()


def test_the_held_out_source_nodes_copy_no_training_text():
    graph, numbers = with_copies(0)
    split = Shift.of(graph, Splitting(split="domains", domains="year")).split(graph, "domains", 0)
    assert len(split.in_domain_test) and not set(numbers[split.in_domain_test]) & set(numbers[split.train])


@pytest.mark.parametrize("name", ["10/10/80", "shots:3"])
def test_without_copies_or_as_published_a_split_is_of_the_nodes(name):
    expected = parts(make_split(replace(GRAPH, texts=None), name, 5))
    assert parts(make_split(GRAPH, name, 5)) == expected
    assert parts(make_split(replace(GRAPH, texts=["placeholder"] * 120), name, 5)) == expected
    two_texts = replace(GRAPH, texts=["t", "u"] * 60)
    assert parts(make_split(two_texts, name, 5, as_published=True)) == expected
    with pytest.raises(TagpipeError, match="copies of 2 text"):
        make_split(two_texts, name, 5)


def test_a_given_split():
    graph = text_graph(
        "abcde", labels=["x", "y", "x", "y", ""], columns={"split": ["Train", "train", "valid", "test", "test"]}
    )
    assert parts(make_split(graph, "given", 0)) == [[0, 1], [2], [3]]
    with pytest.raises(TagpipeError, match="holds 'trian'"):
        make_split(replace(graph, columns={"split": ["trian"] * 5}), "given", 0)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("10/10/70", "add up to 90"),
        ("half", "Unknown split"),
        ("shots:-1", "Unknown split"),
        ("given", "no split of its own"),
        ("1/1/98", "two classes"),
    ],
)
def test_impossible_splits(name, message):
    with pytest.raises(TagpipeError, match=message):
        make_split(GRAPH, name, 0)


@given(st.lists(st.integers(0, 12), min_size=1, max_size=60))
def test_quantile_groups_are_ordered_and_never_split_a_value(values):
    groups = quantile_groups(np.array(values))
    assert len(set(zip(values, groups, strict=True))) == len(set(values))
    assert (np.diff(groups[np.argsort(values)]) >= 0).all()
    assert min(2, len(set(values))) <= len(set(groups)) <= 5


def test_domains_from_a_column_or_a_rule():
    graph = topic_graph()
    assert domains_of(graph, "site").tolist() == [0, 1] * 75
    assert domains_of(graph, "degree").max() >= 3
    assert quantile_groups(np.arange(100)).tolist() == np.repeat(range(5), 20).tolist()
    for name, message in [("words", "one domain"), ("label", "Unknown domain")]:
        with pytest.raises(TagpipeError, match=message):
            domains_of(graph, name)
