"""Predictions streamed to a folder of Parquet files."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq

from streamreg.postfit.predictions.tables import Predict
from streamreg.sources.base import Batch, Request

_PART = "predictions-{}.parquet"


@dataclass(frozen=True, eq=False)
class Write:
    """The job that streams predictions to files in `folder`, and lists those with their rows.

    Each run of a task writes under a fresh name, so one that runs twice does no harm.
    """

    job: Predict
    folder: Path

    @property
    def request(self) -> Request:
        return self.job.request

    def scan(self, batches: Iterable[Batch]) -> list[tuple[Path, int]]:
        path, rows = self.folder / uuid4().hex, 0
        # Computed values seldom repeat, so a dictionary for them would only cost time.
        with (
            pa.OSFile(str(path), "wb") as file,
            pq.ParquetWriter(
                file, self.job.schema, use_dictionary=self.job.carried.names
            ) as writer,
        ):
            for batch in batches:
                writer.write_batch(self.job.predict(batch))
                rows += batch.data.num_rows
        return [(path, rows)]

    def merge(self, parts: Sequence[list[tuple[Path, int]]]) -> list[tuple[Path, int]]:
        return list(chain.from_iterable(parts))


def assemble(parts: Sequence[tuple[Path, int]], folder: Path) -> None:
    """Move written parts into a new folder, under names that sort in row order."""
    folder.mkdir()
    paths = [path for path, rows in parts if rows] or [parts[0][0]]
    digits = max(5, len(str(len(paths))))
    for number, path in enumerate(paths):
        path.rename(folder / _PART.format(str(number).zfill(digits)))


def holds_predictions(path: Path) -> bool:
    return path.is_dir() and all(entry.match(_PART.format("*")) for entry in path.iterdir())
