"""Find the state of each file on its own, in waves between which progress can be saved."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby
from typing import Any, NamedTuple

from streamreg.api.options import open_runner
from streamreg.design.scan import Summarise
from streamreg.kernels.memory import release_free_memory
from streamreg.model.row_samples import sample_rows
from streamreg.passes import Bar
from streamreg.sources import Batch, DataFile, FileSource, Request, footer_digest
from streamreg.sources.storage import Options, is_url
from streamreg.statistics import robust
from streamreg.statistics.robust import RobustSums
from streamreg.statistics.state import State

#: The first wave has at most this many files, and this many bytes.
FIRST_FILES, _FIRST_BYTES = 128, 1 << 32
#: A lost run repeats at most one of this many shares of its work.
_SHARES = 8
#: The most statistics that a wave should bring back.
_STATE_BYTES = 1 << 28


class FileSummary(NamedTuple):
    state: State
    #: See `row_samples`.
    sample: bytes | None = None


@dataclass(frozen=True)
class SummariseEach:
    """The job that finds a design's state, and a sample of rows, in each file that has rows."""

    whole: Summarise

    @property
    def request(self) -> Request:
        return replace(self.whole.request, mix_files=False)

    @property
    def bulky(self) -> bool:
        return self.whole.bulky

    @property
    def uses_blas(self) -> bool:
        return self.whole.uses_blas

    def scan(self, batches: Iterable[Batch]) -> dict[str, FileSummary]:
        files = groupby(batches, lambda batch: batch.spans[0].source)
        return {path: self._summarise(run) for path, run in files}

    def _summarise(self, batches: Iterator[Batch]) -> FileSummary:
        first = next(batches)
        sample = sample_rows(self.whole.design, first)
        return FileSummary(self.whole.scan(chain([first], batches)), sample)

    def merge(self, parts: Sequence[dict[str, FileSummary]]) -> dict[str, FileSummary]:
        by_file: dict[str, list[FileSummary]] = {}
        for part in parts:
            for path, summary in part.items():
                by_file.setdefault(path, []).append(summary)
        return {path: self._joined(summaries) for path, summaries in by_file.items()}

    def _joined(self, summaries: Sequence[FileSummary]) -> FileSummary:
        if len(summaries) == 1:
            return summaries[0]
        sample = next((summary.sample for summary in summaries if summary.sample), None)
        return FileSummary(self.whole.merge([summary.state for summary in summaries]), sample)


def read_waves(
    job: Summarise, source: FileSource, options: Mapping[str, Any], bar: Bar
) -> Iterator[dict[DataFile, FileSummary]]:
    """The files' summaries, a wave at a time.

    Waves double, so that progress is saved early and yet a large cluster is kept busy. Their
    sizes depend on the data alone, as the bits of a result must.
    """
    files = source.files
    weights = [max(file.size / _FIRST_BYTES, 1 / FIRST_FILES) for file in files]
    largest = max(sum(weights) / _SHARES, 1.0)
    # With many levels a file's statistics can be as large as the file.
    budget = min(_STATE_BYTES / max(source.size, 1) * sum(weights), 1) if job.bulky else 1
    start, kept = 0, list[RobustSums | None]()
    while start < len(files):
        end, weight = start + 1, weights[start]
        while end < len(files) and weight + weights[end] <= budget:
            end, weight = end + 1, weight + weights[end]
        wave = source.subset(files[start:end])
        found = open_runner(wave, options).run_under(bar, SummariseEach(job))
        release_free_memory()  # The next wave has new threads, which would not reuse it.
        yield {file: found.get(file.path, FileSummary(State())) for file in wave.files}
        if job.keeps and end < len(files):  # Sums that are too many in all are not worth storing.
            kept += [summary.state.robust for summary in found.values() if summary.state.nobs]
            kept = [robust.merge(kept)] if kept else []
            job = replace(job, keeps=None) if kept == [None] else job
        size = sum(summary.state.nbytes for summary in found.values())
        start, budget = end, min(2 * budget, largest, weight * _STATE_BYTES / max(size, 1))


def digests(files: Sequence[DataFile], options: Options) -> list[str]:
    """Each file's `footer_digest`. Object storage is slow to answer, so it is asked in parallel."""
    digest = partial(footer_digest, storage_options=options)
    if not any(is_url(file.path) for file in files):
        return list(map(digest, files))
    with ThreadPoolExecutor(32) as pool:
        return list(pool.map(digest, files))
