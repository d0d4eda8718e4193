"""Exact regression on data larger than memory.

Names are imported on first use, so that the command line starts quickly.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamreg.errors import StreamregError, StreamregWarning
from streamreg.version import __version__ as __version__

if TYPE_CHECKING:
    from streamreg.api.accumulator import Accumulator
    from streamreg.api.fitting import glm, ols, ols_by, ols_many
    from streamreg.api.glm_result import GLMResult
    from streamreg.api.grouped import GroupedResult
    from streamreg.api.penalised import PenalisedResult, elastic_net, lasso, ridge
    from streamreg.api.result import Result
    from streamreg.api.tables import table
    from streamreg.model import Model

__all__ = [
    "Accumulator",
    "GLMResult",
    "GroupedResult",
    "Model",
    "PenalisedResult",
    "Result",
    "StreamregError",
    "StreamregWarning",
    "elastic_net",
    "glm",
    "lasso",
    "ols",
    "ols_by",
    "ols_many",
    "ridge",
    "table",
]

_MODULES = {
    "api.accumulator": ["Accumulator"],
    "api.fitting": ["glm", "ols", "ols_by", "ols_many"],
    "api.glm_result": ["GLMResult"],
    "api.grouped": ["GroupedResult"],
    "model": ["Model"],
    "api.penalised": ["PenalisedResult", "elastic_net", "lasso", "ridge"],
    "api.result": ["Result"],
    "api.tables": ["table"],
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"streamreg.{module}"), name)
    raise AttributeError(f"module 'streamreg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


class _EarlyPickles:
    """Explains a pickle so old that it states no version, and names a module that is gone."""

    class Error(StreamregError, ModuleNotFoundError):
        pass

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        results = "grouped penalised results presentation.evaluation presentation.hypotheses"
        if name in {f"streamreg.{module}" for module in ("accumulator", *results.split())}:
            raise self.Error(
                f"There is no module {name}. If a pickle names it, an earlier version of streamreg "
                "wrote that: load it with that version. To keep a fit, use a saved model."
            )


sys.meta_path.append(_EarlyPickles())
