"""Find the rows of vanished files in newer ones, lest they count twice or come back once removed.

A Delta table's log says which files were rewritten into which. Elsewhere the rows must tell.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamreg.api.options import open_runner
from streamreg.design.design import Design
from streamreg.errors import StreamregError
from streamreg.model.fingerprints import fingerprint, fingerprints_match
from streamreg.model.missing import Answers, some_of
from streamreg.model.row_samples import CountRows, hashes_in
from streamreg.model.survey import Survey
from streamreg.sources import FileSource
from streamreg.sources.logs.delta_history import ancestries, is_delta
from streamreg.statistics.state import State
from streamreg.store.records import Part

#: The share of a sample that decides. A rewrite may have deleted or changed the other rows.
_QUORUM = 0.75


@dataclass(frozen=True)
class Rewrites:
    #: New files that have only rows that were removed, and so stay out.
    stale: Sequence[Part] = ()
    #: Vanished files that were to be kept, but whose very rows are in newer ones.
    compacted: Sequence[Part] = ()


@dataclass(frozen=True)
class _Overlap:
    """Vanished files whose rows are, or may be, in some newer ones: their hosts."""

    sources: Sequence[Part]
    hosts: Sequence[Part]
    #: Whether sampled rows showed it, and not only the sizes of the files.
    is_proven: bool
    #: Whether every sampled row of the sources was found.
    is_whole: bool = False


@dataclass(frozen=True)
class Search:
    found: Survey
    answers: Answers
    #: The model's parts before the update.
    known: Sequence[Part]
    design: Design
    #: The merged state of some parts.
    total: Callable[[Sequence[Part]], State]
    options: Mapping[str, Any]

    def rewrites(
        self, new: Sequence[Part], staying: Sequence[Part], dropped: Sequence[Part]
    ) -> Rewrites:
        """Settle what can be proven, and refuse the rest.

        Args:
            new: The files just read, other than those that were only renamed.
            staying: The vanished files that are to be archived, or were removed.
            dropped: The other vanished files.
        """
        new = [part for part in new if part.nobs and part.name not in self.found.restored]
        removed = [part for part in self.known if part.status == "removed" and part.nobs]
        storage = self.options.get("storage_options")
        tables = {t for t in set(map(self.found.table_of, removed)) if t and is_delta(t, storage)}
        stale = [part for table in tables for part in self._stale_in(table, new, removed)]

        def sought(parts: Sequence[Part]) -> list[Part]:
            unsought = (part for part in parts if part.nobs and part.sample != b"")
            return [part for part in unsought if self.found.table_of(part) not in tables]

        staying, dropped = sought(staying), sought(dropped)
        newer = [*new, *self._read_last(staying)] if staying else []
        if not (newer and (overlap := self._overlap(staying, dropped, newer))):
            return Rewrites(stale)
        sources, hosts = overlap.sources, overlap.hosts
        has_same_count = _rows(sources) == _rows(hosts)
        if returning := [part for part in sources if part.status == "removed"]:
            is_stale = has_same_count and overlap.is_whole and len(returning) == len(sources)
            if is_stale and set(hosts) <= set(new):
                return Rewrites([*stale, *hosts])
            raise _removed_error(hosts, returning)
        kept = sorted(set(sources) - set(dropped), key=lambda part: part.name)
        # A file that was archived in the middle of a compaction can still be answered for.
        is_answered = all(self.answers(part) == "drop" for part in kept)
        if (is_answered and overlap.is_proven) or (has_same_count and self._is_exact(overlap)):
            return Rewrites(stale, kept)
        raise _twice_error(hosts, kept, overlap.is_proven)

    def _is_exact(self, overlap: _Overlap) -> bool:
        before, after = self.total(overlap.sources), self.total(overlap.hosts)
        return fingerprints_match(fingerprint(before), fingerprint(after))

    def _stale_in(self, table: str, new: Sequence[Part], removed: Sequence[Part]) -> list[Part]:
        """Those new files of a Delta table that have only removed rows. A mixed one is refused."""
        known, barred = {part.name for part in self.known}, {part.name for part in removed}
        added = {p.name: p for p in new if p.name not in known and self.found.table_of(p) == table}
        traced = ancestries(table, added, known, self.options.get("storage_options"))
        stale, mixed, returning = [], [], set()
        for name, ancestry in traced.items():
            files = barred if ancestry is None else ancestry.files & barred
            if files and ancestry and ancestry.files == files and not ancestry.has_new_rows:
                stale.append(added[name])
            elif files:
                mixed.append(added[name])
                returning |= files
        if mixed:
            raise _removed_error(mixed, [part for part in removed if part.name in returning])
        return stale

    def _read_last(self, vanished: Sequence[Part]) -> list[Part]:
        """The files of the last update, which may have run before their sources were deleted."""
        files = [part for part in self.found.standing if part.file and part.status == "held"]
        last = max((part.step for part in files), default=0)
        if last <= min(part.step for part in vanished):
            return []
        return [p for p in files if p.step == last and p.name not in self.found.restored]

    def _overlap(
        self, staying: Sequence[Part], dropped: Sequence[Part], newer: Sequence[Part]
    ) -> _Overlap | None:
        vanished = [*staying, *dropped]
        counts = self._count(vanished, newer)
        everywhere: Counter[int] = Counter()
        for found in counts.values():
            everywhere.update(found)
        verdicts = {part.id: _is_among(hashes_in(part.sample), everywhere) for part in vanished}
        if any(verdicts[part.id] for part in staying):
            proven = [part for part in vanished if verdicts[part.id]]
            proof = {x for part in proven for x in hashes_in(part.sample) if everywhere[x] == 1}
            hosts = [part for part in newer if not proof.isdisjoint(counts.get(part.name, ()))]
            is_whole = all(everywhere[x] for part in proven for x in hashes_in(part.sample))
            return _Overlap(proven, hosts, is_proven=True, is_whole=is_whole)

        # Where samples cannot tell, suspect files with room for two vanished ones.
        possible = [part for part in vanished if verdicts[part.id] is not False]
        sizes = sorted(part.nobs for part in possible)
        hosts = [part for part in newer if sizes[1:] and part.nobs >= sizes[0] + sizes[1]]
        room = _rows(hosts) - _rows([part for part in dropped if verdicts[part.id] is not False])
        if any(verdicts[part.id] is None and part.nobs <= room for part in staying):
            return _Overlap(possible, hosts, is_proven=False)
        return None

    def _count(self, vanished: Sequence[Part], newer: Sequence[Part]) -> Mapping[str, Counter[int]]:
        """How often each newer file has each sampled row of the vanished ones."""
        wanted = np.array([x for part in vanished for x in hashes_in(part.sample)], np.uint32)
        if not len(wanted):
            return {}
        # A partition key's kind depends on all the files.
        listed = (file for listing in self.found.listings.values() for file in listing.files)
        everything = FileSource(listed, self.options.get("storage_options"))
        source = everything.subset(part.file for part in newer if part.file)
        return open_runner(source, self.options).run(CountRows(self.design, wanted))


def _is_among(sample: Sequence[int], counts: Counter[int]) -> bool | None:
    """Whether a sample's rows were found. None if there are none, or they are common anywhere."""
    if sum(counts[x] > 0 for x in sample) < _QUORUM * len(sample):
        return False
    return True if sum(counts[x] == 1 for x in set(sample)) >= _QUORUM * len(sample) > 0 else None


def _rows(parts: Sequence[Part]) -> int:
    return sum(part.nobs for part in parts)


def _twice_error(hosts: Sequence[Part], kept: Sequence[Part], is_proven: bool) -> StreamregError:
    return StreamregError(
        f"The rows of {some_of(kept)} would be kept, but {'are' if is_proven else 'may be'} in "
        f"{some_of(hosts)} too, and would count twice. Drop the files that were compacted, with "
        "--missing-files 'GLOB=drop'. If no rows are shared, name the newer files "
        "with --restore. The model is unchanged."
    )


def _removed_error(hosts: Sequence[Part], removed: Sequence[Part]) -> StreamregError:
    return StreamregError(
        f"Rows that were removed with {some_of(removed)} may have been rewritten into "
        f"{some_of(hosts)}, among others. To count all the rows there, name those files with "
        "--restore, and to count none, remove them after that. To count some, fit a new model "
        "with a filter. The model is unchanged."
    )
