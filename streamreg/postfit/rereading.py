"""A fit's own rows, read again: their matrix, and whether they are still what the fit saw."""

from streamreg.design.matrix import Matrix
from streamreg.design.rows import Rows
from streamreg.errors import StreamregError
from streamreg.estimation.estimate import Coefficients, Estimate


def matrix_of(fit: Coefficients, rows: Rows) -> Matrix:
    """The matrix of a batch, less any absorbed effects."""
    return fit.effects.remove(Matrix.of(fit.coding, rows))


def require_same_rows(estimate: Estimate, nobs: int, ssr: float) -> None:
    """Compare a pass's count of rows and weighted sum of squared residuals with the fit's.

    Files are checked by their stamps as they are read. This catches a table changed in place, or
    a query whose answer differs the second time.
    """
    if nobs != estimate.nobs or not estimate.has_residual_squares(ssr):
        seen = f"{nobs:,} rows, not {estimate.nobs:,}" if nobs != estimate.nobs else "other values"
        raise StreamregError(
            f"The data has changed since the fit: a second pass found {seen}. Fit it again."
        )
