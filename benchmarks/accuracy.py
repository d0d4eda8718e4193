"""Correct digits on NIST's reference sets: ``python -m benchmarks.accuracy FOLDER``.

FOLDER holds ``nist/``, with the linear least squares files of the Statistical Reference Datasets.
"""

from argparse import ArgumentParser
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
from formulaic import model_matrix

import streamreg as sr
from benchmarks.table import markdown
from tests.estimation.test_accuracy import NIST, digits, read_nist

HEADER = ["Set", "Coefficients", "Standard errors", "At a million rows", "statsmodels", "Plain AᵀA"]


def row(folder: Path, name: str) -> list[str]:
    nist, formula = read_nist(folder, name), NIST[name]
    fit = sr.ols(formula, nist.columns)
    repeats = -(-1_000_000 // nist.rows)
    repeated = sr.ols(formula, {key: np.tile(own, repeats) for key, own in nist.columns.items()})
    y, x = (np.asarray(part) for part in model_matrix(formula, pd.DataFrame(nist.columns)))
    others = sm.OLS(y, x).fit().params, np.linalg.solve(x.T @ x, x.T @ y).ravel()
    found = [digits(fit.params, nist.params), digits(fit.bse, nist.bse)]
    found += [digits(params, nist.params) for params in (repeated.params, *others)]
    return [name, *(f"{min(max(own, 0), 15):.1f}" for own in found)]


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    print(markdown(HEADER, [row(folder, name) for name in NIST]))
