"""The kinds of a model's columns as data comes and goes: those of a fresh fit, or a refusal.

Accumulators and saved models share these rules:

- The first data fixes what ``.`` stands for, and the first usable rows fix the kinds.
- A column that has had only nulls takes its kind from later data.
- A partition key is a number while its values in all the files are, and otherwise text. One whose
  type is declared, or whose values are times, keeps its first kind.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from streamreg.design.definition import Definition, quoted
from streamreg.design.design import Design, bind
from streamreg.design.kinds import TEXT, Kind, kind_of
from streamreg.errors import StreamregError
from streamreg.sources import DataFile, FileSource, Source
from streamreg.sources.partitions import text_keys

#: Where some rows came from: a file, or else a name for them.
Origin = DataFile | str


@dataclass(frozen=True)
class BoundDesign:
    """A design, and which of its columns come from partition folders."""

    design: Design
    keys: tuple[str, ...]

    @classmethod
    def first(cls, definition: Definition, source: Source) -> BoundDesign:
        design = bind(definition, source)
        return cls(design, _partition_keys(list(design.kinds), source))

    def for_data(self, source: Source, has_rows: bool) -> BoundDesign:
        """With the kinds that more data shows, of the columns that no usable row has fixed."""
        if not (unfixed := self._unfixed(has_rows)):
            return self
        fields = [field for field in source.schema(unfixed) if field.name in unfixed]
        kinds = {field.name: kind_of(field, source.name) for field in fields}
        return self._with(kinds, _partition_keys(list(kinds), source))

    def for_origins(self, origins: Sequence[Origin]) -> BoundDesign:
        """With each partition key of the kind that it has over all the rows of a model."""
        files = [origin for origin in origins if isinstance(origin, DataFile)]
        text, bound = text_keys(files), self
        for key in self.keys:
            is_text = self.design.kinds[key] == TEXT
            # Rows from memory may have given the column text too.
            if is_text != (key in text) and (key in text or 0 < len(files) == len(origins)):
                bound = bound._rekeyed(key, Kind("numeric text") if is_text else TEXT, files)
        return bound

    def completed_by(self, other: BoundDesign) -> BoundDesign:
        """With the kinds that another model has found for the columns of only nulls."""
        theirs = other.design.kinds
        kinds = {name: theirs[name] for name in self._unfixed(has_rows=True) if name in theirs}
        return self._with(kinds, tuple(key for key in other.keys if key in kinds))

    def _unfixed(self, has_rows: bool) -> list[str]:
        kinds = self.design.kinds
        return [name for name in kinds if kinds[name].sort == "unknown" or not has_rows]

    def _with(self, kinds: Mapping[str, Kind], keys: tuple[str, ...]) -> BoundDesign:
        """With other kinds for some columns, of which `keys` come from folders."""
        if not kinds:
            return self
        design = replace(self.design, kinds={**self.design.kinds, **kinds})
        design.check()
        is_key = {key for key in self.keys if key not in kinds}.union(keys).__contains__
        return BoundDesign(design, tuple(filter(is_key, dict.fromkeys([*self.keys, *keys]))))

    def _rekeyed(self, key: str, kind: Kind, files: Sequence[DataFile]) -> BoundDesign:
        """A key that is only a label keeps its text either way, so its statistics still apply."""
        design = self.design
        if key not in {*design.arithmetic, *(design.filter.columns if design.filter else ())}:
            changed = self._with({key: kind}, (key,))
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


class IncompatibleDesigns(StreamregError):
    """The statistics of two models cannot be added. The message is a clause that says why."""


def common_design(
    models: Sequence[tuple[BoundDesign, bool]], origins: Sequence[Origin]
) -> BoundDesign:
    """The design under which some models add up. Each comes with whether it has usable rows."""
    fitted = [bound for bound, has_rows in models if has_rows] or [models[0][0]]
    # A model whose levels are in sorted order keeps its reference, wherever it stands.
    common, *others = sorted(fitted, key=lambda b: any(k.levels for k in b.design.kinds.values()))
    for bound in others:
        common = common.completed_by(bound)
    common = common.for_origins(origins)
    for bound, has_rows in models:
        if has_rows:
            theirs = bound.completed_by(common).for_origins(origins).design
            reason = _difference(common.design, theirs)
        else:
            reason = common.design.definition.difference(bound.design.definition)
        if reason:
            raise IncompatibleDesigns(reason)
    return common


def _difference(design: Design, other: Design) -> str | None:
    """Why the two designs' statistics cannot be added, if they cannot."""
    ours, theirs = design.definition, other.definition
    if design.formula != other.formula:
        same = ours.formula == theirs.formula
        return (
            "'.' stands for other columns in each"
            if same
            else f"the formulas {ours.formula!r} and {theirs.formula!r} differ"
        )
    if design.filter != other.filter:
        return f"filter is {ours.filter!r} in one and {theirs.filter!r} in the other"
    if reason := ours.difference(replace(theirs, formula=ours.formula, filter=ours.filter)):
        return reason
    for use, knots in design.learned.knots.items():
        if knots != other.learned.knots.get(use):
            name = use.transform.name
            return f"{name} has other knots in each. Write the same knots and bounds into both"
    for name, kind in design.kinds.items():
        rival = other.kinds[name]
        if name in design.request.numbered and 0 != kind.bits != rival.bits != 0:
            widths = f"float{kind.bits} in one and float{rival.bits} in the other"
            return f"column {name!r} labels rows, and is {widths}"
        if not kind.agrees_with(rival, is_compared=name in design.ranked):
            return f"column {name!r} is {kind} in one and {rival} in the other"
    return None


def _partition_keys(columns: Sequence[str], source: Source) -> tuple[str, ...]:
    """Those columns whose kind was guessed from the names of folders."""
    keys = source.guessed_keys() if isinstance(source, FileSource) else ()
    return tuple(key for key in keys if key in columns)
