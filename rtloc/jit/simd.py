"""SIMD vectors: 32 float32 values that a kernel treats as one number, most often one value for each band.

A `Vector` is an LLVM vector, which becomes AVX or NEON registers. numba's own loop vectoriser keeps accumulators in
memory and has no vector logarithm, which makes the same kernels several times slower. Vectors exist only inside
kernels. They support + - * / with each other and with scalars, and the functions below, which `simd_numpy` defines in
plain terms. Compiled kernels check their indices only with NUMBA_BOUNDSCHECK=1.
"""

from typing import Any

import numpy as np

from rtloc.jit import simd_llvm, simd_numpy
from rtloc.jit.compile import INTERPRETED, WIDTH, subkernel

__all__ = ["WIDTH"]

Vector = Any

_backend: Any = simd_numpy if INTERPRETED else simd_llvm
load = _backend.load
store = _backend.store
ema_update = _backend.ema_update
broadcast = _backend.broadcast
reduce_sum = _backend.reduce_sum
maximum = _backend.maximum
minimum = _backend.minimum
sqrt = _backend.sqrt
nearest = _backend.nearest
_exponent_of = _backend.exponent_of
_mantissa_of = _backend.mantissa_of
_power_of_two = _backend.power_of_two

_LOG_2 = float(np.log(2))
_ROOT_2 = float(np.sqrt(2))


@subkernel
def log(x: Vector) -> Vector:
    """Natural logarithm of positive, normal numbers, to about 1e-6: the artanh series around the square root of 2."""
    mantissa = _mantissa_of(x)
    s = (mantissa - _ROOT_2) / (mantissa + _ROOT_2)
    square = s * s
    return (_exponent_of(x) + 0.5) * _LOG_2 + s * (2.0 + square * (2 / 3 + square * 0.41))


@subkernel
def exp(x: Vector) -> Vector:
    """Exponential of x from -87 to 87, with a relative error of about 4e-6: a power of 2 times a Taylor series."""
    whole = nearest(x * (1 / _LOG_2))
    r = x - whole * _LOG_2
    return _power_of_two(whole) * (1.0 + r * (1.0 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120))))))
