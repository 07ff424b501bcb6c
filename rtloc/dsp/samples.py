"""Checking and converting the audio that a caller passes."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtloc.dsp import resample
from rtloc.errors import RtlocError
from rtloc.grid import MAX_MICROPHONES, Floats


def checked_rate(sample_rate: object) -> int:
    """Return the sample rate as a whole number of Hz. Refuse a rate that the engine does not support."""
    if isinstance(sample_rate, Real):
        rate = float(sample_rate)
        if resample.MIN_RATE <= rate <= resample.MAX_RATE and rate.is_integer():
            return int(rate)
    limits = f"{resample.MIN_RATE} to {resample.MAX_RATE}"
    raise RtlocError(f"a sample rate of {sample_rate} Hz is not supported. Use a whole number from {limits}")


def check_layout(audio: NDArray[Any], channels: int = 2) -> None:
    """Refuse audio that is not (frames, channels) of floats or integer PCM."""
    if audio.shape[1:] != (channels,):
        order = "with the left ear in the first column" if channels == 2 else "as these microphones record it"
        is_array = channels == 2 and audio.ndim == 2 and 2 < audio.shape[1] <= MAX_MICROPHONES
        hint = ". To locate with more, say which they are with microphones=" if is_array else ""
        raise RtlocError(f"audio has shape {audio.shape}. Pass (frames, {channels}), {order}{hint}")
    if audio.dtype.kind != "f" and (audio.dtype.kind not in "iu" or audio.itemsize > 4):
        raise RtlocError(f"audio has type {audio.dtype}. Pass floats at full scale 1, or 8, 16 or 32-bit integer PCM")


def as_float(audio: NDArray[Any]) -> Floats:
    """Convert audio that has passed `check_layout` to contiguous float32 at full scale 1."""
    if audio.dtype.kind == "f":
        with np.errstate(over="ignore"):
            return np.require(audio, np.float32, ["C", "W"])  # kernels would be compiled again for a read-only array
    return np.multiply(audio, 2.0 ** (1 - 8 * audio.itemsize), dtype=np.float32, order="C") - (audio.dtype.kind == "u")
