"""Write the model that pins the format: ``python -m tests.store.make_fixture``.

Once a version is released, its file is never written again.
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZIP_LZMA, ZipFile

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import streamreg as sr
from streamreg.store.migrations import FORMAT_VERSION

FOLDER = Path(__file__).parent
FORMULA = "y ~ x + z + g + x:g + C(year) | firm"
OPTIONS = {"weights": "w", "filter": "x > -0.9", "cluster": "firm"}


#: A model with each kind of thing that version 3 added.
KINDS = {
    "clusters": ("y ~ x + g", {"cluster": ["firm", "g^year"], "weights": "w"}),
    "fourth": ("y ~ x * g + z", {"cov_type": "HC1"}),
    "decay": ("y ~ x", {"by": "year", "half_life": 2, "window": 9}),
    "learned": ("y ~ scale(x) * g + poly(w, 2) + cr(z, df=3, constraints='center')", {}),
    "probit": ("I(y > 1) ~ x + I(firm == 3 and y > 1)", {"family": "binomial", "link": "probit"}),
    "poisson": ("I(abs(y) * (firm > 0)) ~ center(x) | firm", {"family": "poisson"}),
}


def year(number):
    """Rows by formula, since a random generator's stream may change between releases."""
    i = np.arange(60.0) + 60 * (number - 2020)
    x, z = np.sin(i), np.cos(3 * i)
    return pa.table(
        {
            "y": 2 * x - z + i % 3 + np.sin(i * i),
            "x": x,
            "z": pa.array(z, mask=i % 17 == 0),
            "g": np.array(["a", "b", "c"])[i.astype(int) % 3],
            "firm": i.astype(int) % 7,
            "w": 1 + i % 4,
        }
    )


def main():
    """A model with a removed, an archived and two held files, and a kept covariance."""
    root, storage = "memory://sales", fsspec.filesystem("memory")
    for number in range(2020, 2024):
        with storage.open(f"{root}/year={number}/part.parquet", "wb") as file:
            pq.write_table(year(number), file)
    path = FOLDER / f"version-{FORMAT_VERSION}.streamreg"
    model = sr.Model.create(path, FORMULA, overwrite=True, **OPTIONS)
    model.update(root)
    model.remove(f"{root}/year=2020")
    model.result()
    storage.rm(f"{root}/year=2021/part.parquet")
    model.update(missing_files="keep")
    with (
        TemporaryDirectory() as scratch,
        ZipFile(path.with_suffix(".zip"), "w", ZIP_LZMA) as archive,
    ):
        with storage.open(f"{root}/year=2021/part.parquet", "wb") as file:
            pq.write_table(year(2021), file)
        for name, (formula, options) in KINDS.items():
            model = sr.Model.create(Path(scratch, f"{name}.streamreg"), formula, **options)
            model.update([f"{root}/year={n}/part.parquet" for n in (2020, 2021)])
            archive.write(model.path, model.path.name)


if __name__ == "__main__":
    main()
