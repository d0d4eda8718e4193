"""Large models are routine, input past a limit is refused, and no text runs as code."""

import builtins
import random
import tracemalloc
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

import streamreg as sr
from streamreg.design import limits, scan
from tests.reference import refused, split, write_split

RNG = np.random.default_rng(0)
NAMES = [f"x{number}" for number in range(1000)]
WIDE = pa.table({name: RNG.normal(size=1100) for name in ["y", *NAMES]})


def total(count):
    return f"({' + '.join(NAMES[:count])})"


@pytest.mark.parametrize("last", ["x999", "I(x999 * 1)"], ids=["plain sum", "expanded"])
def test_a_thousand_terms(last):
    fit = sr.ols(f"y ~ {' + '.join(NAMES[:-1])} + {last}", WIDE)
    y, *xs = (column.to_numpy() for column in WIDE.columns)
    expected = np.linalg.lstsq(np.column_stack([np.ones(len(y)), *xs]), y)[0]
    np.testing.assert_allclose(fit.params, expected, atol=1e-11)


def test_two_thousand_levels(tmp_path):
    rng = np.random.default_rng(1)
    g, (x, y) = np.sort(rng.integers(2000, size=60_000)), rng.normal(size=(2, 60_000))
    data = {"g": np.char.mod("store %04d", g), "x": x, "y": y}
    fit = sr.ols("y ~ 0 + g + x", write_split(tmp_path, data, [10, 25_000]))
    mean_x, mean_y = (np.bincount(g, values) / np.bincount(g) for values in (x, y))
    slope = (x - mean_x[g]) @ (y - mean_y[g]) / ((x - mean_x[g]) ** 2).sum()
    np.testing.assert_allclose(fit.params, [*(mean_y - slope * mean_x), slope], atol=1e-13)


@pytest.mark.parametrize("terms", ["name", "C(id)", "C(id / 3)", "C(id % 100):C(id // 100)"])
def test_an_identifier_is_refused_long_before_the_data_ends(terms):
    taken = []

    def batches():
        for start in range(0, 10**8, 50_000):
            taken.append(start)
            ids = pa.array(np.arange(start, start + 50_000))
            yield pa.table({"y": np.ones(50_000), "id": ids, "name": ids.cast(pa.string())})

    with refused("limit of 5,000 coefficients.*identifier"):
        sr.ols(f"y ~ {terms}", batches())
    assert len(taken) < 500


@pytest.mark.parametrize(
    ("fit", "options", "message"),
    [
        (sr.ols_by, {"by": "id"}, "groups of 'id' pass the limit.* 202 columns is 3,676"),
        (sr.lasso, {"folds": "id"}, "'id' has more values than the limit of 100 folds"),
    ],
)
def test_an_identifier_as_groups_is_refused_before_its_sums_are_made(fit, options, message):
    ids = np.arange(100_000)
    rows = pa.table({"id": ids} | dict.fromkeys(["y", *NAMES[:199]], np.sin(ids)))
    tracemalloc.start()
    try:
        with refused(message):
            fit("y ~ .", rows, **options)
        assert tracemalloc.get_traced_memory()[1] < 200e6  # The groups' sums would take 32 GB.
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize(
    ("limit", "each", "formula", "options"),
    [("MAX_GROUP_SUMS", 4**2, "y ~ x", {"by": "id"}), ("MAX_LEVEL_SUMS", 3, "y ~ x | id", {})],
)
def test_a_limit_counts_the_levels_of_all_batches(
    limit, each, formula, options, in_place, monkeypatch
):
    monkeypatch.setattr(limits, limit, 100 * each)
    monkeypatch.setattr(scan, "_LARGE_STATE", 0 if in_place else np.inf)
    ids = np.arange(1010) // 10
    *batches, last = split({"id": ids, "x": np.sin(ids), "y": np.cos(ids)}, [400, 1000])
    accumulator = sr.Accumulator(formula, **options).update(batches)
    with refused("pass the limit, which for . columns is 100"):
        accumulator.update(last)
    assert accumulator.n == 1000


