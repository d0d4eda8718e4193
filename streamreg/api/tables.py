"""Regression tables, which maketables lays out."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zipfile import ZipFile, is_zipfile

from streamreg.api.staging import require_room, staged
from streamreg.errors import StreamregError, listed, suggestion

if TYPE_CHECKING:
    from streamreg.presentation.regression_table import RegressionTable

FORMATS = "tex", "html", "docx"
#: What marks a file as an earlier table, which may be replaced.
_MARK = "Regression table by streamreg"
_OPENINGS = {"tex": f"% {_MARK}\n", "html": f'<!-- {_MARK} -->\n<meta charset="utf-8">\n'}


def table(
    fits: Any, out: str | os.PathLike[str] | None = None, overwrite: bool = False, **layout: Any
) -> RegressionTable:
    """Fits side by side, as a ``maketables.ETable`` in which all text stays text.

    Args:
        fits: A result, a list of those, or what `ols_many` gives.
        out: A file to write: LaTeX (``.tex``), HTML (``.html``) or Word (``.docx``).
        overwrite: Whether to replace an earlier table there. No other file is ever replaced.
        layout: Options of ``ETable``, such as `labels`, `keep`, `drop`, `model_stats`,
            `model_heads`, `coef_fmt` and `caption`.
    """
    from streamreg.presentation.regression_table import OPTIONS, RegressionTable

    fits = fits.values() if isinstance(fits, Mapping) else fits
    fits = list(fits) if isinstance(fits, Iterable) else [fits]
    if unknown := layout.keys() - OPTIONS:
        name = min(unknown)
        raise StreamregError(f"A table has no option {name!r}. {suggestion(name, OPTIONS)}")
    if any(hasattr(fit, "to_list") and not len(fit.params) for fit in fits):
        raise StreamregError("A fit without coefficients has nothing to show in a table.")
    try:
        laid_out = RegressionTable(fits, **layout)
    except (IndexError, TypeError, ValueError, re.error) as error:
        if fits and all(hasattr(fit, "to_list") for fit in fits):
            raise StreamregError(f"Cannot lay out the table: {error}") from None
        raise StreamregError(
            "A table takes one or more results with standard errors, such as those of ols, glm "
            "and a saved model's result()."
        ) from None
    if "coef" not in laid_out.df.index.get_level_values(0):
        raise StreamregError(
            "keep and drop leave no coefficient. Check them against the table's names."
        )
    if out is not None:
        _write(laid_out, out, overwrite)
    return laid_out


def require_table_file(out: str | os.PathLike[str], overwrite: bool) -> str:
    """The format of a file that can be written."""
    if (kind := Path(out).suffix.lower().removeprefix(".")) not in FORMATS:
        endings = listed(f".{name}" for name in FORMATS)
        raise StreamregError(f"The name of a table's file ends in one of {endings}.")
    require_room(out, overwrite, _is_table)
    return kind


def _write(laid_out: RegressionTable, out: str | os.PathLike[str], overwrite: bool) -> None:
    kind = require_table_file(out, overwrite)
    made: Any = laid_out.make(kind)
    with staged(out, overwrite, _is_table) as path:
        if kind == "docx":
            made.save(str(path))
            with ZipFile(path, "a") as archive:  # Word drops this when it saves a user's edits.
                archive.comment = _MARK.encode()
        else:
            path.write_text(_OPENINGS[kind] + made + "\n", "utf-8")


def _is_table(path: Path) -> bool:
    if not path.is_file():
        return False
    if is_zipfile(path):
        with ZipFile(path) as archive:
            return archive.comment == _MARK.encode()
    with path.open(encoding="utf-8", errors="replace") as file:
        return file.read(100).startswith(tuple(_OPENINGS.values()))
