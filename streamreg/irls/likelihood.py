"""The likelihood of a generalised linear model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Likelihood:
    """What the passes found, besides cross products."""

    deviance: float
    null_deviance: float
    pearson_chi2: float
    #: The log-likelihood at means equal to the responses.
    saturated: float
    passes: int
    #: Whether the responses are counts, or shares of whole numbers of trials.
    is_whole: bool
