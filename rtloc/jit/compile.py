"""How kernels are compiled and cached."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core import event
from numba.extending import register_jitable
from numpy.typing import DTypeLike, NDArray

from rtloc.grid import Records
from rtloc.jit.cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

# numba renews a cached kernel when its own file changes, but not when a kernel or constant that it uses does.
# With a digest of the source in its name, an edited checkout never runs stale code.
# A kernel may lie in any module, and use a constant from any other, so the digest is of the whole package.
_SOURCES = sorted(Path(__file__).parents[1].rglob("*.py"))
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:8]

_LINE = 64  # bytes

# Everything in fastmath but "nnan" and "ninf": kernels test for NaN and write it.
# Kernels allocate nothing, so they do without numba's runtime and its counting of references.
_OPTIONS = {"nogil": True, "_nrt": False, "error_model": "numpy", "fastmath": {"contract", "reassoc", "arcp", "nsz"}}


class _Notice(event.Listener):
    """Says once that the wait is for compiling."""

    said = False

    def on_start(self, happening: Any) -> None:
        if not self.said and _DIGEST in happening.data["dispatcher"].py_func.__qualname__:
            self.said = True
            logging.getLogger("rtloc").info("compiling the kernels for this machine, which takes some seconds, once")

    def on_end(self, happening: Any) -> None:
        """Nothing to say."""


event.register("numba:compile", _Notice())


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and keep the machine code on disk."""
    function.__qualname__ += _DIGEST
    compiled = numba.njit(no_cfunc_wrapper=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # neither the install nor the user's cache folder can be written
        compiled._cache = KernelCache(function)
    return compiled


def part(function: Function) -> Function:
    """Mark a function that kernels call. It is compiled into them; called from Python, it stays Python."""
    return register_jitable(**_OPTIONS)(function)


def record(**fields: Any) -> np.dtype[Any]:
    """The layout of a kernel's state or result. A shape stands for a float32 array of that shape.

    One record crosses from Python into a kernel faster than several arrays, and its sizes are compile-time constants.
    """
    return np.dtype(
        [(name, np.float32, kind) if isinstance(kind, tuple) else (name, kind) for name, kind in fields.items()],
        align=True,
    )


def aligned(shape: int | tuple[int, ...], kind: DTypeLike) -> NDArray[Any]:
    """Zeros that start on a cache line. NumPy promises 16 bytes, and a vector that straddles two lines loads twice."""
    size = int(np.prod(shape)) * np.dtype(kind).itemsize
    memory = np.zeros(size + _LINE, np.uint8)
    return np.ndarray(shape, kind, memory, -memory.ctypes.data % _LINE)


def new_state(layout: np.dtype[Any], **values: Any) -> Records:
    """One record of zeros, apart from `values`."""
    state = aligned(1, layout)
    for name, value in values.items():
        state[name] = value
    return state
