"""A table of predictions, with a row for every row of some data."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from streamreg.design.compatibility import Feature, require_compatible
from streamreg.design.definition import column_names
from streamreg.design.design import Design
from streamreg.design.families import Family
from streamreg.design.kinds import rounding, value_type
from streamreg.design.rows import Rows
from streamreg.errors import StreamregError, listed
from streamreg.irls.estimate import GLMEstimate
from streamreg.postfit.predictions.predictor import (
    Predictor,
    design_for,
    fields_of,
    linear_predictor,
    usable_rows,
    values_of,
)
from streamreg.postfit.predictions.uncertainty import Uncertainty
from streamreg.sources import FileSource
from streamreg.sources.base import Batch, Request, Source

if TYPE_CHECKING:
    import pandas as pd

_INTERVALS = {
    None: (),
    "confidence": ("mean_se", "ci_lower", "ci_upper"),
    "prediction": ("pi_lower", "pi_upper"),
    "both": ("mean_se", "ci_lower", "ci_upper", "pi_lower", "pi_upper"),
}


@dataclass(frozen=True, eq=False)
class Predict:
    """The job that gathers one row of output for each row of input, in order."""

    predictor: Predictor
    #: The columns that are carried along, and then those that are computed.
    carried: pa.Schema
    computed: tuple[str, ...]
    #: The inputs, the response and the weights are read apart, as a row may lack any of them.
    inputs: Design
    response: Design | None
    weights: Design | None
    uncertainty: Uncertainty | None
    #: What turns the linear predictor into a mean, unless that is itself what is wanted.
    family: Family | None

    @classmethod
    def of(
        cls,
        predictor: Predictor,
        source: Source,
        options: Mapping[str, Any],
        uncertainty: Uncertainty | None,
    ) -> Predict:
        fit, interval = predictor.fit, options.get("interval")
        if interval not in list(_INTERVALS):
            raise StreamregError(
                f"interval is 'confidence', 'prediction' or 'both', not {interval!r}."
            )
        if "alpha" in options and not interval:
            raise StreamregError("alpha sets the level of an interval. Ask for one, or drop it.")
        residuals = ("residual",) if options.get("residuals") else ()
        computed = ("fitted", *residuals, *_INTERVALS[interval])
        if "pi_lower" in computed:
            require_compatible(fit.features, Feature.NEW_ROW_INTERVALS)
        family = _mean_family(fit.coding.design, options)
        keep = column_names("keep", options.get("keep"))
        if clashes := [name for name in keep if name in computed]:
            raise StreamregError(
                f"Cannot keep {listed(clashes)}: the predictions have a column of that name. "
                "Rename it in the data."
            )

        def reading(**parts: Any) -> Design:
            return design_for(fit, source, filter=options.get("filter"), **parts)

        weights = fit.coding.design.definition.weights
        return cls(
            predictor,
            pa.schema((f.name, _carried_type(f.type, source)) for f in fields_of(source, keep)),
            computed,
            reading(inputs=True),
            reading(response=True) if residuals else None,
            reading(weights=weights) if weights and "pi_lower" in computed else None,
            uncertainty,
            family,
        )

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([*self.carried, *((name, pa.float64()) for name in self.computed)])

    @property
    def request(self) -> Request:
        designs = filter(None, (self.inputs, self.response, self.weights))
        names = [*(name for design in designs for name in design.kinds), *self.carried.names]
        fitted = self.predictor.fit.coding.design.request
        text = {name for name, kind in self.inputs.kinds.items() if kind.sort == "text"}
        return replace(
            fitted,
            columns=tuple(dict.fromkeys(names)),
            labels=fitted.labels.union(text, self.carried.names).intersection(names),
            dictionaries=fitted.dictionaries.intersection(names),
            orders={},  # New rows follow the model's order of levels, whatever they declare.
            # Rows that fail the filter keep their places, so none may be skipped.
            bounded=(),
            may_match=None,
        )

    def scan(self, batches: Iterable[Batch]) -> list[pa.RecordBatch]:
        return list(map(self.predict, batches))

    def merge(self, parts: Sequence[list[pa.RecordBatch]]) -> list[pa.RecordBatch]:
        return list(chain.from_iterable(parts))

    def predict(self, batch: Batch) -> pa.RecordBatch:
        rows = usable_rows(self.inputs, batch)
        if rows.kept.size:
            values = self._values(rows)
            computed = [pa.array(values[name], from_pandas=True) for name in self.computed]
        else:
            computed = [pa.nulls(batch.data.num_rows, pa.float64()) for _ in self.computed]
        carried = [_carry(batch, field) for field in self.carried]
        return pa.record_batch([*carried, *computed], schema=self.schema)

    def _values(self, rows: Rows) -> dict[str, np.ndarray]:
        fit, matrix = self.predictor.fit, self.predictor.matrix(rows)
        (y,) = fit.coding.columns[fit.response].term
        # The matrix holds the response's shift in its place, unless a term uses the response too.
        stand_in = self.predictor.shift[fit.response]
        if y.expression in rows.design.numbers:
            stand_in = values_of(y, rows)
        if isinstance(fit, GLMEstimate):
            stand_in, gap = _where_kept(rows, linear_predictor(fit, rows)), np.zeros(1)
        else:
            gap = _where_kept(rows, matrix @ fit.residual)
        values = {"fitted": (fitted := stand_in - gap)}
        if uncertainty := self.uncertainty:
            values["mean_se"], mean = (_where_kept(rows, part) for part in uncertainty(matrix))
            margins = {"ci": mean}
            if "pi_lower" in self.computed:
                margins["pi"] = uncertainty.of_new_rows(mean, self._weights(rows.batch))
            for kind, margin in margins.items():
                values[f"{kind}_lower"], values[f"{kind}_upper"] = fitted - margin, fitted + margin
        if family := self.family:
            values = _as_means(family, values)
            stand_in = values["fitted"]
        if self.response:
            observed = usable_rows(self.response, rows.batch)
            values["residual"] = (_where_kept(observed, values_of(y, observed)) - stand_in) + gap
        return values

    def _weights(self, batch: Batch) -> np.ndarray | float:
        rows = usable_rows(self.weights, batch) if self.weights else None
        return 1.0 if rows is None or rows.weights is None else _where_kept(rows, rows.weights)


def _mean_family(design: Design, options: Mapping[str, Any]) -> Family | None:
    if (which := options.get("which", "mean")) not in ("mean", "linear"):
        raise StreamregError(f"which is 'mean' or 'linear', not {which!r}.")
    if not design.definition.family:
        return None
    if which == "linear" and options.get("residuals"):
        raise StreamregError("Residuals are from the mean, so they do not go with which 'linear'.")
    return design.family if which == "mean" else None


@np.errstate(over="ignore")
def _as_means(family: Family, linear: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Limits are mapped, and so stay in the family's range. The error is by the delta method."""
    slope = family.mean_slope
    return {
        name: values * slope(linear["fitted"]) if name == "mean_se" else family.mean(values)
        for name, values in linear.items()
    }


