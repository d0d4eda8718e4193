"""An event study, from a folder of files to a figure. It needs the plot extra.

Half of 200 regions raise a subsidy in 2016. In the simulated data it lifts their workers' log
wages by 0.02 at once, and by 0.02 more in each year after. One file holds each year.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import streamreg as sr

WORKERS, REGIONS, YEARS, START = 20_000, 200, range(2010, 2022), 2016


def write_panel(folder: Path) -> None:
    rng = np.random.default_rng(0)
    region, ability = rng.integers(REGIONS, size=WORKERS), rng.normal(size=WORKERS)
    workers = pd.DataFrame({"worker": range(WORKERS), "region": region, "treated": region % 2})
    folder.mkdir(parents=True, exist_ok=True)
    for year in YEARS:
        effect = 0.02 * max(year - START + 1, 0) * workers.treated
        noise = rng.normal(0, 0.05, REGIONS)[region] + rng.normal(0, 0.3, WORKERS)
        rows = workers.assign(year=year, log_wage=ability + 0.01 * (year - START) + effect + noise)
        rows[rng.random(WORKERS) < 0.9].to_parquet(folder / f"{year}.parquet", index=False)


def main() -> None:
    folder, figure = Path("data/wages"), Path("data/event_study.png")
    write_panel(folder)

    formula = "log_wage ~ i(year, treated, ref=2015) | worker + year"
    fit = sr.ols(formula, folder, cluster="region")
    print(fit.summary(), end="\n\n")

    # If the regions were on one path before the subsidy, the years before it show nothing.
    before = fit.f_test(regex="year::201[0-4]")
    print(f"Before {START}: F = {before.fvalue:.2f}, p = {before.pvalue:.2f}")

    fit.plot("event").savefig(figure, dpi=150)
    print(f"Wrote {figure}")


if __name__ == "__main__":
    main()
