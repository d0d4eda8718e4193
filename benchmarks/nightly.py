"""What a night's update costs beside a refit: ``python -m benchmarks.nightly``.

A year of daily files is saved without its last day, which an update of the folder then finds.
"""

import os
import shutil
import tempfile
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from numpy.random import Generator

import streamreg as sr
from benchmarks.table import markdown
from benchmarks.timing import Timing, best_of, timed
from benchmarks.workloads import SEED, Columns, Workload, normal
from streamreg.sources.files import FileFragment

FORMULA = "y ~ " + " + ".join(f"x{at}" for at in range(9))
ERRORS: dict[str, dict[str, Any]] = {
    "1,000 clusters": {"cluster": "shop"},
    "HC1": {"cov_type": "HC1"},
}


def sales(rng: Generator, rows: int) -> Columns:
    return normal(rng, rows, columns=10) | {"shop": rng.integers(1000, size=rows)}


YEAR = Workload("year", sales, rows=365 * 100_000, files=365)


def nightly(errors: dict[str, Any], scratch: Path) -> list[str]:
    files = sorted(YEAR.folder().iterdir())
    saved, updated = scratch / "saved.streamreg", scratch / "updated.streamreg"
    refit = best_of(partial(timed, partial(sr.ols, FORMULA, files, **errors)), 6, 3)
    saving = timed(partial(sr.Model.create(saved, FORMULA, **errors).update, files[:-1]))

    def update() -> Timing:
        model = sr.Model.open(shutil.copy(saved, updated))
        os.sync()  # or the update would wait for the copy to reach the disk
        return timed(lambda: (model.update(files[0].parent), model.result())[1])

    with patch.object(FileFragment, "read", autospec=True, side_effect=FileFragment.read) as read:
        update()
    opened = {file.path for call in read.call_args_list for file in call.args[0].files}
    added = best_of(update)
    np.testing.assert_allclose(added.result.bse, refit.result.bse, rtol=1e-8)
    times = f"{saving.seconds:.2f}", f"{refit.seconds:.2f}", f"{added.seconds:.3f}"
    share = f"1/{refit.seconds / added.seconds:.0f}"
    return [f"{updated.stat().st_size / 1e6:,.0f}", *times, share, str(len(opened))]


def named(counts: tuple[int, ...], scratch: Path) -> list[list[str]]:
    """The median time of 100 updates, each with 100 rows under a new name."""
    model, rows, lines = sr.Model.create(scratch / "named.streamreg", FORMULA), 0, []
    batch = sales(np.random.default_rng(SEED), 100)
    for count in counts:
        names = map(str, range(rows, rows := count + 50))
        times = [timed(partial(model.update, batch, name=name)).seconds for name in names]
        lines.append([f"{count:,}", f"{1e3 * np.median(times[-100:]):.1f}"])
    return lines


def main() -> None:
    lines = []
    for name, errors in ERRORS.items():
        with tempfile.TemporaryDirectory() as scratch:
            lines.append([name, *nightly(errors, Path(scratch))])
    header = ["Errors", "MB", "Save, s", "Refit, s", "Update and result, s", "Share", "Files read"]
    print(markdown(header, lines), end="\n\n", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        print(markdown(["Names held", "Named update, ms"], named((100, 10_000), Path(scratch))))


if __name__ == "__main__":
    main()
