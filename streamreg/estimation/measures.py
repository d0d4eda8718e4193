"""Sums of squares, and the measures of fit that follow from them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamreg.estimation.elimination import eliminate
from streamreg.estimation.gram import Gram

#: One number for a single fit, or an array with one for each group.
Values = Any


@dataclass(frozen=True, eq=False)
class FitMeasures:
    """Under statsmodels' names."""

    nobs: Values
    #: The number of estimable coefficients and absorbed effects.
    rank: Values
    #: Whether the model spans a constant, so that R² is centred.
    has_constant: Values
    ssr: Values
    ess: Values
    centered_tss: Values
    uncentered_tss: Values

    @classmethod
    def of(
        cls,
        gram: Gram,
        response: int,
        remainder: np.ndarray,
        has_constant: np.ndarray,
        nobs: np.ndarray,
        rank: np.ndarray,
    ) -> FitMeasures:
        """By group, given what each fit leaves of the response, as (groups, 2) double-doubles."""
        centered, uncentered = _total_squares(gram, response)
        explained = (np.where(has_constant[:, None], centered, uncentered) - remainder).sum(axis=1)
        squares = remainder[:, 0], explained, centered[:, 0], uncentered[:, 0]
        return cls(nobs, rank, has_constant, *np.clip(squares, 0, None))

    def single(self) -> FitMeasures:
        """The measures of the only group, as Python's numbers."""
        return FitMeasures(*(values.item() for values in vars(self).values()))

    @property
    def df_resid(self) -> Values:
        return self.nobs - self.rank

    @property
    def scale(self) -> Values:
        return self.ssr / self.df_resid

    @property
    def tss(self) -> Values:
        return self.centered_tss * self.has_constant + self.uncentered_tss * (1 - self.has_constant)

    @property
    def rsquared(self) -> Values:
        return self._share(self.ess)

    @property
    def rsquared_adj(self) -> Values:
        return self._share(self.ess - (self.rank - self.has_constant) * self.scale)

    def _share(self, squares: Values) -> Values:
        return squares / np.where(self.tss > 0, self.tss, np.nan)


def _total_squares(gram: Gram, response: int) -> tuple[np.ndarray, np.ndarray]:
    """A column's centred and uncentred sums of squares, as (groups, 2) double-doubles."""
    pair = gram.take([len(gram.shift) - 1, response])
    centered, products = eliminate(pair, 1).remainders[:, :, 1], pair.products
    uncentered = products[:, :, 1, 1].copy()
    if shift := pair.shift[1]:
        uncentered[:, 0] += shift * (2 * products[:, 0, 0, 1] + shift * products[:, 0, 0, 0])
    return centered, uncentered
