"""One batch as a design sees it: which rows count, and the value of each column in them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from streamreg.design import arrays
from streamreg.design.design import Design
from streamreg.design.expression import Expression, column
from streamreg.design.kinds import Kind, is_text, kind_of, value_type
from streamreg.errors import StreamregError
from streamreg.kernels.columns import Decimals, Selection
from streamreg.sources.base import Batch
from streamreg.statistics.labels import Labels
from streamreg.statistics.measure import Sample

if TYPE_CHECKING:
    from streamreg.design.evaluate import Value


#: Multiples of one over this, such as quarters, are taken to be exact in every width.
_EXACT_FRACTIONS = 16


@dataclass(frozen=True, eq=False)
class Rows:
    """Arrays here span the whole batch. Only their rows in `kept` mean anything."""

    design: Design
    batch: Batch
    columns: Mapping[str, pa.Array]
    kept: Selection
    #: How many rows that pass the filter lack each column, and how many lack any.
    missing: Mapping[str, int]
    incomplete: int

    def numbers(self, expression: Expression) -> np.ndarray:
        if expression.operation == "column":
            return arrays.numbers(self.columns[expression.operands[0]])
        return _evaluate(expression, self.columns, self.design).floats()

    def _stored(self, expression: Expression) -> np.ndarray | Decimals:
        if expression.operation == "column":
            return arrays.for_kernels(self.columns[expression.operands[0]])
        return self.numbers(expression)

    def labels(self, expression: Expression) -> Labels:
        """They are kept, as one identifier may be both an effect and a cluster."""
        if expression not in self._labels:
            self._labels[expression] = self._find_labels(expression)
        return self._labels[expression]

    @cached_property
    def _labels(self) -> dict[Expression, Labels]:
        return {}

    def _require_one_width(self, name: str) -> None:
        """A float32 0.1 is not the float64 0.1, so a level would split in two."""
        array, bits = self.columns[name], self.design.kinds[name].bits
        if bits and pa.types.is_floating(array.type) and array.type.bit_width != bits:
            values = self.kept.take(arrays.floats(array))
            if (values * _EXACT_FRACTIONS % 1 > 0).any():
                raise StreamregError(
                    f"Column {name!r} labels rows by fractions that are "
                    f"float{array.type.bit_width} in {self.batch.spans[0].source}, but "
                    f"float{bits} in the model's first data. "
                    "Store it the same way everywhere, or as whole numbers."
                )

    def _find_labels(self, expression: Expression) -> Labels:
        if expression.operation == "column":
            name = expression.operands[0]
            self._require_one_width(name)
            try:
                return arrays.labels(self.columns[name])
            except pa.ArrowInvalid:
                raise StreamregError(
                    f"Column {name!r} of {self.batch.spans[0].source} has times finer than a "
                    "microsecond, or too far off, to be labels. Store them as whole numbers."
                ) from None
        if expression.operation == "fold":
            return Labels(self.batch.row_numbers() % expression.operands[0])
        value = _evaluate(expression, self.columns, self.design)
        if isinstance(value.data, np.ndarray):
            self.require_finite_values(self.design.name_of(expression), value.data)
        return value.labels()

    @cached_property
    def weights(self) -> np.ndarray | None:
        """Precision weights, times any decay."""
        given = self._weighting(self.design.definition.weights, whole=False)
        if not ((recent := self.design.recent) and recent.half_life):
            return given
        decay = recent.weights(self.labels(column(recent.name)))
        with np.errstate(all="ignore"):  # Rows that are left out hold anything.
            return decay if given is None else decay * given

    @cached_property
    def frequency(self) -> np.ndarray | None:
        return self._weighting(self.design.definition.frequency, whole=True)

    @property
    def count(self) -> int:
        """The number of kept rows, each as often as its frequency says."""
        return (
            self.kept.size if self.frequency is None else int(self.kept.take(self.frequency).sum())
        )

    @cached_property
    def sample(self) -> Sample:
        """The design's numeric columns and factors, weighted by weights times frequency."""
        weights, frequency = self.weights, self.frequency
        if weights is not None and frequency is not None:
            with np.errstate(all="ignore"):
                weights = weights * frequency
        return Sample(
            [self._stored(expression) for expression in list(self.design.numerics)[1:]],
            [self.labels(factor.expression) for factor in self.design.factors],
            self.kept,
            frequency if weights is None else weights,
        )

    def locate(self, row: int) -> tuple[str, int]:
        """Where the `row`-th kept row came from, counting from 1 as an editor does."""
        positions = self.kept.positions
        source, number = self.batch.locate(int(positions[row] if len(positions) else row))
        return source, number + 1

    def place(self, row: int) -> str:
        source, number = self.locate(row)
        return f"row {number:,} of {source}"

    def require_finite(self) -> None:
        """Refuse an infinite value, or a transform that has no value."""
        names = list(self.design.numerics.values())[1:]
        for name, values in zip(names, self.sample.numbers, strict=True):
            self.require_finite_values(name, values)

    def require_finite_values(self, name: str, values: np.ndarray) -> None:
        values = self.kept.take(values)
        finite = np.isfinite(values)
        if not finite.all():
            row = int(finite.argmin())
            hint = " A spline has none beyond its bounds, unless it has extrapolation='extend'."
            raise StreamregError(
                f"{name!r} has no finite value ({values[row]}) in {self.place(row)}. "
                "Leave such rows out with a filter, such as 'x > 0' or 'abs(x) < np.inf'."
                + (hint if re.search(r"\b(bs|cr)\(", name) else "")
            )

    def _weighting(self, name: str | None, whole: bool) -> np.ndarray | None:
        if name is None:
            return None
        everywhere = arrays.floats(self.columns[name])
        values = self.kept.take(everywhere)
        sound = (values > 0) & (values < np.inf)
        if whole:
            sound &= values == np.floor(values)
        if not sound.all():
            row, need = int(sound.argmin()), "a whole number" if whole else "finite"
            raise StreamregError(
                f"{'Frequency' if whole else 'Weight'} {name!r} is {values[row]} in "
                f"{self.place(row)}, but must be {need} and not negative. "
                "Correct it, or leave such rows out with a filter."
            )
        return everywhere