def test_the_most_lags_with_many_levels():
    """A band of that width would take 20 GB. The same dummies, stored as numbers, need none."""
    rng = np.random.default_rng(3)
    g = rng.integers(20, size=120_000)
    rows = {"y": rng.normal(size=len(g)), "t": np.arange(len(g)), "g": g}
    rows |= {name: g == level for level, name in enumerate(NAMES[:19], 1)}
    hac = {"cov_type": "HAC", "time": "t", "maxlags": 10_000}
    coded, stored = (sr.ols(f"y ~ {terms}", rows, **hac) for terms in ("C(g)", total(19)))
    np.testing.assert_allclose(coded.bse, stored.bse, rtol=1e-9)


def test_only_levels_that_occur_count_towards_the_limit():
    rng = np.random.default_rng(2)
    rows = {name: 15 * rng.integers(2, size=100_000) for name in "abcd"}
    rows |= {name: rng.normal(size=100_000) for name in ["y", *NAMES[:8]]}
    assert len(sr.ols(f"y ~ C(a) * C(b) * C(c) * C(d) + {total(8)}", rows).params) == 24


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("x0 + " * 50_000 + "x1", "200,000 characters"),
        ("(" * 5000 + "x0" + ")" * 5000, "nest at most 100"),
        ("I(" + "-" * 5000 + "x0)", "Cannot (read|use)"),
        ("I(" + " + ".join(["x0"] * 20_000) + ")", "Cannot (read|use)"),
        ("*".join(NAMES[:40]), "limit of 5,000 terms"),
        (f"{total(30)}**30", "limit of 5,000 terms"),
        (f"{total(2)}**{'9' * 5000}", "Cannot read|limit"),
        (f"{total(30)}**(1 + 1)", "crosses the terms"),
        (f"{total(100)}:{total(100)}:{total(100)}", "limit of 5,000 terms"),
        (".**2", "limit of 5,000 terms"),
        (":".join(NAMES[:9]), "at most 8 variables"),
        ("poly(x0, 21, raw=True)", "from 1 to 20"),
        (":".join(f"poly({name}, 20, raw=True)" for name in NAMES[:8]), "limit of 5,000"),
        (f"I(x0 * {10**30})", "64 bits"),
        ("I(x0 * 9**9**9**9)", "no finite value"),
    ],
    ids=lambda text: text[:20],
)
def test_formulas_past_a_limit(terms, message):
    with refused(message) as refusal:
        sr.ols(f"y ~ {terms}", WIDE)
    assert len(str(refusal.value)) < 700


@pytest.mark.parametrize(
    "condition",
    ["not " * 5000 + "x0 > 0", "x0 + " * 30_000 + "x0 > 0", "(" * 500 + "x0 > 0" + ")" * 500],
    ids=["not", "sum", "brackets"],
)
def test_filters_past_a_limit(condition):
    with refused("Cannot use") as refusal:
        sr.ols("y ~ x0", WIDE, filter=condition)
    assert len(str(refusal.value)) < 700


def test_long_filters_are_routine():
    data = {"y": np.arange(9000.0), "id": np.arange(9000)}
    assert sr.ols("y ~ 1", data, filter=f"id in {list(range(0, 40_000, 2))}").nobs == 4500
    assert sr.ols("y ~ 1", data, filter=" or ".join(f"id == {n}" for n in range(900))).nobs == 900


