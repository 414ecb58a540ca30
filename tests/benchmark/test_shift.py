from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn.preprocessing import normalize

import tagpipe
from scripts.block_model import block_model
from tagpipe.config.plan import Splitting
from tagpipe.data.shift import Shift
from tagpipe.runtime.errors import TagpipeError
from tests.helpers import topic_graph, write_tables

TOPICS = topic_graph(200)
YEAR = 2001 + np.arange(200) // 10
GRAPH = replace(TOPICS, columns={"year": [str(year) for year in YEAR], "site": ["a", "b", "<i>c</i>", "=d"] * 50})
BY_YEAR = {"split": "domains", "domains": "year", "source_domains": "..2014", "test_domains": "2019,2020"}
QUICK = {"seeds": 1, "settings": {"epochs": 4}}


def shift(graph=GRAPH, **options):
    return Shift.of(graph, Splitting.parse(options))


def test_named_domains_and_the_rest():
    found = shift(**BY_YEAR)
    assert (found.roles.val, found.roles.test) == (["2015", "2016", "2017", "2018"], ["2019", "2020"])
    assert len(found.roles.source) == 10
    split = found.split(GRAPH, "domains", 0)
    parts = [split.train, split.in_domain_val, split.in_domain_test, split.val, split.test]
    assert [len(part) for part in parts] == [100, 20, 20, 40, 20]
    assert len(np.unique(np.concatenate(parts))) == 200
    assert YEAR[np.concatenate(parts[:3])].max() == 2014
    assert len(found.split(GRAPH, "domains:10", 0).train) == 14
    assert shift(**BY_YEAR, val_domains=2016).roles.val == ["2016"]


def test_goods_covariate_split_never_cuts_a_value():
    assert shift(domains="year").roles.val == ["2013", "2014", "2015", "2016"]
    found, degree = shift(domains="degree"), GRAPH.degree
    (test,) = found.tests.values()
    assert degree[found.source].min() > degree[found.val].max() >= degree[found.val].min() > degree[test].max()
    assert (degree[found.source] > degree[found.source].min()).sum() < 120 <= len(found.source)
    assert all(len(set(found.domains[degree[found.source] == value])) == 1 for value in set(degree[found.source]))


def test_a_graphs_own_roles_and_held_out_nodes_are_kept():
    graph = tagpipe.load(block_model())
    roles = ["id_val"] * 5 + ["id_test"] * 7 + list(graph.columns["split"][12:])
    graph = replace(graph, columns={**graph.columns, "split": roles})
    split = shift(graph).split(graph, "domains", 3)
    assert split.in_domain_test.tolist() == list(range(5, 12))
    assert (len(split.train), list(split.test_domains)) == (228, ["d5", "d6", "d7", "d8"])


def test_a_random_split_column_is_not_taken_for_a_shift(caplog):
    graph = replace(GRAPH, columns={"domain": GRAPH.columns["year"], "split": ["train", "val", "test", "test"] * 50})
    assert shift(graph, domains="domain").roles.test == ["2017", "2018", "2019", "2020"]
    shift(graph)
    assert "not out of domain" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "domains"}, "needs --domains"),
        ({"test_domains": "2020"}, "needs --split domains"),
        (BY_YEAR | {"source_domains": None}, "at least two of"),
        (BY_YEAR | {"source_domains": "..2019"}, "'2019' is in both"),
        (BY_YEAR | {"source_domains": "..2018"}, "in a validation domain"),
        (BY_YEAR | {"test_domains": "2030.."}, "from 2001 to 2020"),
        (BY_YEAR | {"domains": "site"}, "Unknown domain"),
        (BY_YEAR | {"method": "gca+ifl:removed_share=0.5"}, "plain InfoNCE"),
        (BY_YEAR | {"split": "domains:0"}, "Unknown split"),
        (BY_YEAR | {"source_domains": "2001", "method": "gca+nap"}, "at least two domains"),
    ],
)
def test_a_mistake_is_named(options, message):
    with pytest.raises(TagpipeError, match=message):
        tagpipe.train(GRAPH, "tfidf", **options)