def as_frame(batches: Sequence[pa.RecordBatch], schema: pa.Schema) -> pd.DataFrame:
    """Whole numbers with gaps stay whole: as floats, long keys would lose digits."""
    import pandas as pd

    table = pa.Table.from_batches(batches, schema)
    gapped = {c.type for c in table.columns if c.null_count and pa.types.is_integer(c.type)}
    return table.to_pandas(types_mapper={t: pd.ArrowDtype(t) for t in gapped}.get)


def _where_kept(rows: Rows, values: np.ndarray) -> np.ndarray:
    if rows.kept.size == len(values):
        return values
    result = np.full(len(values), np.nan)
    result[rows.kept.positions] = values[rows.kept.positions]
    return result


def _carried_type(stored: pa.DataType, source: Source) -> pa.DataType:
    """The one type of a kept column in all the output."""
    if pa.types.is_dictionary(stored):  # Dictionaries differ, and may outgrow their indices.
        return value_type(stored)
    is_text = isinstance(source, FileSource) and not source.typed
    # A key such as 00501, or one of 19 digits, would not survive as a float.
    return pa.string() if is_text and stored == pa.float64() else stored


def _carry(batch: Batch, field: pa.Field) -> pa.Array:
    column = batch.data.column(field.name)
    stored = value_type(column.type)
    if rounding(field.type) <= rounding(stored) or not rounding(stored):
        with suppress(pa.ArrowException):  # Other casts that would lose a value fail.
            return column.cast(field.type)
    raise StreamregError(
        f"Cannot keep {field.name!r}: it is {stored} in {batch.spans[0].source}, "
        f"but {field.type} in the first data. Store it the same way everywhere."
    )
