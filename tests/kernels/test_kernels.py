"""Each kernel against the NumPy expression, or the exact sum, that it stands for."""

import math
import os
import pickle
import platform
import subprocess
import sys
from fractions import Fraction

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from streamreg.kernels import extended
from streamreg.kernels.columns import TILE, Columns, Decimals, Selection
from streamreg.kernels.grouping import Packed, group
from streamreg.kernels.hashing import Numbering
from streamreg.kernels.logistic import logit_terms
from streamreg.kernels.merging import add_shifted
from streamreg.kernels.pooled import sum_pooled
from streamreg.kernels.products import choose_origin, sum_dense, sum_logs
from streamreg.kernels.scatter import count_rows, sum_scattered
from streamreg.kernels.triangle import LEAST_EIGENVALUE, well_conditioned
from streamreg.statistics.labels import Index, Labels, unite
from tests.reference import exact_products

TYPES = ["f8", "f4", "i8", "i4", "f2", "i2", "u1", "u4", "u8", "?"]


def mixed_columns(rng, count, rows):
    """Columns of every type, some of them strided, and all read-only like Arrow's."""
    arrays = []
    for at in range(count):
        values = rng.normal(size=2 * rows) * 20
        kind = np.dtype(TYPES[at % len(TYPES)])
        values = {"u": np.abs(values), "b": values > 0}.get(kind.kind, values).astype(kind)
        arrays.append(values[::2] if at % 3 == 2 else values[:rows])
        arrays[-1].flags.writeable = False
    return arrays


def shifted(arrays, origin):
    return np.array([np.ones(len(arrays[0])), *arrays], float) - origin[:, None]


def dense(arrays, origin, may_round, ids=None, rows=None):
    rows = rows or Selection(len(arrays[0]))
    ids = np.zeros(rows.size, "i4") if ids is None else np.asarray(ids, "i4")
    columns, sums = Columns(arrays), np.zeros((ids.max() + 1, math.comb(len(origin) + 1, 2), 2))
    sum_dense(columns, origin, rows, ids, may_round, sums)
    return sums


def error(sums, z, weights=None, pairs=None):
    """The worst gap of double-doubles from the exact products, over the columns' norms."""
    exact = exact_products(z, weights)
    norms = np.sqrt(exact.diagonal().astype(float)) + 1e-300
    pairs = np.triu_indices(len(z)) if pairs is None else pairs
    return max(
        abs(Fraction(high) + Fraction(low) - exact[i, j]) / norms[i] / norms[j]
        for (high, low), i, j in zip(sums, *pairs, strict=True)
    )


@pytest.mark.parametrize("rows", [1, 31, 33, TILE, 2 * TILE + 1])
@pytest.mark.parametrize("count", [1, 5, 12])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("may_round", "bound"), [(True, 1e-14), (False, 1e-28)])
def test_sum_dense(rows, count, weighted, may_round, bound):
    rng = np.random.default_rng(rows)
    arrays, weights = mixed_columns(rng, count, rows), rng.random(rows) if weighted else None
    origin = np.zeros(count + 1)
    sums = dense(arrays + [weights] * weighted, origin, may_round)
    assert error(sums[0], shifted(arrays, origin), weights) < bound


@pytest.mark.parametrize("share", [1, 0.5])
@pytest.mark.parametrize("cells", [1, 3])
def test_decimals_give_the_bits_of_their_nearest_floats(share, cells):
    rng = np.random.default_rng(0)
    words = rng.integers(-(10**15), 10**15, (3, 2000, 2))
    digits = [words[0, :, 0], words[1, :, 0], words[2, :, 0].copy()]
    scales, origin = [0, 22, 2], np.array([0, 0, 1e-8, 0])
    floats = [
        np.array([float(Fraction(value, 10**scale)) for value in column.tolist()])
        for column, scale in zip(digits, scales, strict=True)
    ]
    rows = Selection.where(rng.random(2000) < share)
    ids = rng.integers(cells, size=rows.size)
    found = dense(list(map(Decimals, digits, scales, strict=True)), origin, True, ids, rows)
    assert np.array_equal(found, dense(floats, origin, True, ids, rows))


