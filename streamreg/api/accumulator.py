"""Statistics in memory, which grow as data arrives and merge with ``+``."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from threading import Lock
from typing import TYPE_CHECKING, Any, Self, Unpack

import numpy as np

from streamreg.api.contents import Contents, Files
from streamreg.api.first_pass import keeping_errors, with_learned
from streamreg.api.incremental import IncrementalModel
from streamreg.api.keywords import keywords
from streamreg.api.options import SpecificationOptions, check_options, open_runner, specify
from streamreg.api.pickling import Versioned
from streamreg.api.statistics import Statistics
from streamreg.design.binding import BoundDesign, IncompatibleDesigns
from streamreg.design.coding import code_columns, require_rows
from streamreg.design.scan import Summarise
from streamreg.errors import StreamregError
from streamreg.passes import Runner, RunOptions
from streamreg.sources import FileSource
from streamreg.sources.storage import Options

if TYPE_CHECKING:
    import pandas as pd


_NOT_KEPT = "an accumulator does not keep rows that it was given in memory"


class Accumulator(IncrementalModel, Versioned):
    """The sufficient statistics of a model, for whatever rows it has been given.

    It takes the model arguments of `ols`, and its formulas, such as ``"y ~ x | firm + year"`` with
    absorbed effects and ``"y ~ x | price ~ cost"`` with instruments. `by` keeps each group of rows
    apart, and `folds` serve to cross-validate a penalty. It keeps no rows, pickles without loss,
    and can be shared between threads.
    """

    @keywords(SpecificationOptions, refused=["singletons"])
    def __init__(self, formula: str | None = None, **options: Unpack[SpecificationOptions]) -> None:
        check_options(options, SpecificationOptions)
        self._definition, self._method = specify(formula, options)
        self._contents = Contents()
        #: Taken to merge a pass into the contents, and never during the pass.
        self._lock = Lock()

    @keywords(RunOptions)
    def update(self, data: Any, **options: Unpack[RunOptions]) -> Self:
        """Add rows. If that fails, nothing has changed."""
        check_options(options, RunOptions)
        runner = open_runner(data, options)
        while True:
            before = self._contents
            added = self._read(runner, before, options.get("storage_options"))
            with self._lock:
                try:
                    self._contents = self._checked(self._contents + added)
                    return self
                except IncompatibleDesigns as reason:
                    # If another thread has fixed the kinds meanwhile, read again under those.
                    if self._contents is before or not runner.source.repeatable:
                        raise StreamregError(f"These rows cannot be added: {reason}.") from None

    def _read(self, runner: Runner, before: Contents, storage: Options) -> Contents:
        source = runner.source
        files = Files.of(source)
        before.files.refuse_repeats(files)
        if before.bound is None:
            bound = BoundDesign.first(self._definition, source)
        else:
            bound = before.bound.for_data(source, has_rows=before.nobs > 0)
        if bound.keys:
            bound = bound.for_origins([*before.files.origins, *files.origins])
            if isinstance(source, FileSource):  # A key that is text in earlier files stays text.
                everything = FileSource([*before.files.examples.values(), *source.files], storage)
                runner = replace(runner, source=everything.subset(source.files))
        if not before.nobs:
            bound = replace(bound, design=with_learned(bound.design, runner, is_growing=True))
        in_memory = files.has_others or before.files.has_others
        job = keeping_errors(bound.design, self._method, _NOT_KEPT if in_memory else None)
        if before.lacks_robust:
            job = Summarise(bound.design)
        return Contents(bound, (runner.run(job),), files)

    def _checked(self, contents: Contents) -> Contents:
        """Refuse contents that would put the default errors out of reach."""
        if contents.bound and contents.files.has_others and contents.lacks_robust:
            job = keeping_errors(contents.bound.design, self._method, _NOT_KEPT)
            if job.refusal:
                raise StreamregError(job.refusal)
        return contents

    def __add__(self, other: Accumulator) -> Accumulator:
        if not isinstance(other, Accumulator):
            return NotImplemented
        total, theirs = copy(self), other._contents
        try:
            if self._method != other._method:
                errors = f"the errors are {self._method} in one and {other._method} in the other"
                raise IncompatibleDesigns(errors)
            has_data = total._contents.bound and theirs.bound
            if not has_data and (difference := self._definition.difference(other._definition)):
                raise IncompatibleDesigns(difference)
            total._contents = self._checked(total._contents + theirs)
        except IncompatibleDesigns as reason:
            raise StreamregError(f"These accumulators cannot be added: {reason}.") from None
        return total

    def __radd__(self, other: object) -> Accumulator:
        """Let `sum` start from 0."""
        return copy(self) if isinstance(other, int) and other == 0 else NotImplemented

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__setstate__(vars(self))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=Lock())

    def _statistics(self, options: Mapping[str, Any]) -> Statistics:
        contents = self._contents
        if contents.bound is None:
            raise StreamregError("The accumulator has no rows yet. Give it some with update().")
        rows: Any = _NOT_KEPT
        if not contents.files.has_others:
            rows = open_runner(
                FileSource(contents.files.listed, options.get("storage_options")), options
            )
        return Statistics(contents.bound.design, contents.state, self._method, rows)

    @property
    def n(self) -> int:
        """The number of rows in the fit."""
        return self._contents.nobs

    @property
    def ata(self) -> pd.DataFrame:
        """AᵀA, where A is the design matrix. Like the sums below, it is weighted if rows are."""
        products, terms, _ = self._products()
        return products.iloc[terms, terms]

    @property
    def atx(self) -> pd.Series:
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

    def _products(self) -> tuple[pd.DataFrame, np.ndarray, int]:
        """All unshifted cross products, and the places there of the terms and the response."""
        import pandas as pd

        statistics = self._statistics({}).standardised()
        coding = code_columns(statistics.design, statistics.state)
        response, *others = coding.having("response")
        if others:
            raise StreamregError("These sums are for one response, and the formula has several.")
        placement = replace(coding.placement, origin=np.zeros_like(coding.stored_origin))
        products, _ = placement.products(require_rows(statistics.state))
        names = [column.name for column in coding.columns]
        frame = pd.DataFrame(products.sum(axis=(0, 1)), names, names)
        return frame, coding.having("regressor", "endogenous"), response

    def __repr__(self) -> str:
        return f"<Accumulator of {self._definition.formula!r} with {self.n:,} rows>"
