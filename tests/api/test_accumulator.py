import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import pandas as pd
import pytest

import streamreg as sr
from streamreg.design import limits
from streamreg.design.scan import Summarise
from streamreg.passes import Runner
from tests.reference import assert_same, in_memory, refused, split, write

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {"y": RNG.normal(1e3, 1, 60), "x": RNG.uniform(50, 60, 60), "w": RNG.uniform(1, 2, 60)}
).assign(g=list("abc") * 20)
FORMULA = "y ~ np.log(x) + x:g"


def holding(data=DATA, formula=FORMULA, **options):
    return sr.Accumulator(formula, **options).update(data)


@pytest.mark.parametrize("weights", [None, "w"])
def test_the_sums_are_unshifted_and_named(weights):
    held = holding(iter(split(DATA, [1, 25])), weights=weights)
    model = in_memory(FORMULA, DATA, weights).model
    a, x, w = model.exog, model.endog, model.weights
    assert list(held.ata.index) == list(held.ata) == list(held.atx.index) == model.exog_names
    np.testing.assert_allclose(held.ata, a.T * w @ a, rtol=1e-14)
    np.testing.assert_allclose(held.atx, a.T * w @ x, rtol=1e-14)
    np.testing.assert_allclose([held.sum_x, held.sum_x2], [sum(w * x), w * x @ x], rtol=1e-14)
    assert held.n == 60


def test_adding_changes_neither_side_and_empty_adds_nothing():
    first, second, empty = holding(DATA[:25]), holding(DATA[25:]), sr.Accumulator(FORMULA)
    total = sum([empty, first, holding(DATA[:0]), second, empty])
    assert_same(total.result(), in_memory(FORMULA, DATA))
    (first + empty).update(DATA)
    assert (first.n, second.n, empty.n, (empty + empty).n) == (25, 35, 0, 0)


def test_a_result_does_not_follow_later_updates():
    held = holding(DATA[:25])
    fit = held.result()
    held.update(DATA[25:])
    assert_same(fit, in_memory(FORMULA, DATA[:25]))


def test_it_pickles_without_loss_and_without_rows():
    held = holding(DATA[:25], filter="x > 51")
    twin = pickle.loads(pickle.dumps(held))
    assert twin.update(DATA[25:]).result().to_dict() == held.update(DATA[25:]).result().to_dict()
    sizes = [len(pickle.dumps(holding(pd.concat([DATA] * copies)))) for copies in (1, 500)]
    assert sizes[1] < 1.1 * sizes[0]


def interrupted():
    yield DATA
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    "bad",
    [
        lambda: [DATA, DATA.assign(x=0.0)],
        lambda: DATA.drop(columns="g"),
        lambda: DATA.assign(g=1),
        lambda: pd.concat([DATA] * 100).assign(g=[f"id{n}" for n in range(6000)]),
        interrupted,
    ],
    ids=["log of zero", "absent", "another kind", "identifier", "interrupt"],
)
def test_a_failed_update_changes_nothing(bad):
    held = holding()
    before = held.result().to_dict()
    with pytest.raises((sr.StreamregError, KeyboardInterrupt)):
        held.update(bad())
    assert held.result().to_dict() == before


def test_a_failed_update_neither_fixes_kinds_nor_claims_the_file(tmp_path):
    held, path = sr.Accumulator(FORMULA), write(tmp_path / "a.parquet", DATA.assign(x=0.0, g=1))
    with refused("no finite value"):
        held.update(path)
    assert_same(held.update(write(path, DATA)).result(), in_memory(FORMULA, DATA))


def test_rows_that_are_all_left_out_fix_no_kinds():
    blank = holding(DATA.assign(g=np.nan))
    for held in (blank + holding(), holding() + blank, blank.update(DATA)):
        assert_same(held.result(), in_memory(FORMULA, DATA))
        assert held.result().missing == {"g": 60}


def test_a_column_of_the_filter_that_starts_as_nulls_gets_its_kind_later():
    first = holding(DATA[:30].assign(note=None), filter="note is None")
    later = DATA[30:].assign(note=[None, "void"] * 15)
    assert (first + holding(later, filter="note is None")).update(later).n == 60
    assert first.update(later).n == 45


def test_a_file_is_held_once(tmp_path):
    path = write(tmp_path / "a.parquet", DATA)
    (tmp_path / "link.parquet").symlink_to(path)
    held = holding(path)
    for again in (path, tmp_path, tmp_path / "link.parquet", [DATA, path]):
        with refused("already holds .*a.parquet"):
            held.update(again)
    with refused("already holds .*a.parquet"):
        held + holding(tmp_path)
    assert held.n == 60


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {"formula": "y ~ x"}),
        ({}, {"weights": "w"}),
        ({"weights": "w"}, {"frequency": "ww"}),
        ({"weights": "w w"}, {"weights": "ww"}),
        ({"filter": "g != 'a '"}, {"filter": "g != 'a'"}),
        ({}, {"cov_type": "HC1"}),
    ],
)
def test_other_definitions_are_not_added(ours, theirs):
    data = DATA.assign(**{"w w": 1, "ww": 2})
    for other in (holding(data, **theirs), sr.Accumulator(**{"formula": FORMULA} | theirs)):
        with refused("cannot be added"):
            holding(data, **ours) + other


def test_other_columns_are_not_added_but_other_spacing_is():
    with refused("'g' is text in one and numbers in the other"):
        holding() + holding(DATA.assign(g=1))
    with refused("stands for other columns"):
        holding(formula="y ~ .") + holding(DATA[["y", "x"]], "y ~ .")
    assert (sr.Accumulator("y~x") + holding(formula="y ~ x") + holding(formula="y~ x")).n == 120


