from types import SimpleNamespace

import pytest

from tagpipe.config.model_spec import model_label, parse_model
from tagpipe.config.plan import Plan
from tagpipe.runtime.errors import TagpipeError
from tagpipe.runtime.seeds import parse_seeds
from tagpipe.runtime.spreadsheets import csv_text
from tests import helpers


def resolved(*arguments, **changes):
    """Every setting of a run as an attribute, and its corrections."""
    settings = helpers.resolved(*arguments, **changes)
    return SimpleNamespace(**settings.values(), corrections=settings.training.corrections)


def test_the_paper_preset_is_the_authors_protocol():
    cora, citeseer = (resolved("gca+ifl", graph=name) for name in ("cora", "planetoid-citeseer"))
    assert helpers.resolved("gca+ifl", graph="mine").method == helpers.resolved("gca+ifl", graph="cora").method
    assert (cora.hidden, cora.edge_drop, cora.temperature, cora.negatives) == (128, [0.2, 0.4], 0.4, 0)
    assert (citeseer.hidden, citeseer.activation, citeseer.temperature) == (256, "prelu", 0.9)
    assert (cora.epochs, citeseer.epochs, cora.scaling, cora.probe_form) == (500, 500, "unscaled", "one-against-rest")
    ifl, nap = resolved("gca+ifl+nap").corrections()
    assert (ifl.warmup, cora.ifl_threshold, ifl.weight, nap.warmup) == (250, 0.9, 0.01, 125)
    assert resolved("costa", graph="citeseer").temperature == 0.9
    assert [resolved("costa", preset, nodes=2708).sketch for preset in ("paper", "default")] == [1354, 512]


def test_gca_has_its_own_rows_which_grace_does_not_take():
    photo, computers = (resolved("gca+ifl", graph=f"amazon-{name}") for name in ("photo", "computers"))
    assert (photo.hidden, photo.projector_hidden, photo.learning_rate, photo.epochs) == (256, 64, 0.1, 2000)
    assert (computers.activation, computers.temperature, computers.scaling) == ("rrelu", 0.2, "sum")
    assert helpers.resolved("grace", graph="amazon-photo") == helpers.resolved("grace", graph="cora")


def test_our_defaults_never_depend_on_a_name():
    assert (
        len({str(helpers.resolved("gca+ifl", "default", name)) for name in ("cora", "citeseer", "amazon-photo")}) == 1
    )


def test_a_budget_replaces_the_threshold_and_warm_ups_follow_the_epochs():
    settings = resolved(
        "gca+ifl", graph="planetoid-pubmed", **{"ifl-budget": "5", "epochs": "50", "edge_drop": "0.1,0.5"}
    )
    (ifl,) = settings.corrections()
    assert (settings.ifl_threshold, ifl.weight, ifl.warmup, settings.edge_drop) == (None, 1, 25, [0.1, 0.5])


@pytest.mark.parametrize("own", [{"ifl_budget": 5}, {"ifl_threshold": 0.9}])
def test_a_weight_that_was_chosen_for_one_threshold_goes_with_it(own):
    assert resolved("gca+ifl", graph="planetoid-cora").ifl_weight == 0.03
    assert resolved("gca+ifl", graph="planetoid-cora", **own).ifl_weight is None
    assert resolved("neighbour+ifl", ifl_budget=5).ifl_weight == 3


def test_a_run_records_only_the_settings_that_its_components_use():
    assert helpers.resolved("ppr", "default", epochs=3).recorded().keys() == {
        "scaling",
        "probe_form",
        "probe_weights",
        "probe_grid",
        "head",
    }
    assert (
        not {"edge_drop", "temperature", "ifl_budget", "batch_size"}
        & helpers.resolved("dgi", edge_drop=0.1).recorded().keys()
    )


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
        resolved("gca+ifl", "default", **change)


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
