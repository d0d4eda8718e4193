"""Keep a model's column kinds those that a fresh fit of its files would find, or refuse."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from streamreg.design.definition import quoted
from streamreg.design.design import Design, bind
from streamreg.design.kinds import TEXT, Kind, kind_of
from streamreg.errors import StreamregError
from streamreg.estimation.compatibility import check_grouped
from streamreg.sources import DataFile, FileSource, Source
from streamreg.sources.partitions import text_keys
from streamreg.sources.storage import Options
from streamreg.store.ledger import Ledger
from streamreg.store.records import Binding, Head


@dataclass(frozen=True)
class Bound:
    """A design, and which of its columns come from partition folders."""

    design: Design
    keys: tuple[str, ...]

    @classmethod
    def of(cls, ledger: Ledger) -> "Bound | None":
        binding = ledger.head.binding
        return cls(ledger.design, binding.keys) if ledger.design and binding else None

    @classmethod
    def first(cls, head: Head, source: Source, options: Options) -> "Bound":
        design = bind(head.definition, source)
        check_grouped(design, head.method)
        return cls(design, _keys(list(design.kinds), source, options))

    @property
    def binding(self) -> Binding:
        return Binding.of(self.design, self.keys)

    def seeing(self, source: Source, options: Options) -> "Bound":
        """With the kinds, from more data, of columns that have so far held only nulls."""
        unknown = self._unknown
        if not unknown:
            return self
        fields = [field for field in source.schema(unknown) if field.name in unknown]
        kinds = {field.name: kind_of(field, source.name) for field in fields}
        return self._with(kinds, _keys(unknown, source, options))

    def beside(self, other: "Bound") -> "Bound":
        """With the kinds that another model of the same formula has found."""
        theirs = other.design.kinds
        kinds = {name: theirs[name] for name in self._unknown if name in theirs}
        return self._with(kinds, tuple(key for key in other.keys if key in kinds))

    def holding(self, origins: Sequence[DataFile | str]) -> "Bound":
        """With each partition key a number if all its values are, and otherwise text."""
        files = [origin for origin in origins if isinstance(origin, DataFile)]
        text, bound = text_keys(files), self
        for key in self.keys:
            is_text = self.design.kinds[key] == TEXT
            # Rows from memory may have given the column text too.
            if is_text != (key in text) and (key in text or 0 < len(files) == len(origins)):
                bound = bound._rekeyed(key, Kind("numeral") if is_text else TEXT, files)
        return bound

    @property
    def _unknown(self) -> list[str]:
        return [name for name, kind in self.design.kinds.items() if kind.sort == "unknown"]

    def _with(self, kinds: Mapping[str, Kind], keys: tuple[str, ...] = ()) -> "Bound":
        design = replace(self.design, kinds={**self.design.kinds, **kinds})
        design.check()
        return Bound(design, (*self.keys, *keys))

    def _rekeyed(self, key: str, kind: Kind, files: Sequence[DataFile]) -> "Bound":
        """A key that is only a label keeps its text either way, so its statistics still hold."""
        design = self.design
        if key not in {*design.arithmetic, *(design.filter.columns if design.filter else ())}:
            changed = self._with({key: kind})
            if key not in changed.design.arithmetic:
                return changed
        odd = next((file.path for file in files if key in text_keys([file])), None)
        change = (
            f"is not a number for {odd}, but has been one so far"
            if odd
            else "would hold only numbers, but has been text so far"
        )
        raise StreamregError(
            f"The partition key {key!r} {change}, which changes what the model means. Fit the "
            f"files that you want as a new model, with C({quoted(key)}) if it is a category."
        )


def _keys(columns: Sequence[str], source: Source, options: Options) -> tuple[str, ...]:
    """Those columns that the first file takes from its folders. One that it stores comes first."""
    if not isinstance(source, FileSource):
        return ()
    first = source.files[0]
    keys = [key for key, _ in first.partition if key in columns]
    stored = FileSource([replace(first, partition=())], options).schema().names if keys else ()
    return tuple(key for key in keys if key not in stored)
