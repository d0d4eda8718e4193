"""What an accumulator has at one moment. Adding to it takes time in proportion to what is added."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from streamreg.design.binding import BoundDesign, Origin, common_design
from streamreg.design.scan import Summarise
from streamreg.errors import StreamregError
from streamreg.estimation.standardising import restated
from streamreg.sources import DataFile, FileSource, Source, file_paths
from streamreg.sources.partitions import key_types
from streamreg.statistics.merger import stacked
from streamreg.statistics.state import State

#: Each file's path, with its listing if it can be read again as it was.
Listings = Mapping[str, DataFile | None]


@dataclass(frozen=True, eq=False)
class Files:
    """Where some rows came from."""

    parts: tuple[Listings, ...] = ()
    #: One file with each kind of partition. They give each key the type that all files do.
    examples: Mapping[Hashable, DataFile] = field(default_factory=dict)
    #: Whether some rows cannot be read again, as those from memory.
    has_others: bool = False

    @staticmethod
    def of(source: Source) -> Files:
        if not (paths := file_paths(source)):
            return _IN_MEMORY
        if not isinstance(source, FileSource):
            return Files((dict.fromkeys(paths),), has_others=True)
        examples: dict[Hashable, DataFile] = {}
        for file in {file.partition: file for file in source.files}.values():
            missing = tuple(text is None for _, text in file.partition)
            examples.setdefault((missing, *key_types([file]).items()), file)
        return Files(({file.path: file for file in source.files},), examples)

    def __add__(self, other: Files) -> Files:
        if self.has_others and not other.parts:
            return self
        self.refuse_repeats(other)
        parts = stacked([*self.parts, *other.parts], len, _joined)
        examples = {**self.examples, **other.examples, **self.examples}
        return Files(parts, examples, self.has_others or other.has_others)

    @property
    def listed(self) -> list[DataFile]:
        return list(filter(None, _joined(self.parts).values()))

    @property
    def origins(self) -> list[Origin]:
        return [*self.examples.values(), *(["memory"] if self.has_others else ())]

    def refuse_repeats(self, other: Files) -> None:
        for path in (path for part in other.parts for path in part):
            if any(path in part for part in self.parts):
                raise StreamregError(
                    f"The accumulator already holds {path}, and would count its rows twice. "
                    "Leave it out, or use a Model, which can replace a file that has changed."
                )


_IN_MEMORY = Files(has_others=True)


def _joined(parts: Sequence[Listings]) -> Listings:
    return {path: file for part in parts for path, file in part.items()}


@dataclass(frozen=True, eq=False)
class Contents:
    """It is replaced whole, so no reader sees half of an update."""

    bound: BoundDesign | None = None
    #: The states of consecutive updates. Which are merged depends on the updates alone.
    parts: tuple[State, ...] = ()
    files: Files = field(default_factory=Files)

    def __add__(self, other: Contents) -> Contents:
        if self.bound is None or other.bound is None:
            return other if self.bound is None else self
        bound, files = self.bound, self.files + other.files
        if other.bound is not bound or bound.keys:
            models = [(bound, self.nobs > 0), (other.bound, other.nobs > 0)]
            bound = common_design(models, files.origins if bound.keys or other.bound.keys else ())
        parts = [restated(part, self.bound.design, bound.design) for part in self.parts]
        parts.append(restated(other.state, other.bound.design, bound.design))
        return Contents(bound, Summarise(bound.design).stack(parts), files)

    @property
    def nobs(self) -> int:
        return sum(part.nobs for part in self.parts)

    @property
    def lacks_robust(self) -> bool:
        return any(part.lacks_robust for part in self.parts)

    @property
    def state(self) -> State:
        return self.parts[0] if len(self.parts) == 1 else self._merged

    @cached_property
    def _merged(self) -> State:
        return Summarise(self.bound.design).merge(self.parts) if self.bound else State()

    def __reduce__(self) -> tuple[Any, ...]:
        return Contents, (self.bound, self.parts, self.files)
