"""pyroomacoustics' localizers, fitted to a head as fairly as two free-field microphones allow, and its separators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyroomacoustics
from scipy import optimize, signal

from rtloc.grid import AZIMUTHS, FFT_SIZE, HOP, RATE, Floats
from rtloc.scenes.protocol import Protocol, draw_sound, place

# Around a head, sound takes up to 0.8 ms from ear to ear: as long as in free air between microphones this far apart.
SPACING = 0.28
GRID = np.arange(-90.0, 90.5, 1.0)
BANDS_TRIED = [(100, 1500), (300, 1500), (300, 3500), (500, 4000), (100, 7500)]
_MICROPHONES = np.array([[0.0, 0.0], [SPACING / 2, -SPACING / 2]])
_WINDOW = np.hanning(FFT_SIZE)


def new_finder(algorithm: str, grid: Floats) -> Any:
    """One of pyroomacoustics' direction finders over the frontal half."""
    return pyroomacoustics.doa.algorithms[algorithm](_MICROPHONES, RATE, FFT_SIZE, azimuth=np.radians(grid))


def _strongest(finder: Any, spectra: np.ndarray, band: Sequence[float]) -> float:
    finder.locate_sources(spectra, freq_range=list(band))
    return float(np.degrees(finder.grid.azimuth[finder.grid.values.argmax()]))


@dataclass(frozen=True)
class Peer:
    """A localizer for `rtloc.evaluation.evaluate`: one answer for a whole scene."""

    algorithm: str
    band: tuple[float, float]
    reported: Sequence[float] = tuple(AZIMUTHS)
    """What it reports for a talker alone at each true azimuth."""

    def __call__(self, audio: Floats, sample_rate: int) -> float:
        frames = np.lib.stride_tricks.sliding_window_view(audio.T, FFT_SIZE, axis=1)[:, :: FFT_SIZE // 2]
        raw = _strongest(new_finder(self.algorithm, GRID), np.fft.rfft(frames * _WINDOW).mT, self.band)
        return float(np.interp(raw, self.reported, AZIMUTHS))

    def calibrated(self, anechoic: Protocol, sentences: int = 2) -> Peer:
        """With a rising map from its angles to the true ones, from talkers alone on the head that it is tested on."""
        rng, *_, room = anechoic.setting(0)
        heard = [
            np.median(
                [
                    self(place(draw_sound(anechoic.speech, None, rng)[0], room, a, 0, rng).T, RATE)
                    for _ in range(sentences)
                ]
            )
            for a in AZIMUTHS
        ]
        return replace(self, reported=tuple(optimize.isotonic_regression(heard).x + 1e-4 * AZIMUTHS))


class StreamingSrp:
    """SRP-PHAT asked every hop about the last 0.3 s. It transforms only the new frame."""

    def __init__(self) -> None:
        self._finder = new_finder("SRP", AZIMUTHS)
        self._frame, self._spectra = np.zeros((2, FFT_SIZE)), np.zeros((2, FFT_SIZE // 2 + 1, 30), complex)
        self._hops = 0

    def process(self, block: Floats) -> float:
        """The azimuth after one more hop (160, 2)."""
        self._frame = np.concatenate([self._frame[:, HOP:], block.T], axis=1)
        self._spectra[..., self._hops % 30] = np.fft.rfft(self._frame * _WINDOW)
        self._hops += 1
        return _strongest(self._finder, self._spectra, (500, 4000))


def _blindly(audio: Floats, size: int, demix: Callable[[np.ndarray], np.ndarray]) -> Floats:
    """`demix` goes from spectra (frames, bins, ears) to each source at each ear, (ears, frames, bins, sources)."""
    transform = signal.ShortTimeFFT.from_window("hann", RATE, size, size // 2)
    np.random.seed(0)  # both methods start from NumPy's global generator
    images = demix(transform.stft(audio.T.astype(float)).T)
    return transform.istft(images.transpose(3, 0, 2, 1), k1=len(audio)).mT


def ilrma(audio: Floats, sample_rate: int, talkers: int) -> Floats:
    """50 iterations on windows of 512 samples, projected back to each ear. It cannot have more talkers than ears."""

    def demix(spectra: np.ndarray) -> np.ndarray:
        sources = pyroomacoustics.bss.ilrma(spectra, n_iter=50, proj_back=False)
        return np.array(
            [sources * pyroomacoustics.bss.projection_back(sources, ear).conj() for ear in spectra.transpose(2, 0, 1)]
        )

    return _blindly(audio, 512, demix)


def fast_mnmf2(audio: Floats, sample_rate: int, talkers: int) -> Floats:
    """50 iterations on windows of 1024 samples."""
    return _blindly(audio, 1024, partial(pyroomacoustics.bss.fastmnmf2, n_src=talkers, n_iter=50, mic_index="all"))
