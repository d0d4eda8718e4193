"""The types of kernels' arguments. Each array is C-contiguous."""

from collections.abc import Callable
from inspect import signature
from itertools import product
from typing import Annotated, Any, Union, get_args, get_origin

import numba
import numpy as np

Floats = Annotated[np.ndarray, np.float64, 1]
Floats2D = Annotated[np.ndarray, np.float64, 2]
Floats3D = Annotated[np.ndarray, np.float64, 3]
Floats4D = Annotated[np.ndarray, np.float64, 4]
Ints = Annotated[np.ndarray, np.int64, 1]
Ints2D = Annotated[np.ndarray, np.int64, 2]
#: Numbers of rows, cells or levels.
Ids = Annotated[np.ndarray, np.int32, 1]
Ids2D = Annotated[np.ndarray, np.int32, 2]
Mask = Annotated[np.ndarray, np.bool_, 1]
Mask2D = Annotated[np.ndarray, np.bool_, 2]

#: Within kernels: what `machine.pointer` or `machine.stack` gives.
Pointer = Any

#: Numba's type for each argument of a function.
Types = tuple[Any, ...]


def declared_types(function: Callable[..., Any]) -> list[Types]:
    """Each combination of argument types that a kernel's annotations allow."""
    return list(product(*(_choices(p.annotation) for p in signature(function).parameters.values())))


def _choices(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Union:
        return [choice for member in get_args(annotation) for choice in _choices(member)]
    if annotation in (bool, int, float):
        return [numba.typeof(annotation())]
    _, dtype, dimensions = get_args(annotation)
    return [numba.types.Array(numba.from_dtype(dtype), dimensions, "C")]
