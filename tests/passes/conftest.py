import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamreg.sources import files


@pytest.fixture(autouse=True)
def small_fragments(monkeypatch):
    """Make a task of each file, however small."""
    monkeypatch.setattr(files, "fragment_size", lambda *_: 1 << 18)


@pytest.fixture(scope="session")
def table():
    rng = np.random.default_rng(5)
    a, b, noise = rng.standard_normal((3, 20_000))
    g = rng.integers(4, size=a.size)
    y = 100 + 2 * a - 3 * b + g + noise
    return pa.table(
        {"row": np.arange(a.size), "y": y, "a": a, "b": b, "g": np.array(list("pqrs"))[g]}
    )


@pytest.fixture
def folder(table, tmp_path):
    """Twenty files of a thousand rows."""
    (tmp_path / "data").mkdir()
    for at in range(20):
        pq.write_table(table.slice(1000 * at, 1000), tmp_path / "data" / f"{at:02}.parquet")
    return tmp_path / "data"