CODE = [
    "open('ran', 'w')",
    "__import__('os').mkdir('ran')",
    'eval(\'open("ran", "w")\')',
    "np.save('ran', x)",
    "x.tofile('ran')",
    "x.__class__.__base__",
    "(lambda: open('ran', 'w'))()",
    "[open('ran', 'w') for _ in x]",
    'f\'{open("ran", "w")}\'',
]
COLUMNS = ["x", "k", "g", "b", "t", "zoned", "d", "span", "big", "none", "`a b`", "coded"]
CONSTANTS = ["0", "1", "2", "-1", "2.5", "1e999", "2**63", str(2**64 - 1), "True", "None", "'a'"]
CONSTANTS += ["'2024-03-31 02:30'", "'9999-01-01T00:00Z'", "np.pi", "[1, 'a']", "[]", "1j", "..."]
OPERATORS = "+ - * / // % ** < == != >= & | and or in is ^ : @".split()  # noqa: SIM905
CALLS = ["np.log({})", "I({})", "C({})", "abs({})", "isna({})", "hour({})", "({}).dt.year", "-{}"]
CALLS += ["not {}", "round({}, {})", "np.where({}, {}, {})", "poly({}, {}, raw=True)", "{{{}}}"]
CALLS += ["C({}, Treatment({}))", "C({}, levels={})", "({}).isin({})", "total_seconds({})"]
LITTER = [*"()[]{}`'\"\\~|.,#=%\n\0 é", "``", "%in%", "**", "\ud800"]


def random_expression(rng, depth):
    choice = rng.random()
    if depth == 0 or choice < 0.2:
        return rng.choice(rng.choices([COLUMNS, CONSTANTS, CODE], [30, 10, 1])[0])
    a, b, c = (random_expression(rng, depth - 1) for _ in range(3))
    return (
        f"({a} {rng.choice(OPERATORS)} {b})" if choice < 0.6 else rng.choice(CALLS).format(a, b, c)
    )


def damaged(rng, text):
    at = rng.randrange(len(text))
    return text[:at] + rng.choice(LITTER) + text[at + rng.randrange(2) :]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(2))
def test_fuzzed_text_gives_a_result_or_a_refusal_and_never_runs(seed, tmp_path, monkeypatch):
    def column(kind, step=1):
        return pa.array([None, *(n % 5 * step for n in range(39))]).cast(kind)

    data = {"y": np.sin(np.arange(40)), "x": np.cos(np.arange(40)), "a b": column(pa.float32())}
    data |= {"k": column(pa.int8()), "b": column(pa.bool_()), "big": column(pa.uint64(), 2**60)}
    data |= {"g": ["a", "b", None, "c"] * 10, "coded": column(pa.int64()).dictionary_encode()}
    data |= {"t": column(pa.timestamp("ns"), 10**17 + 1), "span": column(pa.duration("ms"))}
    data |= {"zoned": column(pa.timestamp("s", "Europe/Paris"), 10**8), "none": pa.nulls(40)}
    data = pa.table(data | {"d": column(pa.int32(), 400).cast(pa.date32())})

    evaluated, builtin_eval = [], builtins.eval
    monkeypatch.setattr(builtins, "eval", lambda *a: evaluated.append(a[0]) or builtin_eval(*a))
    monkeypatch.chdir(tmp_path)
    rng, outcomes = random.Random(seed), Counter()
    texts = CODE * 4 + [random_expression(rng, rng.randint(1, 3)) for _ in range(900)]
    for number, text in enumerate(texts):
        formula = ["y ~ x", f"y ~ {text}", f"y ~ x + I({text})", f"y ~ C({text}):x"][number % 4]
        condition = text if number % 4 == 0 else None
        if number > 4 * len(CODE) and rng.random() < 0.25:
            formula, condition = (
                (formula, damaged(rng, text)) if condition else (damaged(rng, formula), None)
            )
        try:
            str(sr.ols(formula, data, filter=condition))
            outcomes["result"] += 1
        except sr.StreamregError:
            outcomes["refusal"] += 1
        except Exception as error:
            pytest.fail(f"{formula!r} with filter {condition!r} raised {error!r}")
    assert min(outcomes["result"], outcomes["refusal"]) > 50
    assert not list(tmp_path.iterdir())
    assert not [code for code in evaluated if "ran" in str(code).split("'")]
