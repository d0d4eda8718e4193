"""What a small update of an accumulator costs: ``python -m benchmarks.updates``.

Each batch has 100 rows. Times are means over many updates, so they include the occasional merge.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

import streamreg as sr
from benchmarks.table import markdown
from benchmarks.timing import timed
from benchmarks.workloads import SEED, Workload, normal
from streamreg.sklearn import LinearRegression

ROWS, UPDATES, ROUNDS = 100, 300, 3
FORMULA = "y ~ x0 + x1 + x2 + x3 + x4"
FILES = Workload("updates", partial(normal, columns=6), rows=ROWS * 12_000, files=12_000)

#: A name, what updates a model, and the batches for all rounds.
Case = tuple[str, Callable[[Any], object], Sequence[Any]]


def cases() -> Iterator[Case]:
    rng = np.random.default_rng(SEED)
    dicts = [normal(rng, ROWS, columns=6) for _ in range(UPDATES * ROUNDS)]
    for name, form in {
        "Record batch": pa.record_batch,
        "Dict": dict,
        "pandas": pd.DataFrame,
    }.items():
        yield name, sr.Accumulator(FORMULA).update(dicts[0]).update, list(map(form, dicts))

    arrays = [(np.column_stack(list(d.values())[1:]), d["y"]) for d in dicts]
    estimator = LinearRegression().fit(*arrays[0])
    yield "partial_fit", lambda batch: estimator.partial_fit(*batch), arrays
    yield "partial_fit, then coef_", lambda batch: estimator.partial_fit(*batch).coef_, arrays

    for levels in (1_000, 500_000):
        ids = pa.array([f"customer-{level}" for level in range(levels)])
        total = sr.Accumulator(f"{FORMULA} | id").update(normal(rng, levels, 6) | {"id": ids})
        batches = [d | {"id": ids.take(rng.integers(levels, size=ROWS))} for d in dicts]
        yield f"Dict, with {levels:,} text levels kept", total.update, batches

    paths = sorted(FILES.folder().iterdir())
    for kept in (10, 10_000):
        total = sr.Accumulator(FORMULA).update(paths[:kept])
        yield f"File, with {kept:,} files kept", total.update, paths[-UPDATES * ROUNDS :]


def seconds_each(update: Callable[[Any], object], batches: Sequence[Any]) -> float:
    rounds = (partial(list, map(update, batches[at::ROUNDS])) for at in range(ROUNDS))
    return min(timed(run).seconds for run in rounds) / UPDATES


def main() -> None:
    times = {name: seconds_each(update, batches) for name, update, batches in cases()}
    rows = ([name, f"{1e3 * s:.3f}", f"{ROWS / s:,.0f}"] for name, s in times.items())
    print(markdown(["Update", "Milliseconds", "Rows a second"], rows))


if __name__ == "__main__":
    main()
