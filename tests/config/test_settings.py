import pytest

from tagpipe.config.model_spec import model_label, parse_model
from tagpipe.config.plan import Plan
from tagpipe.config.presets import resolve_settings
from tagpipe.config.settings import MethodName
from tagpipe.runtime.errors import TagpipeError
from tagpipe.runtime.seeds import parse_seeds
from tagpipe.runtime.spreadsheets import csv_text

METHOD = MethodName.parse("gca+ifl")


def test_the_paper_preset_is_graces_table():
    cora, citeseer, other = (
        resolve_settings("paper", METHOD, name, 3000) for name in ("cora", "planetoid-citeseer", "mine")
    )
    assert other == cora
    assert (cora.hidden, cora.edge_drop, cora.temperature, cora.negatives) == (128, (0.2, 0.4), 0.4, 0)
    assert (citeseer.hidden, citeseer.activation, citeseer.temperature) == (256, "prelu", 0.9)
    assert (cora.ifl.warmup_epochs, cora.ifl.threshold, cora.ifl.weight, cora.nap.warmup_epochs) == (100, 0.9, 0.01, 50)


def test_our_defaults_never_depend_on_a_name():
    assert len({resolve_settings("default", METHOD, name, 3000) for name in ("cora", "citeseer", "mine")}) == 1


def test_a_budget_replaces_the_threshold_and_warm_ups_follow_the_epochs():
    settings = resolve_settings(
        "paper", METHOD, "cora", 3000, {"ifl-budget": "5", "epochs": "50", "edge_drop": "0.1,0.5"}
    )
    assert (settings.ifl.threshold, settings.ifl.weight, settings.ifl.warmup_epochs) == (None, 1, 25)
    assert settings.edge_drop == (0.1, 0.5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"epoch": 5}, "Did you mean 'epochs'"),
        ({"temperature": "nan"}, "temperature"),
        ({"edge_drop": 1}, "less than 1"),
        ({"negatives": 2}, "at least 4"),
    ],
)
def test_bad_settings(change, message):
    with pytest.raises(TagpipeError, match=message):
        resolve_settings("default", METHOD, "", 100, change)


def test_seeds():
    assert [parse_seeds(seeds) for seeds in (3, "3", "10-12", "3-3", [5, 1])] == [
        [0, 1, 2],
        [0, 1, 2],
        [10, 11, 12],
        [3],
        [5, 1],
    ]
    for bad in (0, "5-2", "-1", "x", [1, 1], "999999999"):
        with pytest.raises(TagpipeError, match="Bad seeds"):
            parse_seeds(bad)


def test_a_model_has_its_own_options_over_the_shared_ones():
    specs = parse_model("a/b:layer=8:max-length=64+tfidf+nomic:latest", {"layer": 2})
    assert model_label(specs) == "a/b:layer=8:max_length=64+tfidf+nomic:latest:layer=2"
    assert specs[2].name == "nomic:latest"


def test_later_layers_of_a_plan_win():
    plan = Plan.layered(
        {"method": "GCA+nap+ifl", "seeds": 2, "settings": {"a": 1, "b": 1}}, {"seeds": None, "settings": {"b": 2}}
    )
    assert (plan.methods, plan.seeds, plan.settings) == (("gca+ifl+nap",), (0, 1), {"a": 1, "b": 2})


def test_only_cells_that_would_compute_are_quoted_for_spreadsheets():
    assert (
        csv_text([["=1+1", "@SUM(A1)", "-2+3", "-7", "@name", "a=b", -1.5]])
        == "'=1+1,'@SUM(A1),'-2+3,-7,@name,a=b,-1.5\r\n"
    )