def select_rows(design: Design, batch: Batch, expect_nan: bool = True) -> Rows:
    """Leave out the rows that fail the filter, weigh nothing, or lack a value.

    Searching for NaN is a pass over the batch. A caller that would notice one in a numeric term
    can go without it, and come back.
    """
    columns = _conform(design, batch)
    wanted = None
    if design.filter is not None:
        wanted = arrays.truth(_evaluate(design.filter, columns, design).condition())
    for name in filter(None, (design.definition.weights, design.definition.frequency)):
        wanted = _both(wanted, arrays.floats(columns[name]) != 0)

    def find_gaps(names: tuple[str, ...]) -> dict[str, np.ndarray]:
        masks = {name: arrays.present(columns[name]) for name in names}
        return {name: mask for name, mask in masks.items() if mask is not None}

    expect_nan = expect_nan or any(columns[name].null_count for name in design.required)
    gaps = find_gaps(design.complete if expect_nan else design.indirect)
    if gaps and not expect_nan:
        gaps = find_gaps(design.complete)
    gaps |= _unfilled(design, columns)

    size = batch.data.num_rows
    candidates = size if wanted is None else int(np.count_nonzero(wanted))
    keep, missing = wanted, {}
    for name, mask in gaps.items():
        if lacking := candidates - int(np.count_nonzero(_both(wanted, mask))):
            keep, missing[name] = _both(keep, mask), lacking
    kept = Selection(size) if keep is None else Selection.where(keep)
    rows = Rows(design, batch, columns, kept, missing, candidates - kept.size)
    if design.recent and kept.size:
        inside = design.recent.contains(rows.labels(column(design.recent.name)))
        return rows if inside.all() else replace(rows, kept=Selection.where(_both(keep, inside)))
    if design.left_out.levels and design.formula.absorbed and kept.size:
        others = ~design.left_out.contains(rows.labels)
        return replace(rows, kept=Selection.where(_both(keep, others)))
    return rows


def _unfilled(design: Design, columns: Mapping[str, pa.Array]) -> dict[str, np.ndarray]:
    """For each variable that fills gaps, the rows in which no gap leaves it without a value."""
    found: dict[str, np.ndarray] = {}
    for name, expression in design.filling:
        masks = [x for c in expression.columns if (x := arrays.present(columns[c])) is not None]
        if masks:
            data = _evaluate(expression, columns, design).data
            present = arrays.present(data) if isinstance(data, pa.Array) else ~np.isnan(data)
            if present is not None:
                found[name] = _both(found.get(name), present | np.logical_and.reduce(masks))
    return found


