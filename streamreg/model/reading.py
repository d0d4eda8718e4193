"""Find the state of each file on its own, in waves between which progress can be saved."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

from streamreg.api.options import open_runner
from streamreg.design.design import Design
from streamreg.design.scan import Summarise
from streamreg.passes import Bar
from streamreg.sources import Batch, DataFile, FileSource, Request, footer_digest
from streamreg.sources.storage import Options, is_url
from streamreg.statistics.state import State

#: The first wave has at most this many files, and this many bytes.
FIRST_FILES, _FIRST_BYTES = 128, 1 << 32
#: A lost run repeats at most one of this many shares of its work.
_SHARES = 8
#: The most statistics that a wave should bring back.
_STATE_BYTES = 1 << 28


@dataclass(frozen=True)
class SummariseEach:
    """The job that finds a design's state in each file that has rows."""

    whole: Summarise

    @property
    def request(self) -> Request:
        return replace(self.whole.request, mix_files=False)

    @property
    def bulky(self) -> bool:
        return self.whole.bulky

    def scan(self, batches: Iterable[Batch]) -> dict[str, State]:
        files = groupby(batches, lambda batch: batch.spans[0].source)
        return {path: self.whole.scan(own) for path, own in files}

    def merge(self, parts: Sequence[dict[str, State]]) -> dict[str, State]:
        pieces: dict[str, list[State]] = {}
        for part in parts:
            for path, state in part.items():
                pieces.setdefault(path, []).append(state)
        return {
            path: self.whole.merge(own) if len(own) > 1 else own[0] for path, own in pieces.items()
        }


def read_waves(
    design: Design, source: FileSource, options: Mapping[str, Any], bar: Bar
) -> Iterator[dict[DataFile, State]]:
    """The files' states, a wave at a time.

    Waves double, so that progress is saved early and yet a large cluster is kept busy. Their
    sizes depend on the data alone, as the bits of a result must.
    """
    files = source.files
    weights = [max(file.size / _FIRST_BYTES, 1 / FIRST_FILES) for file in files]
    largest = max(sum(weights) / _SHARES, 1.0)
    # With many levels a file's statistics can be as large as the file.
    budget = min(_STATE_BYTES / max(source.size, 1) * sum(weights), 1) if design.many_levels else 1
    start = 0
    while start < len(files):
        end, weight = start + 1, weights[start]
        while end < len(files) and weight + weights[end] <= budget:
            end, weight = end + 1, weight + weights[end]
        wave = source.subset(files[start:end])
        states = open_runner(wave, options).run_under(bar, SummariseEach(Summarise(design)))
        yield {file: states.get(file.path, State()) for file in wave.files}
        size = sum(state.nbytes for state in states.values())
        start, budget = end, min(2 * budget, largest, weight * _STATE_BYTES / max(size, 1))


def digests(files: Sequence[DataFile], options: Options) -> list[str]:
    """Each file's `footer_digest`. Object storage is slow to answer, so it is asked in parallel."""
    digest = partial(footer_digest, storage_options=options)
    if not any(is_url(file.path) for file in files):
        return list(map(digest, files))
    with ThreadPoolExecutor(32) as pool:
        return list(pool.map(digest, files))
