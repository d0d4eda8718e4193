"""The families of generalised linear models, each with its link.

Everything is a function of the linear predictor η, and never of a mean that has been rounded to 0
or 1. Arrays may hold anything in rows that are left out, so callers silence NumPy's warnings.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy  # It imports `special`, which is slow, only once a family needs that.

from streamreg.errors import StreamregError, listed, suggestion
from streamreg.kernels.logistic import logit_terms

#: Exponents are cut off here, so that no weight is zero and every weighted square is finite.
_EXPONENT = 300.0
_TINY = np.finfo(float).tiny

Function = Callable[[np.ndarray], np.ndarray]


class Contributions(NamedTuple):
    """What each row of weight 1 adds to the deviance, and to the log-likelihood's derivatives."""

    deviance: np.ndarray
    score: np.ndarray
    #: Minus the second derivative by η, which is positive.
    curvature: np.ndarray


@dataclass(frozen=True)
class Family:
    name: str
    link: str
    #: The mean at η, its first two derivatives by η, and η at a mean.
    mean: Function
    mean_slope: Function
    mean_bend: Function
    linear: Function
    #: The variance at a mean, for a scale and weight of 1.
    variance: Function
    #: Those of responses at their η.
    terms: Callable[[np.ndarray, np.ndarray], Contributions]
    #: The least and the greatest response, and those in words.
    limits: tuple[float, float]
    domain: str
    #: The expected curvature at η, unless the link is canonical and that is the curvature itself.
    information: Function | None = None
    #: Whether the scale is estimated. Otherwise it is 1, and the response is a count or a share.
    has_scale: bool = False

    @property
    def title(self) -> str:
        return (self.link if self.name == "binomial" else self.name).capitalize()

    def admits(self, y: np.ndarray) -> np.ndarray:
        return (y >= self.limits[0]) & (y <= self.limits[1])

    def sides(self, y: np.ndarray) -> np.ndarray:
        """-1 or 1 for a response that the mean only nears as η falls or rises for ever, else 0."""
        return (y == self.limits[1]).view(np.int8) - (y == 0).view(np.int8)

    def __reduce__(self) -> tuple[Callable[[str, str], Family], tuple[str, str]]:
        return choose_family, (self.name, self.link)


def _exp(eta: np.ndarray) -> np.ndarray:
    return np.exp(np.clip(eta, -_EXPONENT, _EXPONENT))


def _times_log(y: np.ndarray) -> np.ndarray:
    return y * np.log(np.maximum(y, _TINY))


def _entropy(y: np.ndarray) -> np.ndarray | float:
    """What the likelihood of a share lacks even at its own value. It is 0 for 0 and 1."""
    return -(_times_log(y) + _times_log(1 - y)) if ((y > 0) & (y < 1)).any() else 0.0


def _logistic(eta: np.ndarray) -> np.ndarray:
    return 1 / (1 + _exp(-eta))


def _logit_terms(y: np.ndarray, eta: np.ndarray) -> Contributions:
    deviance, score, curvature = logit_terms(y, np.broadcast_to(eta, y.shape), _EXPONENT)
    if np.ndim(entropy := _entropy(y)):
        deviance -= 2 * entropy
    return Contributions(deviance, score, curvature)


def _density(eta: np.ndarray) -> np.ndarray:
    return np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi)


def _mills(eta: np.ndarray) -> np.ndarray:
    """The normal density over the probability below η."""
    highest = np.sqrt(2 * _EXPONENT)
    return np.sqrt(2 / np.pi) / scipy.special.erfcx(-np.minimum(eta, highest) / np.sqrt(2))


def _probit_terms(y: np.ndarray, eta: np.ndarray) -> Contributions:
    def outcome(eta: np.ndarray) -> np.ndarray:
        ratio = _mills(eta)
        # Far below zero the sum cancels, but there it is -1 / η.
        gap = np.where(eta < -1e4, -1 / eta, ratio + eta)
        return np.array([-2 * scipy.special.log_ndtr(eta), ratio, ratio * gap])

    if not ((y > 0) & (y < 1)).any():
        sign = 2 * y - 1
        deviance, score, curvature = outcome(sign * eta)
        return Contributions(deviance, sign * score, curvature)
    eta = np.broadcast_to(eta, y.shape)
    yes, no = y * outcome(eta), (1 - y) * outcome(-eta)
    return Contributions(yes[0] + no[0] - 2 * _entropy(y), yes[1] - no[1], yes[2] + no[2])


def _poisson_terms(y: np.ndarray, eta: np.ndarray) -> Contributions:
    mean = _exp(eta)
    score = y - mean
    return Contributions(2 * (y * (np.log(np.maximum(y, _TINY)) - eta) - score), score, mean)


def _gamma_terms(y: np.ndarray, eta: np.ndarray) -> Contributions:
    gap = np.log(y) - eta
    ratio = _exp(gap)
    return Contributions(2 * (ratio - 1 - gap), ratio - 1, ratio)


_SHARES = (0.0, 1.0), "from 0 to 1"
_LARGEST = float(np.exp(_EXPONENT / 2))

#: The first link of each family is its default.
FAMILIES = (
    Family(
        "binomial",
        "logit",
        _logistic,
        lambda eta: _logistic(eta) * _logistic(-eta),
        lambda eta: _logistic(eta) * _logistic(-eta) * -np.tanh(eta / 2),
        lambda mean: np.log(mean / (1 - mean)),
        lambda mean: mean * (1 - mean),
        _logit_terms,
        *_SHARES,
    ),
    Family(
        "binomial",
        "probit",
        lambda eta: scipy.special.ndtr(eta),
        _density,
        lambda eta: -eta * _density(eta),
        lambda mean: scipy.special.ndtri(mean),
        lambda mean: mean * (1 - mean),
        _probit_terms,
        *_SHARES,
        information=lambda eta: _mills(eta) * _mills(-eta),
    ),
    Family(
        "poisson",
        "log",
        np.exp,
        np.exp,
        np.exp,
        np.log,
        np.positive,
        _poisson_terms,
        (0.0, _LARGEST),
        f"from 0 to {_LARGEST:.0e}",
    ),
    Family(
        "gamma",
        "log",
        np.exp,
        np.exp,
        np.exp,
        np.log,
        np.square,
        _gamma_terms,
        (_TINY, np.finfo(float).max),
        "above 0",
        information=np.ones_like,
        has_scale=True,
    ),
)


def choose_family(name: object, link: object = None) -> Family:
    names = dict.fromkeys(family.name for family in FAMILIES)
    wanted = str(name).casefold()
    if wanted not in names:
        links = {family.link: family.name for family in FAMILIES if family.name == "binomial"}
        remedy = (
            f"Give family {links[wanted]!r} with link {wanted!r}."
            if wanted in links
            else suggestion(str(name), names)
        )
        raise StreamregError(f"There is no family {name!r}. {remedy}")
    by_link = {family.link: family for family in FAMILIES if family.name == wanted}
    if (found := by_link.get(str(link or next(iter(by_link))).casefold())) is None:
        raise StreamregError(
            f"The family {wanted!r} has no link {link!r}. Choose from {listed(by_link)}."
        )
    return found
