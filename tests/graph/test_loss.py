import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tagpipe import IFL, NaP
from tagpipe.graph.losses import cutoff as nap
from tagpipe.graph.losses.sums import log_sums
from tagpipe.graph.losses.whole_graph import KeptPairs
from tagpipe.graph.own_loop import ContrastiveLoss, info_nce
from tagpipe.ops import tiles
from tagpipe.ops.linalg import unit_rows
from tagpipe.runtime.errors import TagpipeError
from tests.graph import dense

BY_BUDGET = IFL(warmup_epochs=0, budget=3, weight=0.7)
BY_THRESHOLD = IFL(warmup_epochs=0, threshold=0.3, weight=0.2)
LINEAR = BY_THRESHOLD.updated(form="linear")
NAP = NaP(warmup_epochs=0, ratio=0.2)
WITHIN = NAP.updated(ranking="within")  # an even number of pairs, so that none is parted from its mirror image


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    """Many ragged tiles, of which only some are kept for the backward pass."""
    monkeypatch.setitem(tiles.TILE_NODES, "cpu", 7)
    monkeypatch.setattr(tiles, "KEEP_BYTES", 12_000)


def views(size=30, width=4, seed=0, dtype=torch.float64):
    generator = torch.Generator().manual_seed(seed)
    u = torch.randn(size, width, generator=generator, dtype=dtype)
    v = u + 0.7 * torch.randn(size, width, generator=generator, dtype=dtype)
    return u.requires_grad_(), v.requires_grad_()