@pytest.mark.parametrize("method", ["gca+ifl+nap", "gca+ifl:batch_size=64", "gcn"])
def test_hidden_nodes_change_nothing_that_is_learned(method, tmp_path):
    outside = YEAR > 2014
    texts = ["entirely other words" if hidden else text for text, hidden in zip(GRAPH.texts, outside, strict=True)]
    other = replace(GRAPH, texts=texts, edges=GRAPH.edges[:, ~outside[GRAPH.edges].any(axis=0)])

    def losses(graph, hidden):
        return (
            tagpipe.train(graph, "tfidf", method, hide_other_domains=hidden, **BY_YEAR, **QUICK).cells[0].runs[0].losses
        )

    assert losses(GRAPH, True) == losses(other, True)
    assert losses(GRAPH, False) != losses(other, False)


@pytest.mark.parametrize("method", ["gca", "gat"])
def test_test_labels_change_only_test_scores(method):
    split, y = shift(**BY_YEAR).split(GRAPH, "domains", 0), GRAPH.y.copy()
    for nodes in (split.test, split.in_domain_test):
        y[nodes] = (y[nodes] + 1) % 3
    runs = [
        tagpipe.train(g, "tfidf", method, **BY_YEAR, **QUICK).cells[0].runs[0] for g in (GRAPH, replace(GRAPH, y=y))
    ]
    assert (runs[0].checkpoints, runs[0].losses) == (runs[1].checkpoints, runs[1].losses)
    assert runs[0].in_domain_accuracy > runs[1].in_domain_accuracy


def test_the_scores_equal_their_definitions():
    graph = tagpipe.load(block_model())
    run = tagpipe.train(graph, method="ppr", split="domains", seeds=1).cells[0].runs[0]
    rows = tagpipe.pretrain(graph, method="ppr", split="domains")
    assert run.discrepancy == pytest.approx(pdist(normalize(rows)[:240].reshape(4, 60, -1).mean(1)).mean(), rel=1e-4)
    assert np.mean([each.accuracy for each in run.test_domains.values()]) == pytest.approx(run.test_accuracy)
    assert tagpipe.probe(graph, rows, split="domains").test_domains == run.test_domains


def test_compare_and_tune_work_under_shift_and_report_each_domain(cli, tmp_path):
    flags = [write_tables(GRAPH, tmp_path / "g"), "--model", "tfidf", "--methods", "gca,gca+nap", "--seeds", "1"]
    flags += ["--split", "domains", "--domains", "site", "--source-domains", "a,b", "--test-domains", "<i>c</i>"]
    flags += ["--set", "epochs=4"]
    done = cli("compare", *flags, "--out", tmp_path / "out")
    assert all(
        words in done.out for words in ("in domain", "<i>c</i>", "discrepancy", "majority class", "chosen on =d")
    )
    assert "&lt;i&gt;c" in (tmp_path / "out" / "report.html").read_text()
    assert "accuracy:<i>c</i>" in (tmp_path / "out" / "report.csv").read_text()
    assert "reused" not in cli("compare", *flags, "--hide-other-domains", "--out", tmp_path / "out").err
    assert len(cli("tune", *flags, "--trials", "2", "--out", tmp_path / "tuned", "--json").json["methods"]) == 2


def test_nap_lowers_the_discrepancy_on_the_block_model_on_each_of_five_seeds():
    settings = {"hidden": 16, "learning_rate": 0.01, "temperature": 0.2, "edge_drop": (0.2, 0.3), "column_drop": 0.2}
    settings |= {"nap_warmup": 10, "nap_ratio": 0.1, "checkpoints": 1, "epochs": 50}
    options = {"preset": "paper", "split": "domains", "hide_other_domains": True, "controls": False}
    plain, corrected = tagpipe.compare(
        block_model(), methods="grace,grace+nap", settings=settings, seeds=5, **options
    ).cells
    assert [a.discrepancy > b.discrepancy for a, b in zip(plain.runs, corrected.runs, strict=True)] == [True] * 5
