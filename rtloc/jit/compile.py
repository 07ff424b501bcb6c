"""How kernels are compiled and cached."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import event
from numba.extending import lower_cast, register_jitable
from numpy.typing import DTypeLike, NDArray

from rtloc.grid import Records
from rtloc.jit.cache import KernelCache

# numba renews a cached kernel when its own file changes, but not when a kernel or constant that it uses does.
# With a digest of the source in its name, an edited checkout never runs stale code.
# A kernel may lie in any module, and use a constant from any other, so the digest is of the whole package.
# The digest also separates kernels with bounds checks from those without, which numba's own cache key does not.
_DIGEST = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    + bytes([bool(numba.config.BOUNDSCHECK)])
).hexdigest()[:8]

INTERPRETED = bool(numba.config.DISABLE_JIT)
"""Whether NUMBA_DISABLE_JIT=1 is set. Kernels then run as plain Python, for a debugger, and far too slowly for use."""
WIDTH = 32  # float32 values in a SIMD vector
_CACHE_LINE_BYTES = 64
_LAYOUTS: dict[np.dtype[Any], np.dtype[Any]] = {}
_MACHINE_CODE: dict[tuple[object, ...], Callable[..., Any]] = {}

# Everything in fastmath but "nnan" and "ninf": kernels test for NaN and write it.
# Kernels allocate nothing, so they do without numba's runtime and its counting of references.
_OPTIONS = {"nogil": True, "_nrt": False, "error_model": "numpy", "fastmath": {"contract", "reassoc", "arcp", "nsz"}}


class _CompileNotice(event.Listener):
    """Logs one message when the first kernel is compiled, to explain the wait."""

    said = False

    def on_start(self, happening: Any) -> None:
        if not self.said and _DIGEST in happening.data["dispatcher"].py_func.__qualname__:
            self.said = True
            logging.getLogger("rtloc").info("compiling the kernels for this machine, which takes some seconds, once")

    def on_end(self, happening: Any) -> None:
        """Nothing to say."""


event.register("numba:compile", _CompileNotice())


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls, and keep the machine code on disk."""
    function.__qualname__ += _DIGEST
    compiled = numba.njit(no_cfunc_wrapper=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # neither the package's nor the user's cache folder is writable
        compiled._cache = KernelCache(function)
    return compiled


def specialised(compiled: Any, *examples: object) -> Callable[..., Any]:
    """Return a kernel's machine code for arguments of the same types as the `examples`.

    That saves the microsecond in which numba finds it at each call. Nothing then checks the arguments' types, so its
    arrays must have the examples' layouts, and be contiguous.
    """
    if INTERPRETED:
        return compiled
    key = compiled, *((each.dtype, each.ndim) if isinstance(each, np.ndarray) else type(each) for each in examples)
    if key not in _MACHINE_CODE:  # numba takes milliseconds to work out the type of a record
        _MACHINE_CODE[key] = compiled.compile(tuple(map(numba.typeof, examples)))
    return _MACHINE_CODE[key]


def subkernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark a function that kernels call. It is compiled into them; called from Python, it stays Python."""
    return register_jitable(**_OPTIONS)(function)


@lower_cast(numba.types.NestedArray, numba.types.Array)
def _as_plain_array(context: Any, builder: Any, source: Any, target: Any, array: Any) -> Any:
    """An array in a record has the same representation as any other. `inlined` needs this cast."""
    return array


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark a subkernel that is copied into each call, so that its loops are optimised for that call's sizes.

    To numba, each shape of array in a record is a type of its own, for which it would compile the function again.
    Here they all count as plain arrays, which saves seconds on the first run. Python cannot call the result.
    """
    if INTERPRETED:
        return function
    compiled = numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    template_for = compiled.get_call_template

    def without_shape(kind: Any) -> Any:
        return kind.copy() if isinstance(kind, numba.types.NestedArray) else kind

    compiled.get_call_template = lambda kinds, keywords: template_for(tuple(map(without_shape, kinds)), keywords)
    return compiled


class _InterpretedRecord(np.void):  # type: ignore[misc]  # NumPy allows it, as its own `record` shows
    """A record whose fields are attributes, as they are in compiled kernels."""

    def __getattribute__(self, name: str) -> Any:
        return self[name] if name in super().__getattribute__("dtype").names else super().__getattribute__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value


def record(**fields: Any) -> np.dtype[Any]:
    """Make the layout of a kernel's state or result. A shape stands for a float32 array of that shape.

    One record crosses from Python into a kernel faster than several arrays, and its sizes are compile-time constants.
    """
    layout = np.dtype(
        [(name, np.float32, kind) if isinstance(kind, tuple) else (name, kind) for name, kind in fields.items()],
        align=True,
    )
    # Equal layouts are one object. Otherwise numba would compare them field by field at every call of a kernel.
    return _LAYOUTS.setdefault(layout, np.dtype((_InterpretedRecord, layout)) if INTERPRETED else layout)


def aligned_record(**fields: Any) -> np.dtype[Any]:
    """Make a `record` that fills whole cache lines, so that the vectors of what follows it stay aligned."""
    padding = -record(**fields).itemsize % _CACHE_LINE_BYTES
    return record(**fields, padding=np.dtype((np.uint8, (padding or _CACHE_LINE_BYTES,))))


def aligned(shape: int | tuple[int, ...], kind: DTypeLike) -> NDArray[Any]:
    """Allocate zeros that start on a cache line.

    NumPy promises only 16 bytes, and a vector that straddles two cache lines takes two loads.
    """
    size = int(np.prod(shape)) * np.dtype(kind).itemsize
    memory = np.zeros(size + _CACHE_LINE_BYTES, np.uint8)
    return np.ndarray(shape, kind, memory, -memory.ctypes.data % _CACHE_LINE_BYTES)


def new_state(layout: np.dtype[Any], **values: Any) -> Records:
    """Allocate one record, which is zeros apart from `values`."""
    state = aligned(1, layout)
    for name, value in values.items():
        state[name] = value
    return state