def assert_equals_dense(u, v, temperature, ifl, nap_settings, negatives):
    domains = torch.arange(len(u)) % 3
    fast = ContrastiveLoss(temperature, negatives=negatives, ifl=ifl, nap=nap_settings, domains=domains)
    sample = fast._order(len(u))[: negatives // 2] if negatives else None
    actual, expected = fast(u, v), dense.loss(u, v, temperature, ifl, nap_settings, domains, sample)
    torch.testing.assert_close(actual, expected, rtol=1e-10, atol=1e-10)
    gradients = [torch.autograd.grad(value, (u, v)) for value in (actual, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-8, atol=1e-10)
    return fast


@pytest.mark.parametrize("temperature", [0.5, 0.03, 0.01])
@pytest.mark.parametrize("negatives", [0, 20])
@pytest.mark.parametrize("nap_settings", [None, NAP, WITHIN], ids=["", "nap", "within"])
@pytest.mark.parametrize("ifl", [None, BY_BUDGET, BY_THRESHOLD, LINEAR], ids=["", "budget", "threshold", "linear"])
def test_value_and_gradients_equal_the_equations(ifl, nap_settings, negatives, temperature):
    fast = assert_equals_dense(*views(), temperature, ifl, nap_settings, negatives)
    assert all(count > 0 for count in fast.pairs_used.values())


@settings(max_examples=40)
@given(st.integers(4, 40), st.integers(0, 999), st.floats(0.02, 2), st.floats(0.15, 1), st.sampled_from([0, 8, 200]))
def test_any_size_and_ratio_equals_the_equations(size, seed, temperature, ratio, negatives):
    assert_equals_dense(*views(size, 5, seed), temperature, BY_BUDGET, NaP(warmup_epochs=0, ratio=ratio), negatives)


def test_cutoff_is_found_when_the_band_is_too_large_to_list_or_the_guess_is_wrong(monkeypatch):
    monkeypatch.setattr(nap, "LISTED_PAIRS", 5)
    for guess in [(-1.01, 1.01), (0.99, 1.0), (-0.9, -0.8)]:
        monkeypatch.setattr(nap, "_bracket", lambda *_, guess=guess: guess)
        assert_equals_dense(*views(), 0.5, None, NAP, 0)


def test_cutoff_from_a_sampled_bracket(monkeypatch):
    monkeypatch.setitem(tiles.TILE_NODES, "cpu", 64)
    assert_equals_dense(*views(300), 0.5, None, NAP, 0)


@pytest.mark.parametrize("listed", [5, 10_000])
@pytest.mark.parametrize("distinct", [1, 4])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_nap_takes_exactly_r_pairs_among_ties(monkeypatch, listed, distinct, dtype):
    monkeypatch.setattr(nap, "LISTED_PAIRS", listed)
    rows = unit_rows(views(4, dtype=dtype)[0].detach())[torch.arange(30) % distinct]
    z, domains = torch.stack([rows, rows]), torch.arange(30) % 3
    cutoff = nap.find_cutoff(*z, domains, 30, 0.137, torch.Generator())
    everything = slice(0, 30)
    masks = cutoff.masks(torch.einsum("aih,bjh->aibj", z, z), everything, everything, z.new_empty(2, 30, 30))
    assert masks[0].sum() == cutoff.pairs == round(0.137 * 600)
    assert torch.equal(masks[0], masks[1].T)


def test_ties_follow_the_seed():
    rows = torch.ones(20, 3)

    def mined(seed):
        loss = ContrastiveLoss(0.5, ifl=BY_BUDGET, seed=seed)
        assert loss(rows, rows).isfinite()
        return loss.mined_pairs

    assert torch.equal(mined(0), mined(0))
    assert not torch.equal(mined(0), mined(1))


def test_nap_prefers_a_negative_cosine_to_a_pair_within_a_domain():
    u = torch.tensor([[1.0, 0.1], [1.0, 0.2], [-1.0, 0.3], [-1.0, 0.5]], dtype=torch.float64)
    domains, settings_ = torch.tensor([0, 0, 1, 1]), NaP(warmup_epochs=0, ratio=0.25)
    value = ContrastiveLoss(0.5, nap=settings_, domains=domains)(u, u)
    assert value == pytest.approx(dense.loss(u, u, 0.5, nap=settings_, domains=domains))
    assert value < info_nce(u, u, 0.5)


def test_cap_keeps_the_best_pairs_and_says_so(caplog):
    z = unit_rows(torch.stack(views()).detach())
    capped = IFL(warmup_epochs=0, threshold=0.01, cap=2)
    pairs = capped.correction().mine(z, 0.5, torch.arange(30))
    best = dense.ifl_weights(z.flatten(0, 1), 0.5, capped).flatten().topk(120).values
    torch.testing.assert_close(pairs.weight, best)
    ContrastiveLoss(0.5, ifl=capped)(*z)
    assert "cap of 2 pairs" in caplog.text


def test_an_unreachable_threshold_warns_with_the_largest_weight(caplog):
    u, v = views()
    loss = ContrastiveLoss(0.9, ifl=IFL(warmup_epochs=0, threshold=0.95))
    assert loss(u, v).item() == pytest.approx(info_nce(u, v, 0.9).item())
    largest = dense.ifl_weights(unit_rows(torch.cat([u, v]).detach()), 0.9, IFL(threshold=0)).max()
    assert f"the largest ŝ was {largest:.3f}" in caplog.text


def test_pairs_are_mined_after_the_warm_up_and_kept_between_rounds():
    loss = ContrastiveLoss(0.5, ifl=IFL(warmup_epochs=2, interval=3, budget=2))
    seen = []
    for epoch in range(6):
        loss(*views(seed=epoch))
        seen.append(loss.mined_pairs)
    assert [pairs.shape[1] for pairs in seen] == [0, 0, 120, 120, 120, 120]
    assert torch.equal(seen[2], seen[4])
    assert not torch.equal(seen[4], seen[5])


@pytest.mark.parametrize("temperature", [0.025, 0.01, 0.001])
def test_float32_holds_at_low_temperature(temperature):
    u, v = views(dtype=torch.float32)
    with torch.no_grad():  # one row is far from all the others, and from its twin
        u[:, 0] += 30
        v[:, 0] += 30
        u[0] *= -1
    z = unit_rows(torch.cat([u, v]).double())
    logits = (z @ z.T / temperature).fill_diagonal_(-math.inf)
    expected = torch.nn.functional.cross_entropy(logits, torch.arange(60).roll(30))
    actual = info_nce(u, v, temperature)
    assert actual.item() == pytest.approx(expected.item(), rel=1e-4)
    gradients = [torch.autograd.grad(value, u)[0] for value in (actual, expected)]
    assert (gradients[0] - gradients[1]).norm() < 1e-3 * gradients[1].norm()


def test_a_zero_row_gets_a_zero_gradient():
    u, v = views()
    with torch.no_grad():
        u[3] = 0
    info_nce(u, v, 0.5).backward()
    assert u.grad.isfinite().all()
    assert not u.grad[3].any()


def test_overlapping_and_repeated_backward_passes_do_not_share_tiles():
    loss, pairs = ContrastiveLoss(0.5), [views(seed=seed) for seed in range(3)]
    loss(*pairs[0]).backward()
    values = [loss(*pair) for pair in pairs]
    for _ in range(2):
        for value, (u, v) in zip(values, pairs, strict=True):
            expected = torch.autograd.grad(dense.loss(u, v, 0.5), u)
            torch.testing.assert_close(torch.autograd.grad(value, u, retain_graph=True), expected)
            loss(*views(seed=9))


def test_half_precision_and_autocast_are_computed_in_float32():
    u, v = (rows.detach().bfloat16() for rows in views())
    with torch.autocast("cpu", dtype=torch.bfloat16):
        assert info_nce(u, v, 0.5).item() == pytest.approx(dense.loss(u.double(), v.double(), 0.5).item(), rel=1e-5)


def test_rows_that_are_not_finite_give_a_loss_that_is_not():
    u = torch.full((9, 3), math.nan)
    assert ContrastiveLoss(0.5, ifl=BY_BUDGET, nap=NAP, domains=torch.arange(9) % 2)(u, u).isnan()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: info_nce(torch.ones(1, 3), torch.ones(1, 3), 0.5), "at least 2 nodes"),
        (lambda: info_nce(torch.ones(4, 3), torch.ones(5, 3), 0.5), "must both be"),
        (lambda: info_nce(*views(), 0), "above 0"),
        (lambda: ContrastiveLoss(0.5, nap=NAP), "needs `domains`"),
        (lambda: ContrastiveLoss(0.5, nap=NAP, domains=["a", "a"]), "two domains"),
        (lambda: ContrastiveLoss(0.5, nap=NAP, domains=["a", "b"])(*views()), "2 domains for 30 nodes"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(TagpipeError, match=message):
        call()


@pytest.mark.parametrize("temperature", [0.5, 0.01])
@pytest.mark.parametrize("share", [0.3, 1.0])
def test_removal_leaves_that_share_of_cross_domain_pairs_out_of_the_denominator(share, temperature):
    z = unit_rows(torch.stack(views(60)))
    domains, draws = torch.arange(60) % 3, torch.rand(60, generator=torch.Generator(), dtype=z.dtype)
    crossing = domains[:, None] != domains
    removed = crossing & ((draws[:, None] + draws) % 1 < share)
    assert removed.sum() / crossing.sum() == pytest.approx(share, abs=0.04)
    s = (z.flatten(0, 1) @ z.flatten(0, 1).T / temperature).exp()
    expected = (s * ~(removed.repeat(2, 2) | torch.eye(120, dtype=torch.bool))).sum(1).log().view(2, -1)
    actual = log_sums(z, temperature, 60, KeptPairs(domains, draws, share), tiles.TileStore())[1]
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(value.sum(), z)[0] for value in (actual, expected)))


