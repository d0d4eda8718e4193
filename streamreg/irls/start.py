"""Where Newton's method starts: from the fit to a sample that depends on the data alone."""

from typing import NamedTuple

import numpy as np

from streamreg.design.design import Design
from streamreg.errors import StreamregError
from streamreg.irls.job import Reweigh
from streamreg.irls.linear import Linear, Point
from streamreg.irls.newton import Newton
from streamreg.irls.steps import Steps
from streamreg.irls.working import Guess, Working
from streamreg.passes import Runner
from streamreg.passes.sampling import first_rows
from streamreg.sources.sampling import Held

_MOST_STEPS = 8


class Start(NamedTuple):
    point: Point | Guess
    #: Near that of the model with only a constant and the offset.
    constant: float


def find_start(design: Design, runner: Runner, earlier: Point | None) -> Start:
    """An `earlier` fit saves that of the sample, which would also lack most absorbed levels."""
    sample = Runner(Held(runner.source, first_rows(runner, design.request)), progress=False)
    responses = sample.run(Reweigh(design, Working(Guess(0.0)), sums_responses=True)).responses
    constant = responses.typical(design.family)
    if earlier or design.formula.absorbed or not responses.weight:
        return Start(earlier or Guess(constant), constant)
    try:
        return _fitted(Newton(Steps(design, sample), Guess(constant), constant))
    except StreamregError:  # such as too few rows, or a reference level that only other rows have
        return Start(Guess(constant), constant)


def _fitted(search: Newton) -> Start:
    """Stop once a step gains less than chance would, before separated levels have drifted far."""
    deviance = np.inf
    for _ in range(_MOST_STEPS):
        search.advance()
        if deviance - search.found.deviance < search.fit.scale * search.fit.rank:
            break
        deviance = search.found.deviance
    return Start(Linear.fitted(search.fit), search.constant)
