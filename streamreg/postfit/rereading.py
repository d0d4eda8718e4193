"""Make sure that a later pass saw the rows that the fit did."""

from streamreg.errors import StreamregError
from streamreg.estimation.estimate import Estimate


def require_same_rows(estimate: Estimate, nobs: int, ssr: float) -> None:
    """Compare a pass's count of rows and weighted sum of squared residuals with the fit's.

    Files are checked by their stamps as they are read. This catches a table changed in place, or
    a query whose answer differs the second time.
    """
    # Residuals in float64 are off by the rounding of the terms that they are the sum of.
    noise = 1e-13 * estimate.magnitude
    if nobs != estimate.nobs or not abs(ssr**0.5 - estimate.ssr**0.5) <= 1e-7 * ssr**0.5 + noise:
        seen = f"{nobs:,} rows, not {estimate.nobs:,}" if nobs != estimate.nobs else "other values"
        raise StreamregError(
            f"The data has changed since the fit: a second pass found {seen}. Fit it again."
        )
