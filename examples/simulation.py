"""Check the theory by simulation: x = A s + n, with A and s fixed and the noise drawn afresh.

Least squares is unbiased, has the covariance σ²(AᵀA)⁻¹ that it reports, and gives 95% intervals
that cover 95% of the time. By the Gauss–Markov theorem, no other linear unbiased estimator has a
smaller variance. Each claim is tested to four standard errors of the simulation.
"""

import numpy as np

import streamreg as sr

TRIALS, ROWS, SIGMA = 500, 30, 2.0
TRUTH = np.array([1.0, 0.5, -2.0])

rng = np.random.default_rng(0)
a = rng.uniform(1, 10, ROWS)
b = 0.3 * a + rng.normal(size=ROWS)
design = np.column_stack([np.ones(ROWS), a, b])
responses = design @ TRUTH + rng.normal(0, SIGMA, (TRIALS, ROWS))

fits = [sr.ols("x ~ a + b", {"x": x, "a": a, "b": b}) for x in responses]
estimates = np.array([fit.params for fit in fits])
intervals = np.array([fit.conf_int() for fit in fits])
reported = np.mean([fit.cov_params() for fit in fits], axis=0)
theory = SIGMA**2 * np.linalg.inv(design.T @ design)

# The rival weighs rows by a², which leaves it linear and unbiased, though the noise is even.
weighted = design.T * a**2
rivals = np.linalg.solve(weighted @ design, weighted @ responses.T).T


def check(claim: str, found: np.ndarray, expected: np.ndarray | float, spread: np.ndarray) -> None:
    """`found` is a mean over the trials of something whose standard deviation is `spread`."""
    print(f"{claim}\n  found    {found.ravel().round(3)}\n  expected {np.ravel(expected).round(3)}")
    assert (np.abs(found - expected) < 4 * spread / np.sqrt(TRIALS)).all(), claim


variances = theory.diagonal()
check("The estimates are unbiased", estimates.mean(axis=0), TRUTH, np.sqrt(variances))
spread = np.sqrt(np.outer(variances, variances) + theory**2)
check("Their covariance is that of the theory", np.cov(estimates.T), theory, spread)
spread = np.abs(theory) * np.sqrt(2 / fits[0].df_resid)
check("So, on average, is the covariance that a fit reports", reported, theory, spread)
covered = (intervals[..., 0] < TRUTH) & (intervals[..., 1] > TRUTH)
check("95% intervals cover the truth that often", covered.mean(axis=0), 0.95, np.sqrt(0.95 * 0.05))
check("The rival is unbiased too", rivals.mean(axis=0), TRUTH, rivals.std(axis=0))

excess = (rivals - TRUTH) ** 2 - (estimates - TRUTH) ** 2
print(f"Its variances are {(rivals.var(axis=0) / estimates.var(axis=0)).round(2)} times as large")
assert (excess.mean(axis=0) > 4 * excess.std(axis=0) / np.sqrt(TRIALS)).all()
