"""Pure noise gives p-values near uniform, NaN or a caveat, on designs drawn to be awkward."""

from contextlib import suppress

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
    {"cov_type": "HAC", "time": "turn", "unit": "a", "maxlags": 3},
    {"cov_type": "DK", "time": "b", "maxlags": 1},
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
    rows["turn"] = rows.groupby("a").cumcount()
    rows["post"] = (rows.b >= periods // 2) * 1.0
    rows["did"], rows["d"] = rows.post * rows.treated, rng.choice([0.05, 1]) * rows.z + rows.u
    noise = rng.normal(size=(len(RESPONSES), size)) / np.sqrt(rows.w.to_numpy())
    return rows.assign(**dict(zip(RESPONSES, noise, strict=True)))


def uncaveated_pvalues(options):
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
    return uncaveated


@pytest.mark.parametrize("options", COVARIANCES, ids=str)
def test_noise_is_not_significant(options):
    uncaveated = uncaveated_pvalues(options)
    # With few clusters in two ways, tests err on the side of caution.
    least = 0.01 if isinstance(options.get("cluster"), list) else 0.02
    assert least < (uncaveated < 0.05).mean() < 0.11
    assert 0.42 < (uncaveated < 0.5).mean() < 0.6


def test_three_ways_of_few_clusters_err_on_the_side_of_caution():
    """The factor of the fewest clusters applies to all, and variances that cancel are left out."""
    uncaveated = uncaveated_pvalues({"cluster": ["a", "region^b", "turn"]})
    assert 0.01 < (uncaveated < 0.05).mean() < 0.11
    assert (uncaveated < 0.5).mean() < 0.5


@pytest.mark.parametrize(
    ("options", "units"),
    [({"cov_type": "HAC"}, 1), ({"cov_type": "HAC", "unit": "u"}, 12), ({"cov_type": "DK"}, 12)],
    ids=["one series", "within units", "DK"],
)
def test_noise_is_not_significant_where_bartletts_weights_are_weakest(options, units):
    """Long lags, few periods, short events and one treated unit."""
    rng, responses = np.random.default_rng(0), [f"y{k}" for k in range(8)]
    events = ["1 <= t < 3", "2 <= t < 40", "u == 0 and t >= 3", "u == 0 and 2 <= t < 5", "t"]
    pvalues = []
    for periods, lags in (6, 1), (6, 9), (150, 3), (150, 60), (150, 1000):
        u, t = np.divmod(np.arange(units * periods), periods)
        for event in events:
            noise = pd.DataFrame(rng.normal(size=(len(t), len(responses))), columns=responses)
            rows = noise.assign(u=u, t=t).eval(f"d = {event}").astype(float)
            formula = f"{' + '.join(responses)} ~ d{' | u' * (units > 1)}"
            fits = sr.ols_many(formula, rows, time="t", maxlags=lags, **options)
            pvalues += [fit.pvalues.iloc[-1] for fit in fits.values()]
    tested = np.array(pvalues)[~np.isnan(pvalues)]
    assert len(tested) > 60
    assert tested.min() > 1e-4
    assert (tested < 0.05).mean() < 0.15


@pytest.mark.parametrize(("cov_type", "units"), [("HAC", 1), ("DK", 3)])
@pytest.mark.parametrize("start", [0, 90, 95, 1959])
def test_an_event_within_the_lags_has_no_test_wherever_it_falls(cov_type, units, start):
    """No row or period has a leverage above 1/40."""
    t = np.arange(2000).repeat(units)
    rows = {"t": t, "y": np.random.default_rng(start).normal(size=len(t))}
    rows["event"] = (start <= t) & (t < start + 40)
    fit = sr.ols("y ~ I(1 * event)", rows, cov_type=cov_type, time="t", maxlags=100)
    assert np.isnan(fit.pvalues.iloc[1])
    assert "time windows cannot support" in " ".join(fit.notes)


def test_noise_is_not_significant_under_crv3_or_the_wild_bootstrap():
    rng, pvalues = np.random.default_rng(0), []
    for terms in ["by_cluster", "skewed | a", "x + did | a + b", "x + treated"] * 6:
        formula = f"{' + '.join(RESPONSES)} ~ {terms}"
        for fit in sr.ols_many(formula, draw_rows(rng), weights="w", cluster="a").values():
            name = fit.params.index[-1]
            pvalues.append([fit.wild_bootstrap(name, reps=99).pvalue, np.nan])
            with suppress(sr.StreamregError):  # One cluster may decide a coefficient.
                pvalues[-1][1] = fit.get_robustcov_results("CRV3", cluster="a").pvalues[name]
    for found in np.transpose(pvalues):
        tested = found[~np.isnan(found)]
        assert len(tested) > 80
        assert tested.min() > 1e-4
        assert (tested <= 0.05).mean() < 0.1