def test_the_first_data_fixes_what_the_dot_stands_for():
    fit = holding(DATA[["y", "x"]][:30], "y ~ .").update(DATA[30:]).result()
    assert_same(fit, in_memory("y ~ x", DATA))


def test_no_rows_give_no_result():
    with refused("no rows yet"):
        sr.Accumulator(FORMULA).result()
    with refused("no usable rows"):
        holding(DATA[:0]).result()


def test_a_partition_key_has_the_kind_that_it_has_over_all_the_files(tmp_path):
    paths = [write(tmp_path / f"k={k}" / "a.parquet", DATA[at::3]) for at, k in enumerate("1x2")]
    formula = "y ~ x + C(k)"
    expected = sr.ols(formula, tmp_path)
    one, letter, two = (holding(path, formula) for path in paths)
    for total in (one + letter + two, letter + (one + two), one.update(paths[1]).update(paths[2])):
        assert_same(total.result(), expected)
    with refused("'k' is not a number for .*k=x"):
        holding(paths[0], "y ~ x + k").update(paths[1])


def test_threads_lose_no_rows_and_readers_see_whole_updates():
    total, batches = sr.Accumulator(FORMULA), split(pd.concat([DATA] * 20), range(12, 1200, 12))

    def add(batch):
        total.update(batch, scheduler="sync")
        return pickle.loads(pickle.dumps(total)).n, copy.deepcopy(total).n

    with ThreadPoolExecutor(4) as pool:
        assert not np.any(np.array(list(pool.map(add, batches))) % 12)
    assert_same(total.result(), in_memory(FORMULA, pd.concat([DATA] * 20, ignore_index=True)))


def at_once(total, datas, monkeypatch):
    """The errors of some updates, none of which ends its pass before all have begun theirs."""
    barrier, run, passes = threading.Barrier(len(datas), timeout=30), Runner.run, count()

    def meeting(*arguments):
        if next(passes) < len(datas):
            barrier.wait()
        return run(*arguments)

    monkeypatch.setattr(Runner, "run", meeting)
    with ThreadPoolExecutor(len(datas)) as pool:
        futures = [pool.submit(total.update, data) for data in datas]
    return [str(future.exception()) for future in futures if future.exception()]


def test_a_file_that_two_threads_add_counts_once(tmp_path, monkeypatch):
    total, path = sr.Accumulator(FORMULA), write(tmp_path / "a.parquet", DATA)
    (error,) = at_once(total, [path, path], monkeypatch)
    assert "already holds" in error
    assert total.n == 60


def test_threads_that_bring_the_first_rows_agree_on_one_design(monkeypatch):
    total = sr.Accumulator("y ~ .")
    assert not at_once(total, [DATA[["y", "x", "w"]], DATA[["w", "x", "y"]]], monkeypatch)
    assert total.n == 120


def ids(first, count):
    """Rows in pairs, each of which has a text label of its own."""
    rng = np.random.default_rng(first)
    labels = [f"id{n}" for n in range(first, first + count)] * 2
    return {"y": rng.normal(size=2 * count), "x": rng.normal(size=2 * count), "id": labels}


def test_small_updates_leave_a_large_state_alone(monkeypatch):
    total, merge, sizes = holding(ids(0, 5000), "y ~ x | id"), Summarise.merge, []

    def measured(job, parts):
        sizes.append(sum(part.nobs for part in parts))
        return merge(job, parts)

    monkeypatch.setattr(Summarise, "merge", measured)
    batches = [ids(4900 + 5 * at, 5) for at in range(64)]
    for batch in batches:
        total.update(batch)
    assert sum(sizes) < 10 * 640
    expected = sr.ols("y ~ x | id", [ids(0, 5000), *batches])
    assert total.result().df_resid == expected.df_resid
    np.testing.assert_allclose(total.result().bse, expected.bse, rtol=1e-13)


def test_bits_do_not_depend_on_results_or_pickles_along_the_way():
    quiet, asked = (holding(ids(0, 300), "y ~ x | id") for _ in range(2))
    for at in range(12):
        quiet.update(ids(290 + 3 * at, 7))
        asked.update(ids(290 + 3 * at, 7)).result()
        asked = pickle.loads(pickle.dumps(asked))
    sums = [total._contents.state.moments.tables[0,].sums for total in (asked, quiet)]
    np.testing.assert_array_equal(*sums)
    assert asked.result().to_dict() == quiet.result().to_dict()


@pytest.mark.parametrize("formula", ["y ~ x | id", "y ~ x + id"])
def test_a_limit_is_refused_by_the_very_update_that_passes_it(formula, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LEVEL_SUMS", 3 * 210)
    monkeypatch.setattr(limits, "MAX_COLUMNS", 211)
    total = holding(ids(0, 200), formula)
    for first in [*range(10), *range(200, 210)]:  # Levels that come again count once.
        total.update(ids(first, 1))
    with refused("limit"):
        total.update(ids(210, 1))
    assert total.n == 440


def test_files_that_come_one_by_one_keep_their_order_and_their_keys(tmp_path):
    keys = ["1", "x", *range(2, 9)]
    parts = split(DATA, range(6, 54, 6))
    paths = [
        write(tmp_path / f"k={k}/a.parquet", part) for k, part in zip(keys, parts, strict=True)
    ]
    total = sr.Accumulator("y ~ x + C(k)", cov_type="HC1")
    for path in paths:
        total.update(path)
    for path in paths:
        with refused("already holds"):
            total.update(path)
    assert [file.path for file in total._contents.files.listed] == list(map(str, paths))
    expected = sr.ols("y ~ x + C(k)", paths, cov_type="HC1")
    pd.testing.assert_series_equal(total.result().bse, expected.bse, rtol=1e-12)