@contextmanager
def naming_bad_values(batch: Batch) -> Iterator[None]:
    """Turn Arrow's failure to convert a value into a refusal that names the source."""
    try:
        yield
    except pa.ArrowInvalid as error:
        raise StreamregError(f"Cannot use a value in {batch.spans[0].source}: {error}") from None


def _both(mask: np.ndarray | None, other: np.ndarray) -> np.ndarray:
    return other if mask is None else mask & other


def _evaluate(expression: Expression, columns: Mapping[str, pa.Array], design: Design) -> Value:
    from streamreg.design.evaluate import evaluate  # Arrow's functions are slow to import.

    return evaluate(design.learned.concrete(expression), columns, design.kinds)


def _conform(design: Design, batch: Batch) -> dict[str, pa.Array]:
    """The design's columns, each checked against its kind and freed of needless encodings."""
    stored = batch.data.to_struct_array().flatten()  # Twice as fast as asking for the columns.
    columns = dict(zip(batch.data.schema.names, stored, strict=True))
    for name, kind in design.kinds.items():
        if not _is_plain(columns[name], kind):
            field, source = batch.data.schema.field(name), batch.spans[0].source
            columns[name] = _conform_column(design, columns[name], field, kind, source)
    return columns


def _is_plain(array: pa.Array, kind: Kind) -> bool:
    """The usual cases, in which a column needs no closer look."""
    stored = array.type
    if kind.sort == "number":
        return arrays.is_plain_number(stored) or pa.types.is_decimal(stored)
    return (
        kind.sort == "text"
        and isinstance(array, pa.DictionaryArray)
        and is_text(stored.value_type)
        and not (array.null_count or array.dictionary.null_count)
    )


def _has_infinity(times: pa.Array) -> bool:
    """DuckDB and PostgreSQL write an infinite time as the extreme value of its integer."""
    width = times.type.bit_width
    ticks = arrays.numbers(times.view(pa.int64() if width == 64 else pa.int32()))
    extreme = 2 ** (width - 1) - 1
    if -extreme < ticks.min() and ticks.max() < extreme:
        return False
    present = arrays.present(times)  # The value in a null's place is arbitrary.
    infinite = (ticks <= -extreme) | (ticks == extreme)
    return bool((infinite if present is None else infinite & present).any())


def _conform_column(
    design: Design, array: pa.Array, field: pa.Field, kind: Kind, source: str
) -> pa.Array:
    if array.null_count == len(array):
        return pa.nulls(len(array), kind.arrow_type)
    found = kind_of(field, source)
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if isinstance(array, pa.DictionaryArray) and (
        array.dictionary.null_count or not is_text(value_type(array.type))
    ):
        array = array.dictionary_decode()
    if found.sort in ("date", "timestamp") and _has_infinity(array):
        raise StreamregError(
            f"Column {field.name!r} of {source} holds an infinite {found.sort}. Replace it with "
            "null or with a real time, as DuckDB's CASE WHEN isfinite(t) THEN t END does."
        )
    match kind.sort, found.sort:
        case "number", "numeric text":
            _refuse_merged_codes(array, field.name, source)
            return arrays.parse_numeric_text(array)
        case "numeric text", "number":
            return array.cast(pa.string())
        case "text", "numeric text":
            return array
        case "numeric text", "text" if field.name not in design.arithmetic:
            return array
        case "timestamp", "timestamp" if kind.zone and found.zone:
            if kind.zone == found.zone or field.name not in design.zoned:
                return array.view(pa.timestamp(array.type.unit, kind.zone))
        case expected, actual if expected == actual and kind.zone == found.zone:
            return array
    raise StreamregError(
        f"Column {field.name!r} holds {found} in {source}, but {kind} in the model's first data. "
        "Store it the same way everywhere."
    )


def _refuse_merged_codes(array: pa.Array, name: str, source: str) -> None:
    """The first rows showed plain numbers, but as numbers 0110 and 110 would be one level."""
    from streamreg.sources.formats.spellings import padded_twin  # It imports Arrow's functions.

    if code := padded_twin(getattr(array, "dictionary", array)):
        raise StreamregError(
            f"Column {name!r} of {source} has {code!r}, and the same number with other leading "
            "zeros. If they are one level, spell them alike. If not, put the column's values in "
            "quotes, leave other numbers bare, and create any saved model anew."
        )
