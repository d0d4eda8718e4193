import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix

import streamreg as sr
from streamreg.estimation.support import HIGH_LEVERAGE
from tests.reference import write_split


@pytest.mark.parametrize("levels", [4, 20, 60], ids=["dense", "sparse intersections", "sparse"])
def test_every_direction_of_high_leverage_is_found(levels, tmp_path):
    """Clusters of many sizes lie on both sides of the threshold, in sum and in one direction."""
    rng, count = np.random.default_rng(levels), 6000
    data = pd.DataFrame(rng.normal(size=(count, 2)), columns=["y", "x"]).assign(
        g=rng.integers(levels, size=count),
        a=(40 * rng.random(count) ** 2).astype(int),
        b=rng.integers(25, size=count),
        w=rng.uniform(0.5, 2, count),
    )
    data.loc[::50, "y"] = np.nan
    folder = write_split(tmp_path, data, [10, 2500])
    fit = sr.ols("y ~ x + C(g)", folder, cluster=["a", "b"], weights="w")
    data = data.dropna()
    basis, _ = np.linalg.qr(model_matrix("x + C(g)", data).to_numpy() * np.sqrt(data[["w"]].values))
    for way, support in zip("ab", fit._covariance.support, strict=True):
        blocks = (basis[data[way] == label] for label in data[way].unique())
        values = np.concatenate([np.linalg.eigvalsh(block.T @ block) for block in blocks])
        found = np.square(support.vectors).sum(axis=1)
        np.testing.assert_allclose(np.sort(found), np.sort(values[values > HIGH_LEVERAGE]), 1e-9)
    assert len(fit._covariance.support[0].vectors)
