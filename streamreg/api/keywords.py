"""Show the keys of ``**options`` to `help`, `inspect.signature` and a notebook's completion.

Type checkers read them from ``Unpack[...]``. At run time nothing does, so they are put into the
function's signature, from the same TypedDict.
"""

from collections.abc import Callable, Collection
from inspect import Parameter, signature
from typing import Any


def keywords[F: Callable[..., Any]](
    options: type, refused: Collection[str] = ()
) -> Callable[[F], F]:
    """List the keys of the TypedDict `options`, but for those that the function only refuses."""

    def decorate(function: F) -> F:
        written = signature(function)
        *parameters, _ = written.parameters.values()
        parameters += [
            Parameter(name, Parameter.KEYWORD_ONLY, default=None)
            for name in options.__annotations__
            if name not in refused
        ]
        vars(function)["__signature__"] = written.replace(parameters=parameters)
        return function

    return decorate
