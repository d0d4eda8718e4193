"""The columns of a spline, as piecewise polynomials."""

from dataclasses import dataclass
from math import factorial

import numpy as np

from streamreg.design.transform_options import Spline
from streamreg.kernels.piecewise import Pieces


@dataclass(frozen=True)
class Knots:
    #: In ascending order, with the bounds at both ends.
    places: tuple[float, ...]
    #: For a centred spline, the means of the columns before they are centred.
    means: tuple[float, ...] = ()

    def suit(self, spline: Spline) -> bool:
        gaps = np.diff(self.places)
        return (
            len(self.places) == spline.inner_knots + 2
            and len(self.means) in (0, len(self.places))
            and bool(gaps.any() and (gaps > 0 if spline.is_natural else gaps >= 0).all())
        )


def basis(spline: Spline, knots: Knots, extrapolation: str) -> list[Pieces]:
    from scipy.interpolate import BSpline, CubicSpline  # They are slow to import.

    places, degree = np.array(knots.places), spline.degree
    if spline.is_natural:
        curves = CubicSpline(places, np.eye(len(places)), bc_type="natural")
    else:
        curves = BSpline(np.pad(places, degree, "edge"), np.eye(spline.columns + 1)[:, 1:], degree)
    starts, end = np.unique(places)[:-1], places[-1]
    origins = np.concatenate([starts[:1], starts, [end]])
    # The last piece starts from the limit of the one before it, whatever knots lie at the end.
    points = np.append(origins[:-1], np.nextafter(end, -np.inf))
    table = np.stack([curves(points, k) / factorial(k) for k in range(degree + 1)], axis=1)
    if knots.means:  # As in Wood (2006), section 1.8.1
        table = table @ np.linalg.qr(np.array(knots.means)[:, None], "complete")[0][:, 1:]
    kept_powers = {"extend": 2 if spline.is_natural else degree + 1, "clip": 1}
    table[[0, -1], kept_powers.get(extrapolation, 0) :] = np.nan if extrapolation == "raise" else 0
    breaks = np.append(starts, np.nextafter(end, np.inf))
    return [Pieces(breaks, origins, table[:, :, at].copy()) for at in range(table.shape[2])]
