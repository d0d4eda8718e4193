"""Fit data into a new model, in a way that can be run again after it was stopped."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from streamreg.api.options import SavedOptions, only, specify
from streamreg.errors import StreamregError
from streamreg.estimation.solve import solve
from streamreg.model.model import Model, model_path
from streamreg.passes import RunOptions
from streamreg.sources.storage import absolute
from streamreg.store.database import check_vacant, move
from streamreg.store.ledger import Ledger


def fit_model(
    target: str,
    formula: str | None,
    data: Sequence[str],
    overwrite: bool,
    options: Mapping[str, Any],
) -> Model:
    """A model that is to be replaced stays as it is until its successor is complete."""
    path = draft = model_path(target)
    resuming = _is_begun(path, formula, data, options)
    if not resuming:
        check_vacant(path, overwrite)
        if overwrite and path.exists():
            draft = path.with_name(f".{path.name}.draft")
            resuming = _is_begun(draft, formula, data, options)
    if not resuming:
        Model.create(draft, formula, overwrite=draft != path, **only(options, SavedOptions))
    model = Model(draft)
    try:
        model.update(data, **only(options, RunOptions))
    except BaseException:
        with suppress(StreamregError):
            if not (resuming or model.sources):  # Nothing was saved to resume from.
                draft.unlink()
        raise
    _require_result(model)
    if draft != path:
        move(draft, path)
    return Model(path)


def _require_result(model: Model) -> None:
    """A fit that is refused leaves no model, so that it can be corrected and run again."""
    if model.history()[-1].params:
        return
    try:
        statistics = model._statistics({}).solvable({})
        if not (statistics.is_by_group and statistics.state.nobs):
            solve(statistics.design, statistics.state)
    except StreamregError:
        model.path.unlink()
        raise


def _is_begun(
    path: Path, formula: str | None, data: Sequence[str], options: Mapping[str, Any]
) -> bool:
    """Whether a file is the start of this very fit."""
    try:
        head = Ledger.load(path).head
    except StreamregError:
        return False
    same = (head.definition, head.method) == specify(formula, options)
    return same and not head.binding and set(head.sources) <= set(map(absolute, data))
