"""Two-stage least squares: least squares on what the instruments explain of each column."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamreg.design.compatibility import Feature, named
from streamreg.errors import Caveat, StreamregError, listed
from streamreg.estimation.covariance import Covariance
from streamreg.estimation.doubts import Doubt
from streamreg.estimation.effects import Effects
from streamreg.estimation.elimination import eliminate
from streamreg.estimation.gram import Gram
from streamreg.estimation.inference import FTest, t_tests, wald_test
from streamreg.estimation.least_squares import LeastSquares, regress
from streamreg.kernels.elimination import congruence
from streamreg.kernels.extended import add
from streamreg.statistics.state import State

#: Instruments are weak below this first-stage F (Staiger and Stock, 1997).
WEAK = 10


@dataclass(frozen=True, eq=False)
class TwoStage(LeastSquares):
    #: The regression on the instruments and exogenous terms of each endogenous term, less what
    #: the other endogenous terms explain of it.
    first_stages: tuple[LeastSquares, ...]

    @property
    def estimator(self) -> str:
        return "Two-stage least squares"

    @property
    def features(self) -> dict[Feature, str]:
        return super().features | named(Feature.INSTRUMENTS)

    @property
    def auxiliary(self) -> tuple[LeastSquares, ...]:
        return self.first_stages

    def notes(self, covariance: Covariance) -> list[str]:
        tests, notes = self.first_stage_tests(covariance), super().notes(covariance)
        given = " given the other endogenous terms" if len(tests) > 1 else ""
        # Strength is judged by F itself, and its p-value would only mislead.
        notes += [
            f"First stage of {name}{given}: F({f.df_num:,}, {f.df_denom:,}) = {f.fvalue:.6g}."
            for name, f in tests.items()
        ]
        for name, f in tests.items():
            if f.doubt != Doubt.EXACT:  # Its instruments are as strong as can be.
                notes += f.caveats(f"the strength of the instruments of {name!r}", covariance)
        return notes + self.weakness(covariance)

    def weakness(self, covariance: Covariance) -> list[str]:
        """A caveat if the instruments may be weak."""
        tests = self.first_stage_tests(covariance)
        measure = "first-stage F" + " given the other endogenous terms" * (len(tests) > 1)
        weak = [name for name, f in tests.items() if f.fvalue < WEAK]
        if not weak and (effective := self.effective_f(covariance)) < WEAK:
            weak, measure = list(tests), f"effective F ({effective:.3g})"
        message = (
            f"The instruments of {listed(weak)} may be weak, as the {measure} does not reach "
            f"{WEAK}. The coefficients may then be biased, and their tests are unreliable."
        )
        return [Caveat(message)] if weak else []

    def effective_f(self, covariance: Covariance) -> float:
        """That of Montiel Olea and Pflueger (2013), which is for one endogenous term.

        It weighs the instruments as two stages do, and a robust F weighs them by their precision.
        """
        (stage, *others), errors = self.first_stages, covariance.auxiliary[0]
        directions, values = _instruments_in(stage)
        basis, triangle = np.linalg.qr(directions)
        # It takes no inverse, so it can do without the variance of some instruments.
        if others or (t_tests(errors, basis, values).doubts >= Doubt.TOO_FEW).all():
            return np.nan
        explained = np.square(np.linalg.solve(triangle.T, values)).sum()
        return float(explained / np.trace(errors.between(basis)))

    def extras(self, covariance: Covariance) -> dict[str, Any]:
        strength = {name: f.fvalue for name, f in self.first_stage_tests(covariance).items()}
        return super().extras(covariance) | {"first_stage_f": strength}

    def first_stage_tests(self, covariance: Covariance) -> dict[str, FTest]:
        """The conditional F of Sanderson and Windmeijer (2016), the usual one for a single term."""
        tests = {}
        for stage, errors in zip(self.first_stages, covariance.auxiliary, strict=True):
            test = wald_test(errors, *_instruments_in(stage))
            free = test.df_num - len(self.first_stages) + 1
            fvalue = test.fvalue * test.df_num / free if free > 0 else np.nan
            tests[stage.response_name] = replace(test, fvalue=fvalue, df_num=free)
        return tests


def two_stage(effects: Effects, gram: Gram, state: State) -> list[LeastSquares]:
    """One estimate for each response."""
    coding, within = effects.coding, effects.within(gram)
    instruments, endogenous = coding.having("regressor", "instrument"), coding.having("endogenous")
    terms, responses = coding.having("regressor", "endogenous"), coding.having("response")
    stages = regress(effects, gram, state, instruments, endogenous)
    projected = _projected(within, instruments, coding.having("endogenous", "response", "constant"))
    estimates = regress(effects, gram, state, terms, responses, projected)

    ordinary = eliminate(within.take([*terms, *responses]), len(terms))
    separable = ordinary.independent[0, : len(terms)]
    exact = [bool(ordinary.is_exact(len(terms) + k)[0]) for k in range(len(responses))]
    if len(lost := terms[separable & ~estimates[0].estimable]):
        raise StreamregError(
            f"The instruments do not identify {listed(coding.names(lost))}. Each endogenous term "
            "needs an instrument of its own that the other terms do not explain."
        )
    unexplained = np.array([stage.residual for stage in stages])

    conditional = tuple(_conditional(stages, within))

    def with_true_residuals(second: LeastSquares, is_exact: bool) -> TwoStage:
        ssr = _squares(second.residual, within)
        changed = replace(
            second,
            measures=replace(second.measures, ssr=ssr, ess=second.measures.tss - ssr),
            whitener=second.whitener - second.whitener[:, endogenous] @ unexplained,
            is_exact=is_exact,
        )
        return TwoStage(**vars(changed), first_stages=conditional)

    return list(map(with_true_residuals, estimates, exact, strict=True))


def _instruments_in(stage: LeastSquares) -> tuple[np.ndarray, np.ndarray]:
    """The directions and values of the coefficients of a first stage's instruments."""
    tested = np.isin(stage.columns, stage.coding.having("instrument")) & stage.estimable
    return stage.root[:, tested], stage.params[tested]


