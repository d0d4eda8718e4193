"""What an update says of its new rows, against the same found from the rows themselves."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.reference import in_memory, refused, write
from tests.store.samples import FORMULA, fill, fitted, rows


def frame(seeds):
    return pd.concat([rows(seed).to_pandas() for seed in seeds], ignore_index=True)


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"folds": 3}])
def test_rows_prediction_and_shifts(tmp_path, options):
    model, weights = fitted(tmp_path, **options), options.get("weights")
    fill(tmp_path / "data", [3])
    write(
        tmp_path / "data" / "4.parquet", rows(4, x=[None] * 5 + list(rows(4)["x"].to_numpy()[5:]))
    )
    changes = model.update()
    new = frame([3, 4]).drop(range(40, 45))
    before = in_memory(FORMULA, frame(range(3)), weights)
    after = in_memory(FORMULA, frame(range(5)).drop(range(160, 165)), weights)
    design = np.column_stack([np.ones(75), new.x, new.g == "b", new.g == "c"])
    squares = (new.y - design @ before.params.to_numpy()) ** 2 * (new.w if weights else 1)
    assert (changes.rows_added, changes.rows_left_out, changes.notices) == (75, 5, [])
    assert changes.predictions["y"].rmse == pytest.approx(np.sqrt(squares.mean()), rel=1e-10)
    assert changes.predictions["y"].previous_rmse == pytest.approx(np.sqrt(before.scale), rel=1e-10)
    assert changes.shifts == pytest.approx(((after.params - before.params) / after.bse).to_dict())


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ x | g"])
def test_new_levels_and_effects_are_judged_by_the_growth_of_the_residuals(tmp_path, formula):
    model, new = fitted(tmp_path, formula=formula), rows(3, levels="0bc")
    changes = model.update(new, name="new")
    before = in_memory(FORMULA, frame(range(3)))
    after = in_memory(FORMULA, pd.concat([frame(range(3)), new.to_pandas()], ignore_index=True))
    expected = np.sqrt((after.ssr - before.ssr) / 39)
    assert changes.predictions["y"].rmse == pytest.approx(expected, rel=1e-9)
    assert not changes.notices


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ x | g", "y ~ g | x ~ z"])
def test_a_file_in_other_units_or_without_rows_gets_a_notice(tmp_path, formula, caplog):
    model, data = fitted(tmp_path, formula=formula), tmp_path / "data"
    write(data / "large.parquet", rows(3, x=1000 * rows(3)["x"].to_numpy()))
    write(data / "null.parquet", rows(4, x=pa.nulls(40, pa.float64())))
    empty, worse = model.update().notices
    assert empty == f"No rows came from '{data}/null.parquet': values of 'x' are missing."
    assert worse.startswith(f"The rows of '{data}/large.parquet' fit far worse")
    assert caplog.messages == [empty, worse]


def test_the_rounding_of_an_exact_fit_is_no_cause_for_a_notice(tmp_path):
    model = fitted(tmp_path, formula="I(0.1 * x + 0.7 * z) ~ x + z")
    assert not model.update(rows(6, x=np.linspace(1e5, 1e6, 40)), name="far").notices


def test_an_update_that_leaves_the_default_errors_unavailable_says_so(tmp_path):
    model = fitted(tmp_path, cov_type="HC3")
    (tmp_path / "data" / "0.parquet").unlink()
    (notice,) = model.update(missing_files="keep").notices
    assert "cannot read archived ones" in notice
    fill(tmp_path / "data", [3])
    with refused("HC3.*0.parquet was archived. The result is as it was"):
        model.update()


def test_an_update_that_leaves_no_result_says_why(tmp_path):
    (notice,) = fitted(tmp_path).update(rows(3, levels="Ab"), name="typo").notices
    assert notice.startswith("The model no longer has a result. 'g' has levels")
