"""Pure noise gives p-values near uniform, NaN or a caveat, on designs drawn to be awkward."""

import numpy as np
import pandas as pd
import pytest

import streamreg as sr
from streamreg.errors import Caveat

RESPONSES = [f"y{k}" for k in range(6)]
TERMS = [
    "x",
    "x + treated",
    "x + post * treated",
    "x + did | a + b",
    "x + did + C(a) + C(b)",
    "x + skewed + by_cluster",
    "x + C(tiny)",
    "x + skewed | a^post + b",
    "x + by_cluster | d ~ z",
    "x | b | d ~ z + skewed",
]
COVARIANCES = [
    {},
    {"cov_type": "HC0"},
    {"cov_type": "HC1"},
    {"cluster": "a"},
    {"cluster": "region"},
    {"cluster": ["a", "b"]},
    {"cov_type": "HAC", "time": "t", "maxlags": 8},
]


def draw_rows(rng):
    clusters, periods = rng.choice([3, 6, 12, 40]), rng.choice([2, 5, 12])
    shares = rng.lognormal(sigma=rng.choice([0, 1.5]), size=clusters)
    size = 3 * clusters * periods + 20
    a = np.append(
        np.arange(clusters), rng.choice(clusters, size - clusters, p=shares / shares.sum())
    )
    rows = pd.DataFrame(rng.normal(size=(size, 3)), columns=["x", "z", "u"]).assign(
        a=a,
        b=rng.integers(periods, size=size),
        t=np.arange(size),
        region=a // 2,
        treated=(a < rng.choice([1, 2, clusters // 2])) * 1.0,
        by_cluster=rng.normal(size=clusters)[a],
        skewed=rng.lognormal(sigma=2, size=size),
        tiny=np.minimum(rng.geometric(0.6, size), 6),
        w=rng.lognormal(sigma=rng.choice([0, 1]), size=size),
    )
    rows["post"] = (rows.b >= periods // 2) * 1.0
    rows["did"], rows["d"] = rows.post * rows.treated, rng.choice([0.05, 1]) * rows.z + rows.u
    noise = rng.normal(size=(len(RESPONSES), size)) / np.sqrt(rows.w.to_numpy())
    return rows.assign(**dict(zip(RESPONSES, noise, strict=True)))


@pytest.mark.parametrize("options", COVARIANCES, ids=str)
def test_noise_is_not_significant(options):
    rng, pvalues, uncaveated = np.random.default_rng(0), [], []
    for terms in TERMS * 5:
        formula = f"{' + '.join(RESPONSES)} ~ {terms}"
        for fit in sr.ols_many(formula, draw_rows(rng), weights="w", **options).values():
            caveats = " ".join(note for note in fit.summary().notes if isinstance(note, Caveat))
            found = {repr(name): p for name, p in fit.pvalues.drop(fit.not_estimable).items()}
            found["all terms together"] = fit.f_pvalue
            pvalues += found.values()
            if not ("may be weak" in caveats or " more" in caveats.replace("reject more", "")):
                uncaveated += [p for name, p in found.items() if name not in caveats]
    assert np.nanmin(pvalues) > 1e-10
    uncaveated = np.array(uncaveated)
    assert len(uncaveated) > 100
    assert uncaveated.min() > 1e-6
    # With few clusters in two ways, tests err on the side of caution.
    least = 0.01 if isinstance(options.get("cluster"), list) else 0.02
    assert least < (uncaveated < 0.05).mean() < 0.11
    assert 0.42 < (uncaveated < 0.5).mean() < 0.6
