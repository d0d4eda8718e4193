"""Small seeded data for saved models, and the rule that they are held to."""

import numpy as np
import pyarrow as pa

import streamreg as sr
from tests.reference import assert_same, write

FORMULA = "y ~ x + g"


def rows(seed, size=40, levels="abc", **columns):
    rng = np.random.default_rng(seed)
    x, g = rng.normal(seed % 7, 1, size), rng.integers(len(levels), size=size)
    drawn = {
        "y": 1 + 2 * x + g + rng.normal(size=size),
        "x": x,
        "g": pa.array([levels[code] for code in g], pa.string()),
        "z": x + rng.normal(size=size),
        "w": rng.uniform(0.5, 2, size),
        "firm": rng.integers(8, size=size),
        "t": 1000 * seed + np.arange(size),
    }
    return pa.table(drawn | columns)


def fill(folder, seeds, **options):
    """A file for each seed, named after it."""
    return [write(folder / f"{seed}.parquet", rows(seed, **options)) for seed in seeds]


def fitted(tmp_path, seeds=range(3), formula=FORMULA, name="m", **options):
    """A model of the folder `data`, filled with files."""
    fill(tmp_path / "data", seeds)
    model = sr.Model.create(tmp_path / f"{name}.streamreg", formula, **options)
    model.update(tmp_path / "data")
    return model


def assert_fresh(model, data, formula=FORMULA, **options):
    assert_same(model.result(), sr.ols(formula, data, **options), rtol=1e-12)


def assert_holds(model, seeds):
    assert_fresh(model, [rows(seed) for seed in seeds])
