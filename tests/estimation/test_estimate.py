"""A new estimator is a subclass of `Estimate`, and results serve it as they do least squares."""

from dataclasses import dataclass, fields

import numpy as np
import pytest
from numpy.testing import assert_allclose

import streamreg as sr
from streamreg.estimation.covariance import Covariance, Method
from streamreg.estimation.estimate import Estimate
from tests.reference import refused
from tests.samples import generated


@dataclass(frozen=True, eq=False)
class KnownVariance(Estimate):
    estimator = "Known variance"
    scale = 4.0

    @property
    def goodness_of_fit(self):
        return {"llf": -1.0}

    def has_residual_squares(self, ssr):
        return ssr > 0

    def plain_covariance(self):
        return Covariance(Method(), np.array(self.scale), self.df_resid)


def test_a_result_needs_only_the_seam():
    rows = generated().dropna()
    ols = sr.ols("y ~ x + g", rows)
    estimate = KnownVariance(*(getattr(ols._estimate, field.name) for field in fields(Estimate)))
    fit, ratio = (
        sr.Result(ols._statistics, estimate, estimate.plain_covariance()),
        2 / ols.scale**0.5,
    )
    assert_allclose(fit.bse, ratio * ols.bse)
    assert_allclose(fit.f_test("x").fvalue * ratio**2, ols.f_test("x").fvalue)
    assert str(fit).startswith("Known variance: y ~ x + g")
    assert (fit.to_dict()["llf"], "R²" in str(fit)) == (-1, False)
    errors = [result.predict_frame(rows, interval="both").mean_se for result in (fit, ols)]
    assert_allclose(errors[0], ratio * errors[1])
    assert_allclose(*(result.get_robustcov_results("HC1").bse for result in (fit, ols)))
    with refused("needs least squares"):
        fit.anova()


@pytest.mark.parametrize(
    "show",
    [
        lambda fit: fit,
        lambda fit: fit.diagnostics(),
        lambda fit: fit.anova(),
        lambda fit: fit.t_test("x"),
        lambda fit: fit.f_test("x"),
        lambda fit: fit.evaluate(generated()),
    ],
)
def test_every_result_prints_as_its_summary(show):
    shown = show(sr.ols("y ~ x", generated()))
    assert str(shown) == repr(shown) == str(shown.summary())
