"""Bring a model level with its sources."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any

from streamreg.api.options import open_runner
from streamreg.design.binding import BoundDesign
from streamreg.design.scan import Summarise
from streamreg.errors import StreamregError
from streamreg.model.changes import Changes
from streamreg.model.committing import bind_more, commit, job_for
from streamreg.model.compaction import Rewrites, Search
from streamreg.model.fingerprints import fingerprints, fingerprints_match, footer_key
from streamreg.model.missing import Answers
from streamreg.model.reading import digests, read_waves
from streamreg.model.survey import Survey, survey
from streamreg.passes import Bar
from streamreg.sources import FileSource
from streamreg.sources.listing import PathLike
from streamreg.sources.storage import compare
from streamreg.statistics.state import State
from streamreg.store.codec import dumps
from streamreg.store.ledger import Ledger
from streamreg.store.records import Binding, Part, Pending, new_id


def update_files(
    ledger: Ledger,
    paths: Sequence[PathLike],
    answers: Answers,
    restore: bool,
    options: Mapping[str, Any],
) -> Changes:
    if not paths and (restore or not (ledger.parts or ledger.head.sources)):
        purpose = "restore" if restore else "add, since the model has no sources yet"
        raise StreamregError(f"Name the files, folders or globs to {purpose}.")
    found = survey(ledger, paths, restore, options.get("storage_options"))
    update = _Update(ledger, found, answers, options, ledger.bound)
    # Ask before the reading about any file that no new one could turn out to be.
    sizes = {file.size for file in found.unread}
    update.settle([part for part in found.vanished if part.file and part.file.size not in sizes])
    return update.finish(update.read() if found.unread else [])


@dataclass
class _Update:
    ledger: Ledger
    found: Survey
    answers: Answers
    options: Mapping[str, Any]
    bound: BoundDesign | None
    #: The states of the last wave, which go straight into the final transaction.
    fresh: dict[str, State] = field(default_factory=dict)

    def settle(self, vanished: Sequence[Part]) -> tuple[list[Part], list[Part]]:
        return self.answers.settle(vanished, self.found, self.options.get("storage_options"))

    def read(self) -> list[Part]:
        """A part for each unread file, resuming from what an unfinished update saved."""
        found, storage = self.found, self.options.get("storage_options")
        staying = found.standing + [part for part in found.vanished if not self._may_go(part)]
        origins = [part.origin for part in staying if part.status != "removed"]
        everything = FileSource(
            [*(o for o in origins if not isinstance(o, str)), *found.unread], storage
        )
        runner = open_runner(everything.subset(found.unread), self.options)
        bound = bind_more(self.ledger, staying, runner)
        self.bound = bound = bound.for_origins([*origins, *found.unread])

        binding = sha256(dumps(replace(Binding.of(bound), source=""))).hexdigest()
        done = {x.part.file: x.part for x in self.ledger.pending if x.binding == binding}
        source = everything.subset(file for file in found.unread if file not in done)
        remaining = len(source.files)
        job = job_for(self.ledger, staying, bound.design)
        with closing(Bar(source.size, self.options.get("progress"))) as bar:
            for wave in read_waves(job, source, self.options, bar):
                for file, digest in zip(wave, digests(list(wave), storage), strict=True):
                    (state, sample), root = wave[file], found.unread[file]
                    part = Part(new_id(), file, state.nobs, root, digest, sample=sample)
                    done[file] = replace(part, step=self.ledger.head.history)
                self.fresh = {done[file].id: summary.state for file, summary in wave.items()}
                if remaining := remaining - len(wave):
                    progress = [Pending(done[file], binding) for file in wave]
                    self.ledger = self.ledger.stage(list(found.listings), progress, self.fresh)
        return [done[file] for file in found.unread]

    def _may_go(self, part: Part) -> bool:
        is_dropped = part.status == "held" and self.answers(part) == "drop"
        return is_dropped or bool(self.found.table_of(part))

    def finish(self, read: list[Part]) -> Changes:
        found = self.found
        untouched = self._untouched(read)
        read = [part for part in read if part.name not in untouched]
        earlier = self._renames(read)
        renamed = {part.id for part in earlier.values()}
        vanished = [part for part in found.vanished if part.id not in renamed]
        kept, dropped = self.settle(vanished)
        new = [part for part in read if part.id not in earlier]
        rewrites = self._rewrites(new, _without(vanished, dropped), dropped)
        kept, dropped = _without(kept, rewrites.compacted), [*dropped, *rewrites.compacted]

        parts = [*found.standing, *untouched.values()]
        for part in _without(vanished, dropped):
            status = "archived" if part.status == "held" else part.status
            sample = b"" if new or found.restored else part.sample
            parts.append(replace(part, status=status, sample=sample))

        added, replaced, moved, left_out = [], [], {}, found.left_out
        stale = self._fingerprints(rewrites.stale)
        for part in read:
            old, outdated = earlier.get(part.id), found.outdated.get(part.name)
            if outdated and outdated.status == "archived":
                self._check_return(outdated, part)
            if old and old.status == "removed" and not (outdated or part.name in found.restored):
                stale[part.id] = old.fingerprint
            if part.id in stale:
                part = replace(part, status="removed", fingerprint=stale[part.id])
                left_out += 1
            elif old and old.status != "removed":
                moved[old.name] = part.name
            elif outdated and outdated.status != "removed":
                replaced.append(part.name)
            else:
                added.append(part.name)
            parts.append(part)

        unchanged = sum(bool(part.file) and part.status == "held" for part in found.standing)
        changes = Changes(
            added,
            replaced,
            moved,
            kept=[part.name for part in kept],
            dropped=[part.name for part in dropped],
            unchanged=unchanged + len(untouched),
            left_out=left_out,
        )
        # A source that is gone is forgotten once all its files have moved or been dropped.
        emptied = {part.source for part in (*earlier.values(), *dropped)}
        emptied -= {part.source for part in parts}
        sources = [root for root, x in found.listings.items() if x.found or root not in emptied]
        head = replace(self.ledger.head, sources=tuple(sources), unfinished=False)
        return commit(self.ledger, head, self.bound, parts, self.fresh, changes, self.options)

    def _rewrites(
        self, new: Sequence[Part], staying: Sequence[Part], dropped: Sequence[Part]
    ) -> Rewrites:
        if self.bound is None:
            return Rewrites()
        design = self.bound.design

        def total(parts: Sequence[Part]) -> State:
            ids = [part.id for part in parts]
            return Summarise(design).fold(self.ledger.states(ids, design, self.fresh))

        search = Search(self.found, self.answers, self.ledger.parts, design, total, self.options)
        return search.rewrites(new, staying, dropped)

    def _fingerprints(self, read: Sequence[Part]) -> dict[str, tuple[float, ...]]:
        return fingerprints(
            self.ledger, read, self.bound.design if self.bound else None, self.fresh
        )

    def _untouched(self, read: Sequence[Part]) -> dict[str, Part]:
        """By path, the files read again only because their stamps left doubt, that are the same.

        They keep their ids, and so the model keeps its robust errors.
        """
        if not (self.bound and self.ledger.bound == self.bound):
            return {}
        pairs = [
            (old, new)
            for new in read
            if (old := self.found.outdated.get(new.name)) and _may_be_untouched(old, new)
        ]
        marks = self._fingerprints([part for pair in pairs for part in pair])
        return {
            new.name: replace(new, id=old.id, step=old.step)
            for old, new in pairs
            if fingerprints_match(marks[old.id], marks[new.id])
        }

    def _check_return(self, archived: Part, new: Part) -> None:
        """Another file at an archived one's path may be its correction, or only share its name."""
        decided = self.answers(archived) == "drop" or self.found.table_of(archived)
        if new.digest != archived.digest and not decided:
            raise StreamregError(
                f"The model keeps the archived rows of {new.name}, and a different file now has "
                "that path. To keep both, rename the new file. To replace the archived rows, use "
                "--missing-files drop."
            )

    def _renames(self, read: Sequence[Part]) -> dict[str, Part]:
        """For the id of each file just read that is a vanished one, that one."""
        candidates: dict[Hashable, list[Part]] = defaultdict(list)
        for part in sorted(self.found.vanished, key=lambda part: part.name):
            candidates[footer_key(part)].append(part)
        old = [part for key in set(map(footer_key, read)) for part in candidates.get(key, ())]
        new = [part for part in read if footer_key(part) in candidates]
        marks = fingerprints(self.ledger, old, self.ledger.design) | self._fingerprints(new)
        earlier = {}
        for part in new:
            rivals, mark = candidates[footer_key(part)], marks[part.id]
            if same := next((x for x in rivals if fingerprints_match(marks[x.id], mark)), None):
                rivals.remove(same)
                earlier[part.id] = same
        return earlier


def _may_be_untouched(old: Part, new: Part) -> bool:
    if not (old.file and new.file) or old.status != "held":
        return False
    return old.digest == new.digest and compare(old.file, new.file) == "unsure"


def _without(parts: Sequence[Part], others: Sequence[Part]) -> list[Part]:
    ids = {part.id for part in others}
    return [part for part in parts if part.id not in ids]
