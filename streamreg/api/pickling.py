"""Pickles are transport within one version. One from another is refused before it is read."""

from typing import Any

from streamreg import version
from streamreg.errors import StreamregError


class Versioned:
    """An object whose pickle starts with the version of streamreg that wrote it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _blank, (_Version(), type(self)), self.__getstate__()


class _Version:
    """It is loaded, and so checked, before any class that another version may lack."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _check_version, (version.__version__,)


# Every later version must keep the names of these two functions, and of this module.
def _blank(_: object, kind: type) -> object:
    return object.__new__(kind)


def _check_version(written: str) -> None:
    if written != version.__version__:
        raise StreamregError(
            f"This pickle was written by streamreg {written}, and this is {version.__version__}. "
            "Load it with the version that wrote it. To keep a fit, use a saved model (sr.Model)."
        )
