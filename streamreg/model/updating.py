"""Bring a model level with its sources, or give it rows from memory under a name."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any, Literal

from streamreg.api.options import open_runner
from streamreg.design.binding import BoundDesign
from streamreg.design.scan import Summarise
from streamreg.errors import StreamregError
from streamreg.model.changes import Changes, commit
from streamreg.model.fingerprints import fingerprints, fingerprints_match, footer_key
from streamreg.model.reading import digests, read_waves
from streamreg.model.survey import Survey, missing_error, survey
from streamreg.passes import Bar
from streamreg.sources import FileSource, Source, file_paths
from streamreg.sources.listing import PathLike
from streamreg.statistics.state import State
from streamreg.store.codec import dumps
from streamreg.store.ledger import Ledger
from streamreg.store.records import Binding, Part, Pending, new_id

MissingFiles = Literal["stop", "keep", "drop"]


def update_rows(ledger: Ledger, data: Any, name: str, options: Mapping[str, Any]) -> Changes:
    runner = open_runner(data, options)
    for path in file_paths(runner.source)[:1]:
        raise StreamregError(
            f"A name is for rows from memory, but {path} is a file. Add files without a name."
        )
    others = [part for part in ledger.parts if part.origin != name]
    bound = _bind(ledger, others, runner.source)
    state = runner.run(Summarise(bound.design))
    part = Part(new_id(), name, state.nobs)
    changes = (
        Changes(added=[name]) if len(others) == len(ledger.parts) else Changes(replaced=[name])
    )
    commit(ledger, ledger.head, bound, [*others, part], {part.id: state}, changes)
    return changes


def update_files(
    ledger: Ledger,
    paths: Sequence[PathLike],
    missing_files: MissingFiles,
    restore: bool,
    options: Mapping[str, Any],
) -> Changes:
    found = survey(ledger, paths, restore, options.get("storage_options"))
    update = _Update(ledger, found, missing_files, options, ledger.bound)
    # Ask before the reading about any file that no new one could turn out to be.
    sizes = {file.size for file in found.unread}
    update.settle([part for part in found.vanished if part.file and part.file.size not in sizes])
    return update.finish(update.read() if found.unread else [])


def _bind(ledger: Ledger, staying: Sequence[Part], source: Source) -> BoundDesign:
    """The design for more data. It starts anew if the model is to have no other parts."""
    counted = [part for part in staying if part.status != "removed"]
    if ledger.bound and counted:
        return ledger.bound.for_data(source, has_rows=any(part.nobs for part in counted))
    return BoundDesign.first(ledger.head.definition, source)


@dataclass
class _Update:
    ledger: Ledger
    found: Survey
    missing_files: MissingFiles
    options: Mapping[str, Any]
    bound: BoundDesign | None
    #: The states of the last wave, which go straight into the final transaction.
    fresh: dict[str, State] = field(default_factory=dict)

    def settle(self, vanished: Sequence[Part]) -> tuple[list[Part], list[Part]]:
        """Of some vanished files, those to keep as archived from now on, and those to drop."""
        dead = [p for p in vanished if p.status != "removed" and self.found.is_in_table(p)]
        missing = [p for p in vanished if p.status == "held" and not self.found.is_in_table(p)]
        missing.sort(key=lambda part: part.name)
        if self.missing_files == "keep" or not missing:
            return missing, dead
        if self.missing_files == "stop":
            raise missing_error(missing)
        for source in self.found.silent_sources(missing, self.options.get("storage_options")):
            raise StreamregError(
                f"{source} is gone or holds no data, as when a disk is not mounted, so nothing "
                "was dropped. If its rows really are to go, take them out with remove."
            )
        return [], dead + missing

    def read(self) -> list[Part]:
        """A part for each unread file, resuming from what an unfinished update saved."""
        found, storage = self.found, self.options.get("storage_options")
        staying = found.standing + [part for part in found.vanished if not self._may_go(part)]
        held = [part.origin for part in staying if part.status != "removed"]
        everything = FileSource(
            [*(o for o in held if not isinstance(o, str)), *found.unread], storage
        )
        bound = _bind(self.ledger, staying, everything.subset(found.unread))
        self.bound = bound = bound.for_origins([*held, *found.unread])

        binding = sha256(dumps(replace(Binding.of(bound), source=""))).hexdigest()
        done = {own.part.file: own.part for own in self.ledger.pending if own.binding == binding}
        source = everything.subset(file for file in found.unread if file not in done)
        remaining = len(source.files)
        with closing(Bar(source.size, self.options.get("progress"))) as bar:
            for wave in read_waves(bound.design, source, self.options, bar):
                for file, digest in zip(wave, digests(list(wave), storage), strict=True):
                    done[file] = Part(new_id(), file, wave[file].nobs, found.unread[file], digest)
                self.fresh = {done[file].id: state for file, state in wave.items()}
                if remaining := remaining - len(wave):
                    progress = [Pending(done[file], binding) for file in wave]
                    self.ledger = self.ledger.stage(list(found.listings), progress, self.fresh)
        return [done[file] for file in found.unread]

    def _may_go(self, part: Part) -> bool:
        return self.found.is_in_table(part) or (
            self.missing_files == "drop" and part.status == "held"
        )

    def finish(self, read: list[Part]) -> Changes:
        found = self.found
        earlier = self._renames(read)
        renamed = {part.id for part in earlier.values()}
        vanished = [part for part in found.vanished if part.id not in renamed]
        kept, dropped = self.settle(vanished)
        settled = {part.id for part in (*kept, *dropped)}
        parts = found.standing + [part for part in vanished if part.id not in settled]
        parts += [replace(part, status="archived") for part in kept]

        added, replaced, moved, left_out = [], [], {}, found.left_out
        for part in read:
            old, outdated = earlier.get(part.id), found.outdated.get(part.name)
            if outdated and outdated.status == "archived":
                self._check_return(outdated, part)
            if old and old.status == "removed" and not (outdated or part.name in found.restored):
                part = replace(part, status="removed", fingerprint=old.fingerprint)
                left_out += 1
            elif old and old.status != "removed":
                moved[old.name] = part.name
            elif outdated and outdated.status != "removed":
                replaced.append(part.name)
            else:
                added.append(part.name)
            parts.append(part)

        changes = Changes(
            added,
            replaced,
            moved,
            kept=[part.name for part in kept],
            dropped=[part.name for part in dropped],
            unchanged=sum(bool(part.file) for part in found.standing) - found.left_out,
            left_out=left_out,
        )
        # A source that is gone is forgotten once all its files have moved or been dropped.
        emptied = {part.source for part in (*earlier.values(), *dropped)}
        emptied -= {part.source for part in parts}
        sources = [root for root, own in found.listings.items() if own.found or root not in emptied]
        head = replace(self.ledger.head, sources=tuple(sources), unfinished=False)
        commit(self.ledger, head, self.bound, parts, self.fresh, changes)
        return changes

    def _check_return(self, archived: Part, new: Part) -> None:
        """Another file at an archived one's path may be its correction, or only share its name."""
        decided = self.missing_files == "drop" or self.found.is_in_table(archived)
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
        old = [own for key in set(map(footer_key, read)) for own in candidates.get(key, ())]
        new = [part for part in read if footer_key(part) in candidates]
        marks = fingerprints(self.ledger, old, self.ledger.design)
        marks |= fingerprints(
            self.ledger, new, self.bound.design if self.bound else None, self.fresh
        )
        earlier = {}
        for part in new:
            rivals = candidates[footer_key(part)]
            if same := next(
                (own for own in rivals if fingerprints_match(marks[own.id], marks[part.id])), None
            ):
                rivals.remove(same)
                earlier[part.id] = same
        return earlier
