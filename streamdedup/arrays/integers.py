"""A cast for kernels that read small integers from arrays and compute with them as plain ones."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

# In a kernel, `int` keeps a value's own width, and Numba compiles a helper again for each width that it is given.
i64 = cast(Callable[[Any], int], np.int64)
