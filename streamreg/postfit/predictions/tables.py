"""Predictions for every row of some data, gathered in memory or streamed to Parquet."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamreg.design.definition import column_names
from streamreg.design.design import Design
from streamreg.design.kinds import rounding, value_type
from streamreg.design.rows import Rows
from streamreg.errors import StreamregError, listed
from streamreg.estimation.covariance import Covariance
from streamreg.estimation.inference import critical_value
from streamreg.passes import RunOptions
from streamreg.postfit.predictions.predictor import (
    Predictor,
    design_for,
    fields_of,
    mean_variance,
    usable_rows,
    values_of,
)
from streamreg.postfit.quadratic import QuadraticForm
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
_PART = "predictions-{}.parquet"


class RowOptions(RunOptions, total=False):
    """Which rows of new data to use, and how to read them."""

    filter: str | None


class PredictionOptions(RowOptions, total=False):
    """What a table of predictions holds besides the fitted values."""

    keep: str | Sequence[str] | None
    residuals: bool
    interval: Literal["confidence", "prediction", "both"] | None
    alpha: float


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
    variance: QuadraticForm | None
    critical: float

    @classmethod
    def of(
        cls,
        predictor: Predictor,
        covariance: Covariance,
        source: Source,
        options: Mapping[str, Any],
    ) -> "Predict":
        estimate, interval = predictor.estimate, options.get("interval")
        if interval not in list(_INTERVALS):
            raise StreamregError(
                f"interval is 'confidence', 'prediction' or 'both', not {interval!r}."
            )
        if "alpha" in options and not interval:
            raise StreamregError("alpha sets the level of an interval. Ask for one, or drop it.")
        residuals = ("residual",) if options.get("residuals") else ()
        computed = ("fitted", *residuals, *_INTERVALS[interval])
        keep = column_names("keep", options.get("keep"))
        if clashes := [name for name in keep if name in computed]:
            raise StreamregError(
                f"Cannot keep {listed(clashes)}: the predictions have a column of that name. "
                "Rename it in the data."
            )

        def reading(**parts: Any) -> Design:
            return design_for(estimate, source, filter=options.get("filter"), **parts)

        weights = estimate.coding.design.definition.weights
        return cls(
            predictor,
            pa.schema((f.name, _carried_type(f.type, source)) for f in fields_of(source, keep)),
            computed,
            reading(inputs=True),
            reading(response=True) if residuals else None,
            reading(weights=weights) if weights and "pi_lower" in computed else None,
            mean_variance(estimate, covariance) if interval else None,
            float(critical_value(covariance.df, options.get("alpha", 0.05))),
        )

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([*self.carried, *((name, pa.float64()) for name in self.computed)])

    @property
    def request(self) -> Request:
        designs = filter(None, (self.inputs, self.response, self.weights))
        names = [*(name for design in designs for name in design.kinds), *self.carried.names]
        fitted = self.predictor.estimate.coding.design.request
        text = {name for name, kind in self.inputs.kinds.items() if kind.sort == "text"}
        return replace(
            fitted,
            columns=tuple(dict.fromkeys(names)),
            labels=fitted.labels.union(text, self.carried.names).intersection(names),
            dictionaries=fitted.dictionaries.intersection(names),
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
        estimate, matrix = self.predictor.estimate, self.predictor.matrix(rows)
        (y,) = estimate.coding.columns[estimate.response].term
        # The matrix holds the response's shift in its place, unless a term uses the response too.
        stand_in = self.predictor.shift[estimate.response]
        if y.expression in rows.design.numbers:
            stand_in = values_of(y, rows)
        gap = _where_kept(rows, matrix @ estimate.residual)
        values = {"fitted": (fitted := stand_in - gap)}
        if self.response:
            observed = usable_rows(self.response, rows.batch)
            values["residual"] = (_where_kept(observed, values_of(y, observed)) - stand_in) + gap
        if self.variance:
            variance = _where_kept(rows, self.variance(matrix)).clip(min=0)
            values["mean_se"] = np.sqrt(variance)
            errors = {"ci": values["mean_se"]}
            if "pi_lower" in self.computed:
                errors["pi"] = np.sqrt(variance + estimate.scale / self._weights(rows.batch))
            for kind, error in errors.items():
                margin = self.critical * error
                values[f"{kind}_lower"], values[f"{kind}_upper"] = fitted - margin, fitted + margin
        return values

    def _weights(self, batch: Batch) -> np.ndarray | float:
        rows = usable_rows(self.weights, batch) if self.weights else None
        return 1.0 if rows is None or rows.weights is None else _where_kept(rows, rows.weights)


@dataclass(frozen=True, eq=False)
class Write:
    """The job that streams predictions to files in `folder`, and lists those with their rows.

    Each run of a task writes under a fresh name, so one that runs twice does no harm.
    """

    job: Predict
    folder: Path

    @property
    def request(self) -> Request:
        return self.job.request

    def scan(self, batches: Iterable[Batch]) -> list[tuple[Path, int]]:
        path, rows = self.folder / uuid4().hex, 0
        # Computed values seldom repeat, so a dictionary for them would only cost time.
        with (
            pa.OSFile(str(path), "wb") as file,
            pq.ParquetWriter(
                file, self.job.schema, use_dictionary=self.job.carried.names
            ) as writer,
        ):
            for batch in batches:
                writer.write_batch(self.job.predict(batch))
                rows += batch.data.num_rows
        return [(path, rows)]

    def merge(self, parts: Sequence[list[tuple[Path, int]]]) -> list[tuple[Path, int]]:
        return list(chain.from_iterable(parts))


def as_frame(batches: Sequence[pa.RecordBatch], schema: pa.Schema) -> "pd.DataFrame":
    """Whole numbers with gaps stay whole: as floats, long keys would lose digits."""
    import pandas as pd

    table = pa.Table.from_batches(batches, schema)
    gapped = {c.type for c in table.columns if c.null_count and pa.types.is_integer(c.type)}
    return table.to_pandas(types_mapper={t: pd.ArrowDtype(t) for t in gapped}.get)


def assemble(parts: Sequence[tuple[Path, int]], folder: Path) -> None:
    """Move written parts into a new folder, under names that sort in row order."""
    folder.mkdir()
    paths = [path for path, rows in parts if rows] or [parts[0][0]]
    digits = max(5, len(str(len(paths))))
    for number, path in enumerate(paths):
        path.rename(folder / _PART.format(str(number).zfill(digits)))


def holds_predictions(path: Path) -> bool:
    return path.is_dir() and all(entry.match(_PART.format("*")) for entry in path.iterdir())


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
