import numpy as np
import pytest
from numpy.testing import assert_allclose

import streamreg as sr
from streamreg.design.rows import select_rows
from streamreg.kernels.bins import Bins, bin_of, quantiles
from streamreg.postfit.quadratic import QuadraticForm
from streamreg.postfit.rereading import matrix_of
from tests.samples import generated


@pytest.mark.parametrize("rank", [0, 2, 300])
@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ 0 + g", "y ~ x * g * C(k) + z:C(firm)"])
def test_equals_the_dense_product(formula, rank):
    fit = sr.ols(formula, generated().iloc[np.arange(20_000) % 5000])
    design = fit._statistics.design
    (batch,) = next(fit._statistics.rows.source.fragments(design.request)).read(design.request)
    rows = select_rows(design, batch)
    matrix = matrix_of(fit._estimate, rows)
    root = np.random.default_rng(0).normal(size=(rank, matrix.placement.size))
    expected = ((root @ matrix.dense()) ** 2).sum(axis=0)
    assert_allclose(rows.kept.take(QuadraticForm(root)(matrix)), rows.kept.take(expected), 1e-10)
    root[:, 1::3] = 0
    vector = np.random.default_rng(1).normal(size=matrix.placement.size)
    products, forms = map(rows.kept.take, QuadraticForm(root).beside(vector, matrix))
    dense = matrix.dense()[:, rows.kept.take(np.arange(matrix.length))]
    assert_allclose(products, vector @ dense, atol=1e-10)
    assert_allclose(forms, ((root @ dense) ** 2).sum(axis=0), 1e-10, 1e-12)


def test_bins_agree_with_their_edges():
    bins, rng = Bins(4.0, 6, 5), np.random.default_rng(0)
    values = np.append(rng.standard_cauchy(2000), [0.0, -1e300, 1e300])
    found = [bin_of(bins, value) for value in values]
    assert (
        found == (np.searchsorted(bins.edges, values, "right") - 1).clip(0, bins.size - 1).tolist()
    )
    ranks = np.array([200, 1001, 1800])
    middle = quantiles(bins, np.bincount(found, minlength=bins.size), ranks + 0.5)
    assert_allclose(middle, np.sort(values)[ranks], atol=1 / 16)
