"""The public face of a saved model."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from streamreg.api.incremental import IncrementalModel, SolveOptions
from streamreg.api.keywords import keywords
from streamreg.api.options import SavedOptions, check_options, specify
from streamreg.errors import StreamregError
from streamreg.model import merging, removing
from streamreg.model.changes import Changes
from streamreg.model.missing import Answers, MissingFiles
from streamreg.model.named_rows import update_rows
from streamreg.model.rereading import in_order
from streamreg.model.statistics import SavedStatistics
from streamreg.model.updating import update_files
from streamreg.passes import RunOptions
from streamreg.sources.listing import PathLike
from streamreg.sources.opening import named_by_path
from streamreg.sources.storage import is_url
from streamreg.store.database import check_vacant, creating, scratch_copy, transaction
from streamreg.store.ledger import Ledger, read_head, read_history, write_lock
from streamreg.store.records import Head, Part, Step


@dataclass(frozen=True)
class Model(IncrementalModel):
    """A model in a file. After any changes, its result is that of a fresh fit to what it holds.

    Get one from `create`, `open` or `merge`. Each call reads the file anew, and one that fails
    leaves the result as it was. Threads may share it.
    """

    path: Path

    @classmethod
    @keywords(SavedOptions, refused=["singletons"])
    def create(
        cls,
        path: PathLike,
        formula: str | None = None,
        *,
        overwrite: bool = False,
        **options: Unpack[SavedOptions],
    ) -> Model:
        """A new model that holds no rows yet. It takes the arguments of `Accumulator`.

        Formulas are those of `ols`, such as ``"y ~ x | firm + year"`` with absorbed effects and
        ``"y ~ x | price ~ cost"`` with instruments. With a `family`, as in `glm`, each change
        reads all the files again, and `result` gives a `GLMResult`.
        """
        check_options(options, SavedOptions)
        path, head = model_path(path), Head(*specify(formula, options))
        with creating(path, overwrite) as database:
            Ledger(path, head).write(database, head, [], [], None)
        return cls(path)

    @classmethod
    def open(cls, path: PathLike) -> Model:
        """A saved model. Its data need not be at hand, nor the file writable."""
        model = cls(model_path(path))
        model._head()
        return model

    @classmethod
    def merge(
        cls, path: PathLike, models: Iterable[Model | PathLike], *, overwrite: bool = False
    ) -> Model:
        """A new model of all that some others hold. They must share a definition, and no file."""
        path = model_path(path)
        check_vacant(path, overwrite)
        several = [models] if isinstance(models, Model | str | os.PathLike) else models
        paths = [x.path if isinstance(x, Model) else model_path(x) for x in several]
        if not paths:
            raise StreamregError("Name the models to merge.")
        merging.merge(path, list(map(Ledger.load, paths)), overwrite)
        return cls(path)

    @keywords(RunOptions)
    def update(
        self,
        data: Any = None,
        *,
        name: str | None = None,
        missing_files: MissingFiles = "stop",
        restore: bool = False,
        dry_run: bool = False,
        **options: Unpack[RunOptions],
    ) -> Changes:
        """Add new files and replace changed ones, in the model's sources and in `data`.

        Args:
            data: Files, folders, globs or URLs, which the model remembers as sources. Or, with
                `name`, rows in memory.
            name: What to keep rows from memory under. They replace any rows of that name.
            missing_files: For files that have vanished, whether to ``"stop"`` and ask, or to
                ``"keep"`` or ``"drop"`` their rows. Or a dict of those by path, folder or glob.
            restore: Whether the files in `data` count even if they, or their rows, were removed.
            dry_run: Whether to find out what would happen, and change nothing.
        """
        check_options(options, RunOptions)
        answers = Answers.of(missing_files)
        if name is not None and not (isinstance(name, str) and name):
            raise StreamregError(f"The name of rows must be some text, not {name!r}.")
        if name is not None and (restore or missing_files != "stop"):
            raise StreamregError("restore and missing_files are for files. Leave them out here.")
        with scratch_copy(self.path) if dry_run else nullcontext(self.path) as path:
            if name is not None:
                return update_rows(path, data, name, options)
            paths = [] if data is None else _paths(data)
            with write_lock(path):
                return update_files(Ledger.load(path), paths, answers, restore, options)

    def remove(self, *targets: PathLike | Iterable[PathLike]) -> Changes:
        """Take out files by path, folder or glob, or rows by name. Updates then leave them out."""
        names = [os.fspath(path) for target in targets for path in _paths(target)]
        with write_lock(self.path):
            return removing.remove(Ledger.load(self.path), names)

    def _statistics(self, options: Mapping[str, Any]) -> SavedStatistics:
        return SavedStatistics.load(self.path, options)

    def files(self) -> list[Part]:
        """The files and named rows in the fit, each with its `name`, `nobs` and `status`."""
        ledger = Ledger.load(self.path)
        return in_order(ledger.head.sources, ledger.counted)

    def history(self) -> list[Step]:
        """The coefficients and their standard errors as each change left them, oldest first."""
        with transaction(self.path) as database:
            return read_history(database)

    @keywords(SolveOptions)
    def report(
        self, out: PathLike, overwrite: bool = False, **options: Unpack[SolveOptions]
    ) -> None:
        """Write the result's HTML report, with how the coefficients have moved."""
        self.result(**options).report(out, history=self.history(), overwrite=overwrite)

    @property
    def sources(self) -> tuple[str, ...]:
        """The files, folders and globs that an update lists."""
        return self._head().sources

    @property
    def unfinished(self) -> bool:
        """Whether an update has saved progress that no result shows yet."""
        return self._head().unfinished

    def _head(self) -> Head:
        with transaction(self.path) as database:
            return read_head(database)


def model_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike) or is_url(os.fspath(path)):
        raise StreamregError("A model is a local file. Give its path, and copy it where you like.")
    return Path(os.path.realpath(os.path.expanduser(path)))


def _paths(data: Any) -> list[PathLike]:
    paths = []
    for item in data if isinstance(data, list | tuple | set | Iterator) else [data]:
        if not isinstance(path := named_by_path(item), str | os.PathLike):
            raise StreamregError(
                "Rows from memory go by a name, so that giving them again cannot count them "
                "twice, as in update(rows, name='2027-01-02') and remove('2027-01-02')."
            )
        paths.append(path)
    return paths
