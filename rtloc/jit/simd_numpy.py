"""The operations of `rtloc.jit.simd` in NumPy, for kernels that run as plain Python under NUMBA_DISABLE_JIT=1."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rtloc.grid import Floats
from rtloc.jit.compile import WIDTH

type Index = int | tuple[int, ...]


def _values(value: Any) -> Floats:
    return value.values if isinstance(value, Vector) else np.full(WIDTH, value, np.float32)


def _elementwise(function: Callable[..., Any]) -> Callable[..., Vector]:
    return lambda *arguments: Vector(function(*map(_values, arguments)))


class Vector:
    """32 float32 values. Like a number, and unlike an array, it is never changed in place."""

    __array_ufunc__ = None  # makes NumPy's scalars leave an operation to the methods below

    def __init__(self, values: Floats) -> None:
        self.values = values.astype(np.float32)

    __add__ = __radd__ = _elementwise(np.add)
    __mul__ = __rmul__ = _elementwise(np.multiply)
    __sub__ = _elementwise(np.subtract)
    __rsub__ = _elementwise(lambda vector, other: other - vector)
    __truediv__ = _elementwise(np.divide)
    __rtruediv__ = _elementwise(lambda vector, other: other / vector)


def _view(array: Floats, index: Index) -> Floats:
    given = index if isinstance(index, tuple) else (index,)
    *rows, first = *given, *[0] * (array.ndim - len(given))
    if min(given) < 0 or first + WIDTH > array.shape[-1]:
        raise IndexError(f"a vector at {index} does not lie within an array of shape {array.shape}")
    return array[tuple(rows)][first : first + WIDTH]


def load(array: Floats, index: Index) -> Vector:
    """Read 32 values along the last axis, from `array[index]` on. A short index is completed with zeros."""
    return Vector(_view(array, index))


def store(array: Floats, index: Index, value: Any) -> None:
    """Write a vector, or one scalar 32 times, where `load` would read."""
    _view(array, index)[:] = _values(value)


def ema_update(array: Floats, index: Index, value: Any, alpha: Any) -> Vector:
    """Move the exponential moving average at `array[index]` toward `value`, and return it."""
    mean = load(array, index)
    store(array, index, mean + (value - mean) * alpha)
    return load(array, index)


def reduce_sum(vector: Vector) -> np.float32:
    """Add up the 32 values."""
    return _values(vector).sum()


broadcast = _elementwise(np.positive)  # one scalar 32 times
maximum = _elementwise(lambda a, b: np.where(a > b, a, b))
minimum = _elementwise(lambda a, b: np.where(a < b, a, b))
sqrt = _elementwise(np.sqrt)
nearest = _elementwise(np.rint)
exponent_of = _elementwise(lambda x: np.frexp(x)[1] - 1)
mantissa_of = _elementwise(lambda x: 2 * np.frexp(x)[0])  # from 1 to 2
power_of_two = _elementwise(np.exp2)
