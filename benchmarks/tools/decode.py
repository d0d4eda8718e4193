"""A floor: decode the columns that a job uses with pyarrow, on every core, and do no more."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.job import Answer, Job

T = TypeVar("T")
CORES = os.cpu_count() or 1
BATCH_ROWS = 16_384


def map_pieces[T](job: Job, consume: Callable[[Iterator[pa.RecordBatch]], T]) -> list[T]:
    """Call `consume` on the batches of each file, or of parts of files when they are few."""
    files, columns, is_csv = job.files, job.numeric + job.keys, job.is_csv
    parts = 1 if is_csv else max(CORES // len(files), 1)

    def run(piece: tuple[str, int]) -> T:
        path, part = piece
        if is_csv:
            options = pyarrow.csv.ConvertOptions(include_columns=columns, auto_dict_encode=True)
            return consume(pyarrow.csv.open_csv(path, convert_options=options))
        return consume(_parquet(path, columns, job.factors, slice(part, None, parts)))

    with ThreadPoolExecutor(CORES) as pool:
        return list(pool.map(run, [(path, part) for path in files for part in range(parts)]))


def _parquet(
    path: str, columns: list[str], factors: Sequence[str], part: slice
) -> Iterator[pa.RecordBatch]:
    with pq.ParquetFile(path, buffer_size=65536, pre_buffer=False, read_dictionary=factors) as file:
        groups = range(file.num_row_groups)[part]
        if groups:
            # Threads over columns pay only when a core would otherwise have no row group.
            threads = file.num_row_groups < part.step
            yield from file.iter_batches(BATCH_ROWS, groups, columns, use_threads=threads)


def fit(job: Job) -> Answer:
    map_pieces(job, lambda batches: sum(map(len, batches)))
    return {}
