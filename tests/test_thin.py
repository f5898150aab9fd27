import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from covary.thin import cross, row_dots, scale_rows, times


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


def test_a_row_of_a_product_does_not_depend_on_the_others():
    a, b = np.random.default_rng(0).normal(size=(2, 37, 37))
    assert_array_equal(np.vstack([times(row[None], b, 0) for row in a]), times(a, b, 0))