def test_sum_dense_of_more_columns_than_a_panel_in_several_cells():
    rng = np.random.default_rng(0)
    arrays, origin = mixed_columns(rng, 261, 3000), np.r_[0, rng.integers(-3, 3, 261)].astype(float)
    positions = rng.permutation(3000)[:2500].astype("i4")
    sums = dense(arrays, origin, True, np.repeat([0, 1], [1100, 1400]), Selection(2500, positions))
    for cell, rows in enumerate(np.split(positions, [1100])):
        z = shifted(arrays, origin)[:, rows]
        norms = np.linalg.norm(z, axis=1)
        upper = np.triu_indices(len(z))
        gaps = sums[cell].sum(axis=1) - (z @ z.T)[upper]
        assert np.abs(gaps / np.outer(norms, norms)[upper]).max() < 1e-14


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("ordered", [False, True])
def test_each_cell_gets_the_precision_that_it_needs(weighted, ordered):
    rng = np.random.default_rng(0)
    ids = rng.choice(4, 4000, p=[0.7, 0.25, 0.049, 0.001])
    ids = np.sort(ids) if ordered else ids
    z, weights = rng.normal(size=(3, 4000)), rng.random(4000) if weighted else np.ones(4000)
    z[2, ids == 1] = z[0, ids == 1] + 1e-4 * z[2, ids == 1]
    sums = dense([*z, *[weights] * weighted], np.zeros(4), True, ids)
    columns = shifted(z, np.zeros(4))
    errors = [error(sums[c], columns[:, ids == c], weights[ids == c]) for c in range(4)]
    assert 1e-20 < errors[0] < 1e-14
    assert max(errors[1:]) < 1e-28


@pytest.mark.parametrize(("part", "least", "most"), [(1, 1e-20, 1e-14), (1e-3, 0, 1e-28)])
def test_float64_is_kept_only_for_a_well_conditioned_run(part, least, most):
    z = np.random.default_rng(0).normal(size=(7, 700))
    z[-1] = z[0] + part * z[-1]
    origin = np.zeros(8)
    assert least <= error(dense(z, origin, True)[0], shifted(z, origin)) < most


@pytest.mark.parametrize("width", [3, 4, 6, 41])
@pytest.mark.parametrize("least", [0.9e-4, 1.1e-4])
def test_the_condition_is_judged_by_the_least_eigenvalue(width, least):
    rng = np.random.default_rng(width)
    correlations = np.corrcoef(rng.normal(size=(width, width)))  # singular
    scales = 10 ** rng.uniform(-5, 5, width)
    products = ((1 - least) * correlations + least * np.eye(width)) * np.outer(scales, scales)
    sums = np.outer(np.pad(products, (0, 1))[np.triu_indices(width + 1)], [1, 0])
    judge = numba.njit(lambda sums, factor: well_conditioned(sums, sums, factor))
    assert judge(sums, np.full((width + 1, width + 1), np.nan)) == (least > LEAST_EIGENVALUE)


@pytest.mark.parametrize("weighted", [False, True])
def test_sum_scattered(weighted):
    rng = np.random.default_rng(0)
    arrays, weights = mixed_columns(rng, 4, 1500), rng.random(1500) if weighted else np.ones(1500)
    positions = Selection.where(rng.random(1500) < 0.9).positions
    ids = rng.integers(9, size=len(positions), dtype="i4")
    columns, origin = Columns(arrays + [weights] * weighted), np.array([0, 0, 0, 3.0, -1])
    pairs = np.array([[0, 0, 1, 1, 3], [0, 4, 1, 2, 4]])
    sums = np.zeros((9, 5, 2))
    sum_scattered(columns, origin, Selection(len(ids), positions), ids, pairs, sums)
    for cell in range(9):
        rows = positions[ids == cell]
        assert error(sums[cell], shifted(arrays, origin)[:, rows], weights[rows], pairs) < 1e-28


def pooled(arrays, origin, ids, rows=None):
    columns = Columns(arrays)
    keys = Packed.of([ids], Selection(len(ids)), [int(ids.max()) + 1])
    return sum_pooled(columns, origin, rows or Selection(len(ids)), keys)


