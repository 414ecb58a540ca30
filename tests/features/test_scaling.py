import numpy as np
import pytest
import scipy.sparse as sp

from tagpipe.features.scaling import Scaler
from tagpipe.runtime.arrays import dense

RANDOM = np.random.default_rng(0)


def scaled(block, scaling="auto"):
    return dense(Scaler.fit([block], [True], scaling)([block]))


def test_scaling_tames_a_huge_column_and_weighs_blocks_equally():
    loud = (RANDOM.normal(size=(50, 8)) * [1e4, 1, 1, 1, 1, 1, 1, 0] + 100.1).astype(np.float32)
    blocks = [loud, RANDOM.normal(size=(50, 3)).astype(np.float32)]
    x = Scaler.fit(blocks, [True, False])(blocks)
    np.testing.assert_allclose(np.square(x[:, :8]).sum(1), 0.5, rtol=1e-5)
    assert x[:, 0].std() < 1.5 * x[:, 1].std()
    assert not x[:, 7].any()


@pytest.mark.parametrize("stored_as", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("density", "most"), [(0.05, 1), (0.35, 1), (0.8, 1), (0.05, 9), (0.35, 9)])
def test_a_bag_of_words_is_never_standardised_however_it_is_stored(stored_as, density, most):
    bag = ((RANDOM.random((60, 200)) < density) * RANDOM.integers(1, most + 1, (60, 200))).astype(np.float32)
    np.testing.assert_allclose(scaled(stored_as(bag)), bag / np.linalg.norm(bag, axis=1, keepdims=True), rtol=1e-5)
    np.testing.assert_allclose(scaled(stored_as(bag), "sum"), bag / bag.sum(1, keepdims=True), rtol=1e-5)
    assert np.array_equal(scaled(stored_as(bag), "unscaled"), bag)


@pytest.mark.parametrize("scaling", ["auto", "unscaled"])
def test_other_features_are_standardised_however_they_are_stored(scaling):
    x = (RANDOM.random((60, 5)) * [1, 10, 100, 1, 1]).astype(np.float32)
    expected = (x - x.mean(0)) / x.std(0)
    for block in (x, sp.csr_array(x)):
        np.testing.assert_allclose(
            scaled(block, scaling), expected / np.linalg.norm(expected, axis=1, keepdims=True), atol=1e-5
        )


def test_unscaling_gives_a_standardised_blocks_directions_back():
    random = np.random.default_rng(0)
    blocks = [np.float32(random.normal(3, random.uniform(1, 4, width), (200, width))) for width in (5, 100)]
    scaler = Scaler.fit(blocks, [False, True])
    offset, factor = scaler.unscaling(1)
    found = offset + factor * scaler(blocks)
    assert not scaler.unscaling(0).size and not found[:, :5].any()
    assert np.linalg.norm(found[:, 5:] - blocks[1]) < 0.06 * np.linalg.norm(blocks[1])