def _conditional(stages: list[LeastSquares], within: Gram) -> Iterator[LeastSquares]:
    """The first stage of each term's residual from its two-stage fit on the other terms."""
    if len(stages) == 1:
        yield stages[0]
        return
    directions, values = zip(*map(_instruments_in, stages), strict=True)
    # What the instruments explain of each term, in an orthonormal basis and at one length.
    explained = np.linalg.solve(np.linalg.qr(directions[0]).R.T, np.transpose(values))
    lengths = np.linalg.norm(explained, axis=0)
    lengths[lengths == 0] = 1
    for at, stage in enumerate(stages):
        others = np.delete(explained / lengths, at, axis=1)
        slopes = np.linalg.lstsq(others, explained[:, at])[0] / np.delete(lengths, at)
        weights = np.insert(-slopes, at, 1.0)
        residual = weights @ [other.residual for other in stages]
        yield replace(
            stage,
            params=weights @ [other.params for other in stages],
            residual=residual,
            measures=replace(stage.measures, ssr=_squares(residual, within)),
            magnitude=float(np.abs(weights) @ [other.magnitude for other in stages]),
            is_exact=all(other.is_exact for other in stages),
        )


def _squares(combination: np.ndarray, gram: Gram) -> float:
    return max(float(congruence(combination[None], gram.products[0]).sum()), 0.0)


def _projected(gram: Gram, onto: np.ndarray, columns: np.ndarray) -> Gram:
    """The products with `columns` replaced by their fitted values. The last is the constant."""
    count = len(onto)
    upper = np.triu(eliminate(gram.take([*onto, *columns]), count).rows[0, :, count:, count:])
    unexplained = upper + np.triu(upper, 1).swapaxes(1, 2)
    unexplained[:, -1, -1] = 0  # The constant stays itself, to show whether the terms span it.
    products, block = gram.products.copy(), (0, slice(None), columns[:, None], columns)
    whole = np.moveaxis(products[block], -1, 0)
    explained = add((whole[0], whole[1]), (-unexplained[0], -unexplained[1]))
    products[block] = np.stack(explained, axis=-1)
    return replace(gram, products=products)
