"""What the hearing aid is compared with: fixed binaural beamformers, with filters as short as its own."""

import numpy as np
from scipy import fft, signal

from rtloc.aid import filter_design
from rtloc.grid import RATE, Floats
from rtloc.io.sofa import direct_sound
from rtloc.scenes.heads import ONSET, TAPS

_SIZE = 512
_DELAY = filter_design.delay_at(RATE)
_WINDOW = filter_design.window(2 * _DELAY + 1, _DELAY)
_DIAGONAL_LOADING = 1e-3


def steering_vector(impulse: Floats) -> Floats:
    """Compute the spectrum (bins, 2) of the direct sound in an impulse response (2, taps)."""
    return fft.rfft(direct_sound(impulse[None], ONSET, TAPS - ONSET)[0] * signal.windows.tukey(TAPS, 0.25), _SIZE).T


def covariance_of(sound: Floats) -> Floats:
    """Compute the spatial covariance (bins, 2, 2) of a sound (frames, 2)."""
    spectra = signal.stft(sound.T, nperseg=_SIZE)[2].transpose(1, 0, 2)
    return spectra @ spectra.conj().mT


def beamform(audio: Floats, vector: Floats, covariance: Floats) -> Floats:
    """Apply the binaural MVDR beamformer (Capon 1969).

    It minimises the output power for `covariance`, and passes sound with the steering `vector` unchanged.
    """
    trace = np.trace(covariance, axis1=1, axis2=2).real[:, None, None] + 1e-30
    weights = np.linalg.solve(covariance / trace + _DIAGONAL_LOADING * np.eye(2), vector[..., None]).conj().mT
    response = vector[..., None] * weights / (weights @ vector[..., None] + 1e-30)
    taps = np.roll(fft.irfft(response, axis=0), _DELAY, axis=0)[: len(_WINDOW)] * _WINDOW[:, None, None]
    return signal.fftconvolve(audio[:, None], taps, axes=0)[: len(audio)].sum(axis=2)
