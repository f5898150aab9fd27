import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from covary.jit import kernel
from covary.numeric.simd import exp
from covary.numeric.slots import localise, slots_of
from covary.numeric.small import inverse, orthonormal, whitener
from covary.numeric.sparse import pick, row_sums
from covary.numeric.thin import add_scaled_rows, cross, row_dots, scale_rows, times
from covary.rows import Rows


@pytest.mark.parametrize("rows", [0, 1, 2, 131])
@pytest.mark.parametrize("inner, outer", [(0, 3), (1, 1), (3, 15), (16, 16), (17, 33), (40, 5)])
def test_products_agree_with_numpy(rows, inner, outer):
    random = np.random.default_rng(0)
    shapes = (rows, inner), (inner, outer), (rows, outer), (rows, outer), rows
    a, b, c, d, factors = (random.normal(size=shape) for shape in shapes)
    assert_allclose(times(a, b, 2), np.vstack([a @ b, np.zeros((2, outer))]), atol=1e-12)
    assert_allclose(cross(a, c), a.T @ c, atol=1e-12)
    assert_allclose(row_dots(c, d), np.diag(c @ d.T), atol=1e-12)
    assert_array_equal(scale_rows(c, factors), factors[:, None] * c)
    expected = d + factors[:, None] * c
    add_scaled_rows(d, c, factors)
    assert_allclose(d, expected, atol=1e-12)


@pytest.mark.parametrize("size", [1, 5, 16, 35])
def test_decompositions_agree_with_numpy(size):
    tall = np.random.default_rng(0).normal(size=(size + 9, size))
    a = np.eye(size) + 1e6 * tall.T @ tall
    assert_allclose(inverse(a), np.linalg.inv(a), atol=1e-18)
    assert_allclose(whitener(a), np.linalg.inv(np.linalg.cholesky(a)), atol=1e-15)
    assert_allclose(orthonormal(tall), np.linalg.qr(tall).Q, atol=1e-12)


def test_columns_that_lack_rank_are_completed():
    tall = np.outer(np.arange(9.0), [0, 1, 1, 0])
    q = orthonormal(tall)
    assert_allclose(q.T @ q, np.eye(4), atol=1e-12)
    assert_allclose(q @ q.T @ tall, tall, atol=1e-12)


@kernel
def exponentials(x):
    return [exp(each) for each in x]


def test_exp_is_right_to_the_last_place_or_two():
    x = np.concatenate([np.linspace(-699, 699, 10_001), -np.logspace(-20, 1, 1000)])
    assert_allclose(exponentials(x), np.exp(x), rtol=4e-16)
    assert exp(0.0) == 1.0


@pytest.mark.parametrize("size", [0, 1, 5000, 200_000])
@pytest.mark.parametrize("spread", [1, 40, 2**31])
def test_slots_are_given_in_order_of_appearance(size, spread):
    indices = np.random.default_rng(0).integers(spread, size=size, dtype=np.int32)
    known = np.array([7, 0], np.int32)
    expected = list(dict.fromkeys([*known, *indices]))
    features, local = localise(Rows(np.array([0, size]), indices, np.ones(size)), known)
    assert features.tolist() == expected
    assert_array_equal(features[local.indices], indices)
    assert_array_equal(slots_of(indices, known), np.select([indices == 7, indices == 0], [0, 1], 2))


def test_rows_are_picked_and_summed():
    rows = Rows(np.array([0, 2, 2, 5]), np.arange(5, dtype=np.int32), np.arange(1.0, 6))
    for which in np.array([2, 1, 0, 2]), np.arange(0):
        for ours, theirs in zip(pick(rows, which), rows.take(which), strict=True):
            assert_array_equal(ours, theirs, strict=True)
    assert row_sums(rows.indptr, rows.values).tolist() == [3, 0, 12]


def test_a_row_of_a_product_does_not_depend_on_the_others():
    a, b = np.random.default_rng(0).normal(size=(2, 37, 37))
    assert_array_equal(np.vstack([times(row[None], b, 0) for row in a]), times(a, b, 0))
