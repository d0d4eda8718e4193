"""The types of kernels' arguments. Each array is C-contiguous."""

from typing import Annotated, Any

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
