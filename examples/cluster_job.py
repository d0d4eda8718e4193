"""Fit on a Dask cluster, and keep the model current as files arrive.

    python examples/cluster_job.py

It starts two worker processes on this machine. For a real cluster, make the `Client` from its
address or from a dask-jobqueue or Kubernetes cluster, and name data that every worker can see.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client, LocalCluster

import streamreg as sr

FORMULA = "tip ~ fare + C(vendor)"


def write_month(folder: Path, month: int, rows: int = 250_000) -> None:
    """Simulated rides, with a tip of 15% and half a dollar more with the vendor VTS."""
    rng = np.random.default_rng(month)
    fare, vendor = rng.gamma(2.0, 6.0, rows), rng.choice(["CMT", "VTS"], rows)
    tip = 0.15 * fare + 0.5 * (vendor == "VTS") + rng.standard_normal(rows)
    table = pa.table({"tip": tip, "fare": fare, "vendor": vendor})
    pq.write_table(table, folder / f"{month:02}.parquet")


def main(home: Path) -> None:
    trips = home / "trips"
    trips.mkdir()
    for month in range(1, 7):
        write_month(trips, month)

    # The active client is used without being named. Workers read the files and merge the sums.
    fit = sr.ols(FORMULA, trips)
    print(fit.summary())
    on_threads = sr.ols(FORMULA, trips, scheduler="threads")
    print("\nThe same bits as on threads:", fit.params.equals(on_threads.params))

    # A saved model reads only new files, and resumes if the cluster is lost.
    model = sr.Model.create(home / "tips.streamreg", FORMULA)
    model.update(trips)
    write_month(trips, 7)
    model.update()
    print(f"With one more month: {model.result().nobs:,.0f} rows")


if __name__ == "__main__":  # Dask's worker processes import this file.
    loopback = "127.0.0.1:0"
    with (
        TemporaryDirectory() as scratch,
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=loopback,
            worker_dashboard_address=loopback,
        ) as cluster,
        Client(cluster),
    ):
        main(Path(scratch))