@pytest.mark.parametrize(("count", "cells"), [(1, 1), (4, 3), (9, 150)])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("share", [1, 0.9])
def test_sum_pooled(count, cells, weighted, share):
    rng = np.random.default_rng(0)
    arrays, weights = mixed_columns(rng, count, 3001), rng.random(3001) ** weighted
    rows, origin = Selection.where(rng.random(3001) < share), np.r_[0.0, 2, np.zeros(count - 1)]
    ids = np.minimum(rng.integers(2 * cells, size=rows.size, dtype="i4"), cells - 1)
    whole, used, by_cell = pooled(arrays + [weights] * weighted, origin, ids, rows)
    assert np.array_equal(used, np.arange(cells))
    z, weights = np.array([rows.take(part) for part in shifted(arrays, origin)]), rows.take(weights)
    assert error(whole[0], z, weights) < 1e-14
    linear = np.array([np.zeros(count + 1, int), np.arange(count + 1)])
    for cell in {0, cells - 1}:
        assert error(by_cell[cell], z[:, ids == cell], weights[ids == cell], linear) < 1e-14
    for j in range(count + 1):
        gap = sum(map(Fraction, by_cell[:, j].ravel())) - sum(map(Fraction, whole[0, j]))
        assert abs(gap) < 1e-28 * np.abs(by_cell[:, j]).sum()


@pytest.mark.parametrize(
    ("between", "part", "is_kept"), [(1, 1, True), (1e3, 1, False), (0, 1e-3, False)]
)
def test_pooled_sums_are_kept_only_if_digits_are_safe_within_cells(between, part, is_kept):
    rng = np.random.default_rng(0)
    ids, (x, noise) = rng.integers(5, size=3000, dtype="i4"), rng.normal(size=(2, 3000))
    found = pooled([x, between * ids + 2 * x + part * noise], np.zeros(3), ids)
    assert (found is not None) == is_kept


@pytest.mark.skipif(platform.machine() != "x86_64", reason="The features are those of x86.")
def test_sums_with_the_narrowest_vectors(tmp_path):
    narrow = {
        "NUMBA_CPU_NAME": "x86-64",
        "NUMBA_CPU_FEATURES": "+sse2",
        "NUMBA_CACHE_DIR": tmp_path,
    }
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "test_sum_"]
    subprocess.run(command, env=os.environ | narrow, check=True)


@pytest.mark.parametrize("spread", [0.01, 3, 200])
def test_sum_logs(spread):
    values = np.exp(spread * np.random.default_rng(0).uniform(-3, 3.5, 5000))
    assert sum_logs(values) == pytest.approx(math.fsum(np.log(values)), rel=1e-13)


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_selection(share):
    keep = np.random.default_rng(0).random(100) < share
    np.testing.assert_array_equal(Selection.where(keep).take(np.arange(100)), np.flatnonzero(keep))


def test_add_shifted_gives_the_sums_about_the_new_origin():
    z = 1e9 + np.random.default_rng(0).normal(size=(3, 200))
    old, new = np.array([0, z[0, 0], z[1, 0], 0]), np.array([0, 0, z[1, 7], 0])
    sums, pairs = (
        dense(z, old, False, np.repeat(range(3), [50, 70, 80])),
        np.array(np.triu_indices(4)),
    )
    total = np.zeros((2, 10, 2))
    add_shifted(
        total, np.array([1, 0, 1], "i4"), sums, np.arange(10), pairs, np.arange(4), old, new
    )
    assert error(total[0], shifted(z, new)[:, 50:120]) < 1e-28
    assert error(total[1], shifted(z, new)[:, np.r_[:50, 120:200]]) < 1e-28


def test_an_origin_is_chosen_only_where_subtracting_it_is_exact():
    near = np.linspace(100, 199, 2000)
    late, gap = np.r_[near[:-1], 201], np.r_[near[:-1], np.nan]
    columns = Columns([near, -near, late, gap, near - 100])
    assert choose_origin(columns, 6, Selection(2000)).tolist() == [0, 100, -100, 0, 0, 0]
    rows = Selection.where(np.arange(2000) < 1999)
    assert choose_origin(columns, 6, rows).tolist() == [0, 100, -100, 100, 100, 0]


