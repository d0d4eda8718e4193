"""Statistics in memory, which grow as data arrives and merge with ``+``."""

from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, Unpack

import numpy as np

from streamreg.api.incremental import IncrementalModel
from streamreg.api.options import SpecificationOptions, check_options, open_runner, specify
from streamreg.api.statistics import Statistics
from streamreg.design.coding import code_columns, require_rows
from streamreg.design.design import Design, bind
from streamreg.design.scan import Summarise
from streamreg.errors import StreamregError
from streamreg.estimation.compatibility import check_grouped
from streamreg.passes import RunOptions
from streamreg.sources import DataFile, FileSource, file_paths
from streamreg.statistics.state import State

if TYPE_CHECKING:
    import pandas as pd


class Accumulator(IncrementalModel):
    """The sufficient statistics of a model, for whatever rows it has been given.

    It takes the model arguments of `ols`. It keeps no rows, and pickles without loss.
    """

    def __init__(self, formula: str | None = None, **options: Unpack[SpecificationOptions]) -> None:
        check_options(options, SpecificationOptions)
        self._definition, self._method = specify(formula, options)
        self._design: Design | None = None
        self._state = State()
        #: Each file held, with its listing if it can be read again as it was.
        self._files: dict[str, DataFile | None] = {}
        self._all_from_files = True

    def update(self, data: Any, **options: Unpack[RunOptions]) -> Self:
        """Add rows. If that fails, nothing has changed."""
        check_options(options, RunOptions)
        runner = open_runner(data, options)
        self._refuse_repeats(file_paths(runner.source))
        design = self._settled_design()
        if design is None or _unknown(design):
            design = _completed(design, bind(self._definition, runner.source))
        check_grouped(design, self._method)
        state = runner.run(Summarise(design))
        listed = runner.source.files if isinstance(runner.source, FileSource) else ()
        files = dict.fromkeys(file_paths(runner.source)) | {file.path: file for file in listed}
        return self._absorb(design, state, files, bool(listed))

    def __add__(self, other: "Accumulator") -> "Accumulator":
        if not isinstance(other, Accumulator):
            return NotImplemented
        if reason := self._difference(other):
            raise StreamregError(f"These accumulators cannot be added: {reason}.")
        if other._design is None:
            return copy(self)
        ours = self._settled_design()
        design = _completed(ours, other._design) if other._state.moments else ours or other._design
        return copy(self)._absorb(design, other._state, other._files, other._all_from_files)

    def __radd__(self, other: object) -> "Accumulator":
        """Let `sum` start from 0."""
        return copy(self) if isinstance(other, int) and other == 0 else NotImplemented

    def _settled_design(self) -> Design | None:
        """Kinds are fixed by the first usable rows."""
        return self._design if self._state.moments else None

    def _difference(self, other: "Accumulator") -> str | None:
        if self._method != other._method:
            return f"the errors are {self._method} in one and {other._method} in the other"
        if (ours := self._settled_design()) and (theirs := other._settled_design()):
            return ours.difference(theirs)
        return self._definition.difference(other._definition)

    def _absorb(
        self, design: Design, state: State, files: Mapping[str, DataFile | None], from_files: bool
    ) -> Self:
        self._refuse_repeats(files)
        merged = Summarise(design).merge([self._state, state])
        self.__dict__.update(  # In one step, so that an interrupt cannot leave half of it.
            _design=design,
            _state=merged,
            _files=self._files | dict(files),
            _all_from_files=self._all_from_files and from_files,
        )
        return self

    def _refuse_repeats(self, paths: Iterable[str]) -> None:
        for path in filter(self._files.__contains__, paths):
            raise StreamregError(
                f"The accumulator already holds {path}, and would count its rows twice. "
                "Leave it out, or use a Model, which can replace a file that has changed."
            )

    def _statistics(self, options: Mapping[str, Any]) -> Statistics:
        if self._design is None:
            raise StreamregError("The accumulator has no rows yet. Give it some with update().")
        rows: Any = "an accumulator does not keep rows that it was given in memory"
        if self._all_from_files:
            files = filter(None, self._files.values())
            rows = open_runner(FileSource(files, options.get("storage_options")), options)
        return Statistics(self._design, self._state, self._method, rows)

    @property
    def n(self) -> int:
        """The number of rows held."""
        return self._state.nobs

    @property
    def ata(self) -> "pd.DataFrame":
        """AᵀA, where A is the design matrix. Like the sums below, it is weighted if rows are."""
        products, terms, _ = self._products()
        return products.iloc[terms, terms]

    @property
    def atx(self) -> "pd.Series":
        """Aᵀx, where x is the response."""
        products, terms, response = self._products()
        return products.iloc[terms, response]

    @property
    def sum_x(self) -> float:
        products, _, response = self._products()
        return float(products.iloc[-1, response])

    @property
    def sum_x2(self) -> float:
        products, _, response = self._products()
        return float(products.iloc[response, response])

    def _products(self) -> tuple["pd.DataFrame", np.ndarray, int]:
        """All unshifted cross products, and the places there of the terms and the response."""
        import pandas as pd

        coding = code_columns(self._statistics({}).design, self._state)
        response, *others = coding.having("response")
        if others:
            raise StreamregError("These sums are for one response, and the formula has several.")
        placement = replace(coding.placement, origin=np.zeros_like(coding.stored_origin))
        products, _ = placement.products(require_rows(self._state))
        names = [column.name for column in coding.columns]
        frame = pd.DataFrame(products.sum(axis=(0, 1)), names, names)
        return frame, coding.having("regressor", "endogenous"), response

    def __repr__(self) -> str:
        return f"<Accumulator of {self._definition.formula!r} with {self.n:,} rows>"


def _unknown(design: Design) -> list[str]:
    """The columns seen only as nulls, which rows can pass a filter without."""
    return [name for name, kind in design.kinds.items() if kind.sort == "unknown"]


def _completed(design: Design | None, later: Design) -> Design:
    """A design, with the kinds that only later data has shown."""
    if design is None:
        return later
    learned = {name: later.kinds[name] for name in _unknown(design)}
    return replace(design, kinds={**design.kinds, **learned}) if learned else design
