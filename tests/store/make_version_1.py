"""Write ``version-1.zip``: a model of every kind in format version 1, its data and its results.

This runs only on a release that writes version 1, such as commit 5e623ed:
``PYTHONPATH=THAT_CHECKOUT python tests/store/make_version_1.py``. The archive is never made again.
"""

import json
import shutil
import tempfile
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import streamreg as sr

ARCHIVE = Path(__file__).with_name("version-1.zip")
PARTS = range(4)


@dataclass(frozen=True)
class Case:
    formula: str
    options: dict = field(default_factory=dict)
    #: A folder of the archive's data, or "named" for rows from memory.
    source: str = "parquet"
    #: The parts that were removed, and those whose files vanished and were kept.
    removed: tuple[int, ...] = ()
    archived: tuple[int, ...] = ()

    @property
    def counted(self):
        return [part for part in PARTS if part not in self.removed]


CASES = {
    "factors": Case("y ~ x * g + C(firm) + flag + C(since) + np.log(w)", {"filter": "x > -0.95"}),
    "weights": Case("y ~ x + z + g", {"weights": "w"}),
    "frequency": Case("y ~ x + z", {"frequency": "w"}),
    "float32": Case("y ~ a + b + total"),
    "HC1": Case("y ~ x + z + g", {"cov_type": "HC1"}),
    "HAC": Case("y ~ x + z", {"cov_type": "HAC", "time": "t", "maxlags": 2}),
    "clustered": Case("y ~ x + z", {"cluster": "firm"}),
    "effects": Case("y ~ x + z | firm + g", {"cluster": "firm"}),
    "instruments": Case("y ~ z | x ~ v + w", {"cov_type": "HC1"}),
    "groups": Case("y ~ x + z", {"by": "g"}),
    "folds": Case("y ~ x + z + v", {"folds": 3}),
    "named": Case("y ~ x + g", source="named"),
    "removed-and-archived": Case("y ~ x + g", removed=(0,), archived=(3,)),
    "numeric-key": Case("y ~ x + year", source="years"),
    "numeric-key-as-label": Case("y ~ x + C(year)", source="years"),
    "date-key": Case("y ~ x + day", {"filter": "day != '2024-01-01'"}, source="days"),
    "csv": Case("y ~ x + z + g + C(firm)", source="csv"),
    "delta": Case("y ~ x + g", source="delta", removed=(0,)),
    "delta-date-key": Case("y ~ x + day", source="delta"),
}


def rows(part):
    """Rows by formula, since a random generator's stream may change between releases."""
    i = np.arange(48) + 48 * part
    x, z = np.sin(i), np.cos(3 * i)
    a, b = (5 + x).astype(np.float32), (5 + z).astype(np.float32)
    return pa.table(
        {
            "y": 2 * x - z + i % 3 + part / 2 + np.sin(i * i),
            "x": x,
            "z": pa.array(z, mask=i % 17 == 0),
            "v": x + np.cos(i * i),
            "a": a,
            "b": b,
            "total": a + b,
            "g": np.array(["a", "b", "größe"])[i % 3],
            "firm": i % 11,
            "flag": i % 5 == 0,
            "since": [date(2020, 2, 28 + k) for k in i // 7 % 2],
            "w": 1 + i % 4,
            "t": i,
        }
    )


def keys(part):
    """The partition values of a part, with the kinds that version 1 gave them."""
    return {"year": 2020 + part, "day": f"2024-01-{part + 1:02}"}


def write_part(folder, source, part):
    """Add a part to the folder of a source."""
    if source == "delta":
        import deltalake

        table = rows(part).append_column("day", pa.repeat(date(2024, 1, part + 1), 48))
        deltalake.write_deltalake(folder, table, mode="append", partition_by=["day"])
        return
    path = Path(folder, name_of(source, part))
    path = path / "part.parquet" if "=" in path.name else path
    path.parent.mkdir(parents=True, exist_ok=True)
    (pyarrow.csv.write_csv if source == "csv" else pq.write_table)(rows(part), path)


def name_of(source, part):
    """The file or folder of a part, within its source."""
    if key := {"years": "year", "days": "day", "delta": "day"}.get(source):
        return f"{key}={keys(part)[key]}"
    return f"{part}.{source}"


def results(model, case):
    """The numbers that a model gives, by name."""
    if "by" in case.options:
        return {"params": model.groups().params.stack().to_list()}
    fit = model.result()
    found = {"names": list(fit.params.index), "params": list(fit.params), "bse": list(fit.bse)}
    found |= {"nobs": fit.nobs, "df_resid": fit.df_resid, "llf": fit.llf, "missing": fit.missing}
    return found | ({"lasso": list(model.lasso().params)} if "folds" in case.options else {})


def save(case, path, data):
    model = sr.Model.create(path, case.formula, **case.options)
    if case.source == "named":
        for part in PARTS:
            model.update(rows(part), name=name_of("named", part))
        return model
    # No model holds its author's folders. deltalake cannot read from memory://.
    root, storage = f"memory://{case.source}", fsspec.filesystem("memory")
    if case.source == "delta":
        root = str(data / "delta")
    else:
        storage.put(f"{data / case.source}/", root, recursive=True)
    model.update(root)
    for part in case.removed:
        model.remove(f"{root}/{name_of(case.source, part)}")
    for part in case.archived:
        storage.rm(f"{root}/{name_of(case.source, part)}")
        model.update(missing_files="keep")
    return model


def main():
    from streamreg.store.database import FORMAT_VERSION

    assert FORMAT_VERSION == 1
    folder = Path(tempfile.gettempdir(), "version-1")
    folder.mkdir()
    for source in {case.source for case in CASES.values()} - {"named"}:
        for part in PARTS:
            write_part(folder / "data" / source, source, part)
    recorded = {
        name: results(save(case, folder / f"{name}.streamreg", folder / "data"), case)
        for name, case in CASES.items()
    }
    (folder / "results.json").write_text(json.dumps(recorded, indent=1))
    shutil.make_archive(str(ARCHIVE.with_suffix("")), "zip", folder)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
