"""FFTs that allocate nothing. Compiled kernels use rocket-fft, and interpreted ones NumPy."""

from typing import Any

import numpy as np
import rocket_fft
from numba.extending import overload
from numpy.typing import NDArray

from rtloc.grid import Floats

_FIRST_AXIS = np.array([0], np.int64)
_SECOND_AXIS = np.array([1], np.int64)


def fft(values: NDArray[np.complex64], out: NDArray[np.complex64], scale: float) -> None:
    """Write the FFT of a one-dimensional array, times `scale`, to `out`."""
    out[:] = scale * np.fft.fft(values)


def rfft(values: Floats, out: NDArray[np.complex64]) -> None:
    """Write the real FFT of each row of `values` to that row of `out`."""
    out[:] = np.fft.rfft(values)


def irfft(spectra: NDArray[np.complex64], out: Floats) -> None:
    """Write the inverse real FFT of each row of `spectra` to that row of `out`."""
    out[:] = np.fft.irfft(spectra, out.shape[1])


@overload(fft, jit_options={"_nrt": False})
def _compiled_fft(values: Any, out: Any, scale: Any) -> Any:
    def run(values: Any, out: Any, scale: Any) -> Any:
        rocket_fft.c2c(values, out, _FIRST_AXIS, True, scale, 1)

    return run


@overload(rfft, jit_options={"_nrt": False})
def _compiled_rfft(values: Any, out: Any) -> Any:
    def run(values: Any, out: Any) -> Any:
        rocket_fft.r2c(values, out, _SECOND_AXIS, True, 1.0, 1)

    return run


@overload(irfft, jit_options={"_nrt": False})
def _compiled_irfft(spectra: Any, out: Any) -> Any:
    def run(spectra: Any, out: Any) -> Any:
        rocket_fft.c2r(spectra, out, _SECOND_AXIS, False, 1 / out.shape[1], 1)

    return run
