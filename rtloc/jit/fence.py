"""Memory fences, for counters through which one process tells another that some shared data is ready.

ARM64 may show a process's writes to another in any order, and so may the compiler on any processor.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from rtloc.jit.compile import INTERPRETED, kernel


@intrinsic
def _fence(_: Any) -> Any:
    """No read or write moves across this point."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), generate


fence: Any = (lambda: None) if INTERPRETED else _fence


@kernel
def publish(counter: NDArray[np.int64], value: int) -> None:
    """Set a counter (1,). All earlier writes become visible before the new value does."""
    fence()
    counter[0] = value


@kernel
def acquire(counter: NDArray[np.int64]) -> int:
    """Read a counter (1,). What was written before it was set can be read afterwards."""
    value = counter[0]
    fence()
    return value