@given(st.floats(-1e100, 1e100), st.floats(-1e100, 1e100))
def test_two_sum_loses_nothing(a, b):
    assert sum(map(Fraction, extended.two_sum(a, b))) == Fraction(a) + Fraction(b)


KEYS = {
    "dense": np.arange(-3, 4),
    "gaps": np.arange(0, 90, 7, dtype="i4"),
    "sparse": np.arange(700) * 10**9,
    "adjacent beyond float64": 2**62 + np.arange(5),
    "extreme": np.array([-(2**63), -1, 0, 2**63 - 1]),
    "narrow": np.array([0, 255], "u1"),
}


@pytest.mark.parametrize("first", KEYS)
@pytest.mark.parametrize("second", [None, "dense", "extreme"])
@pytest.mark.parametrize("share", [1, 0.5])
def test_group(first, second, share):
    rng = np.random.default_rng(0)
    keys = [rng.choice(KEYS[name], 1300) for name in filter(None, [first, second])]
    rows = Selection.where(rng.random(1300) < share)
    selected = np.array([rows.take(key) for key in keys], "i8")
    ids, cells = group(keys, rows)
    np.testing.assert_array_equal(cells[:, ids], selected)
    assert cells.shape == np.unique(selected, axis=1).shape


def test_numbering_keeps_its_numbers_as_it_grows():
    rng, numbering, seen = np.random.default_rng(0), Numbering(2), []
    for size in (3, 5000, 40_000):
        keys = rng.integers(-150, 150, (2, size)) * 2**55
        seen.append((keys, numbering.number(list(keys), Selection(size))))
    for keys, ids in seen:
        np.testing.assert_array_equal(numbering.cells[:, ids], keys)
    assert numbering.cells.shape == np.unique(np.hstack([k for k, _ in seen]), axis=1).shape


def test_count_rows():
    ids, counts = np.random.default_rng(0).integers(7, size=100, dtype="i4"), np.zeros(7)
    count_rows(ids, counts)
    np.testing.assert_array_equal(counts, np.bincount(ids))


def test_labels_are_united_by_exact_value():
    parts = [Labels(np.array([1, 2**53 + 1])), Labels(np.array([2, 0, 1]), [1.0, 0.5, 2.0**53])]
    keys, vocabulary = unite(parts)
    assert [vocabulary[key] for key in keys] == [1, 2**53 + 1, 2**53, 1, 0.5]
    assert len(vocabulary) == 4


@pytest.mark.parametrize("known", [[3], [2, 3, 5], [-(2**63), 3, 2**63 - 1], [0.5, 3]])
@pytest.mark.parametrize("kind", ["i1", "u1", "i8"])
def test_lookup(known, kind):
    keys = np.array([3, 0, 5, 127, 2], kind)
    array = np.array(known, object if 0.5 in known else "i8")
    expected = [known.index(key) if key in known else -1 for key in keys.tolist()]
    assert Index(array).find(Labels(keys)).tolist() == expected


def test_a_numbering_of_small_and_huge_keys_pickles_with_its_numbers():
    keys = np.random.default_rng(0).choice([3, 70_000, -5, 2**40, 9, 2**25], 2000)
    numbering = Numbering(1)
    ids = numbering.number([keys], Selection(2000))
    copy = pickle.loads(pickle.dumps(numbering))
    np.testing.assert_array_equal(copy.cells[0, ids], keys)
    np.testing.assert_array_equal(copy.number([keys], Selection(2000)), ids)


def test_logit_terms_keep_their_digits_in_both_tails():
    eta = np.concatenate([np.linspace(-290, 290, 4001), np.random.default_rng(0).normal(size=999)])
    for y in (0.0, 1.0):
        sign = 2 * y - 1
        expected = [
            2 * np.logaddexp(0, -sign * eta),
            sign * expit(-sign * eta),
            expit(eta) * expit(-eta),
        ]
        np.testing.assert_allclose(logit_terms(np.full(len(eta), y), eta, 300.0), expected, 2e-15)