def test_the_tile_loop_never_waits_for_the_device():
    """A meta tensor has no values, so reading one back raises."""
    z = torch.empty(2, 30, 4, device="meta", requires_grad=True)
    kept = KeptPairs(torch.empty(30, device="meta"), torch.empty(30, device="meta"), 0.5)
    sum(part.sum() for part in log_sums(z, 0.5, 30, kept, tiles.TileStore())).backward()
    assert z.grad.shape == z.shape


def test_the_loss_goes_on_from_its_state():
    first, second = (ContrastiveLoss(0.5, negatives=8, ifl=BY_BUDGET) for _ in range(2))
    first(*views(seed=1))
    second.load_state_dict(first.state_dict())
    assert first(*views()) == second(*views())


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: ContrastiveLoss(0.5, ifl=True), "ifl=tagpipe.IFL"),
        (lambda: ContrastiveLoss(0.5, nap=NaP), "nap=tagpipe.NaP"),
        (lambda: ContrastiveLoss(0.5, nap=NAP, domains="degree"), "flat list"),
        (lambda: ContrastiveLoss(0.5, nap=NAP, domains=torch.zeros(4, 1)), "flat list"),
        (lambda: ContrastiveLoss(0.5, nap=NAP, domains=[1.0, math.nan]), "flat list"),
        (lambda: info_nce(*(view.detach().numpy() for view in views()), 0.5), "torch tensors"),
        (lambda: IFL(threshold=90), "threshold=90"),
        (lambda: NaP(nap_ratio=0.1), "Did you mean 'ratio'"),
    ],
)
def test_a_mistake_in_ones_own_loop_is_named(mistake, message):
    with pytest.raises(TagpipeError, match=message):
        mistake()


def test_evaluating_does_not_end_the_warm_up_and_a_threshold_has_its_own_weight():
    loss = ContrastiveLoss(0.5, ifl=IFL(warmup_epochs=1))
    with torch.no_grad():
        loss(*views())
    loss(*views())
    assert loss.pairs_used == {"ifl": 0}
    assert (IFL().weight, IFL(threshold=0.9).weight, IFL(threshold=0.9, weight=2).weight) == (1, 0.01, 2)
