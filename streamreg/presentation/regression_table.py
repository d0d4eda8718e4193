"""The regression table of maketables, with names that stay text in LaTeX too."""

from copy import copy
from inspect import signature
from typing import Any

from streamreg.errors import StreamregError

try:
    from maketables import ETable, MTable
except ImportError:
    raise StreamregError(
        'Tables need maketables. In your clone of streamreg, run: pip install ".[tables]"'
    ) from None

#: Both take any other option too, and ignore it. `digits` has no effect beside a format.
OPTIONS = {*signature(ETable).parameters, *signature(MTable).parameters}
OPTIONS -= {"models", "df", "kwargs", "digits"}
_LATEX = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    # After the end of a line, a bracket would open an argument.
    | {"[": "{[}", "]": "{]}", "\\": r"\textbackslash{}", "|": r"\textbar{}"}
    | {"^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}"}
)


class RegressionTable(ETable):
    """maketables escapes text for HTML, but hands it to LaTeX as code."""

    def _output_tex(self, *args: Any, **options: Any) -> str:
        """Every way to LaTeX comes through here: `make`, `save`, `update_tex` and a notebook."""
        escaped = copy(self)
        escaped.df = self.df.astype(object).map(_as_latex)
        escaped.df = escaped.df.rename(index=_as_latex, columns=_as_latex)
        escaped.caption, escaped.notes = _as_latex(self.caption), _as_latex(self.notes)
        return ETable._output_tex(escaped, *args, **options)


def _as_latex(text: Any) -> Any:
    return text.translate(_LATEX) if isinstance(text, str) else text
