"""A head: the two ears' free-field response to any direction of the horizontal plane."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import fft, signal

from rtloc.errors import RtlocError
from rtloc.grid import AZIMUTHS, RATE, SPEED_OF_SOUND, Floats, frontal, wrap
from rtloc.io.sofa import Responses, direct_sound, read_sofa

RESOLUTION = 2.5  # degrees between a head's stored directions
CIRCLE = np.arange(0, 360, RESOLUTION)
ONSET = 24  # the sample of a response at which the direct sound arrives
MIN_RADIUS = 0.03  # metres, of a spherical head
MAX_RADIUS = 0.13  # a larger one delays a sound by more than the cross-correlation spans
TAPS = 112  # the length of a response
MAX_GAP = 10.0  # degrees from a grid direction to the nearest measured one
_FFT_SIZE = 256
_PIECE_LENGTH = 256
_FADE = np.hanning(_PIECE_LENGTH + 1)[:-1].astype(np.float32)
_OMEGA = 2 * np.pi * fft.rfftfreq(_FFT_SIZE)


@dataclass(frozen=True)
class Head:
    """Responses at 16 kHz, every 2.5 degrees around the head."""

    name: str
    impulses: Floats
    """(144, 2, taps) from azimuth 0, turning left. A simulated array has more than two channels."""

    @classmethod
    def read(cls, path: Path) -> Head:
        """The head in a SOFA file. Of a room's responses, only the direct sound is kept."""
        return cls.interpolate(read_sofa(path), str(path))

    @classmethod
    def interpolate(cls, measured: Responses, label: str) -> Head:
        """Fill the circle from measured directions. Where the back was not measured, the front stands in for it."""
        gaps = np.abs(wrap(CIRCLE[:, None] - measured.azimuths)).min(axis=1)
        lacking = [f"{azimuth:g}" for azimuth in AZIMUTHS if gaps[round(azimuth / RESOLUTION)] > MAX_GAP]
        if lacking:
            raise RtlocError(
                f"{label} does not cover the frontal half: nothing within {MAX_GAP:g} degrees of {', '.join(lacking)}. "
                "Measure those directions too"
            )
        whole_circle = gaps.max() <= 1.5 * MAX_GAP
        wanted = wrap(CIRCLE) if whole_circle else frontal(CIRCLE)
        taper = signal.windows.tukey(TAPS, 0.25)
        spectra = fft.rfft(direct_sound(measured.impulses, ONSET, TAPS - ONSET) * taper, _FFT_SIZE)
        count = len(spectra)
        position = np.interp(wanted, *_around(measured.azimuths, whole_circle))
        below = np.floor(position).astype(int)
        share = (position - below)[:, None, None]
        first, second = spectra[below % count], spectra[(below + 1) % count]

        # Averaging two responses that arrive at different times would comb-filter them, so they are aligned first.
        peak = fft.irfft(second * first.conj() * (0.6 * np.pi > _OMEGA), 16 * _FFT_SIZE).argmax(axis=2)[..., None]
        shift = _OMEGA * ((peak + 8 * _FFT_SIZE) % (16 * _FFT_SIZE) - 8 * _FFT_SIZE) / 16
        between = ((1 - share) * first + share * second * np.exp(1j * shift)) * np.exp(-1j * shift * share)
        impulses = fft.irfft(between, _FFT_SIZE)[..., :TAPS]
        return cls(measured.name, (impulses / np.sqrt(np.square(impulses).sum(axis=2).mean())).astype(np.float32))

    @classmethod
    def bare(cls, spacing: float) -> Head:
        """Two omnidirectional microphones `spacing` metres apart, with nothing between them."""
        return cls.free_field(np.array([[0, 0.5], [0, -0.5]]) * spacing, f"microphones {100 * spacing:g} cm apart")

    @classmethod
    def free_field(cls, positions: Floats, name: str = "array") -> Head:
        """Omnidirectional microphones at `positions` (n, 2), in metres from their middle, with nothing between them."""
        towards = np.column_stack([np.cos(np.radians(CIRCLE)), np.sin(np.radians(CIRCLE))])
        offset = np.arange(TAPS) - ONSET + (towards @ positions.T)[..., None] / SPEED_OF_SOUND * RATE
        impulses = np.sinc(offset) * np.cos(np.pi / 2 * np.clip(offset / 16, -1, 1)) ** 2
        return cls(name, impulses.astype(np.float32))

    @classmethod
    def sphere(cls, radius: float = 0.09, microphones: tuple[float, ...] = (90, -90)) -> Head:
        """Make a rigid sphere's responses, from a delay and a one-pole head shadow (Brown and Duda 1998).

        `microphones` are the azimuths at which the microphones sit on the sphere.
        """
        angle = np.abs(np.radians(wrap(CIRCLE[:, None] - microphones)))[..., None]
        crossing = radius / SPEED_OF_SOUND * RATE
        delay = ONSET + crossing * np.where(angle < np.pi / 2, -np.cos(angle), angle - np.pi / 2)
        corner = 0.5j * _OMEGA * crossing
        spectra = (1 + (1.05 + 0.95 * np.cos(1.2 * angle)) * corner) / (1 + corner) * np.exp(-1j * _OMEGA * delay)
        return cls("sphere", fft.irfft(spectra, _FFT_SIZE)[..., :TAPS].astype(np.float32))

    @classmethod
    def with_aids(cls, rng: np.random.Generator) -> Head:
        """Draw a spherical head with two hearing aids: front left, front right, rear left and rear right.

        An aid is tilted, so its microphones may be under 1 cm apart as seen from above.
        """
        radius = rng.uniform(0.078, 0.1)
        middle = rng.uniform(90, 108)
        half = np.degrees(rng.uniform(0.007, 0.017) / radius) / 2
        return cls.sphere(radius, (middle - half, half - middle, middle + half, -middle - half))

    @property
    def channels(self) -> int:
        """The number of microphones."""
        return self.impulses.shape[1]

    def at(self, azimuth: float) -> Floats:
        """The response (2, taps) nearest to an azimuth."""
        return self.impulses[round(azimuth / RESOLUTION) % len(CIRCLE)]

    def mirrored(self) -> Head:
        """The same head with left and right exchanged."""
        return Head(f"{self.name} mirrored", self.impulses[-np.arange(len(CIRCLE)), ::-1])

    @cached_property
    def diffuse_filters(self) -> Floats:
        """The filters (2 ears, 2 noises, taps) that turn two white noises into what the ears hear from all around."""
        spectra = fft.rfft(self.impulses, _FFT_SIZE)
        weights = np.abs(np.cos(np.radians(CIRCLE)))  # each direction stands for its whole cone around the ears' axis
        weights = weights if self.channels == 2 else np.ones(len(CIRCLE))
        covariance = np.einsum("d,daf,dbf->fab", weights / weights.sum(), spectra, spectra.conj())
        values, vectors = np.linalg.eigh(covariance)
        root = (vectors * np.sqrt(np.maximum(values, 0))[:, None]) @ vectors.conj().transpose(0, 2, 1)
        filters = np.roll(fft.irfft(root.transpose(1, 2, 0), _FFT_SIZE), _FFT_SIZE // 2, axis=2)
        return (filters * signal.windows.tukey(_FFT_SIZE, 0.5)).astype(np.float32)

    def diffuse(self, noises: Floats) -> Floats:
        """What the ears (2, samples) hear of a diffuse field, made from two independent `noises` (2, samples)."""
        length = noises.shape[1]
        size = fft.next_fast_len(length + _FFT_SIZE, real=True)
        spectra = (fft.rfft(self.diffuse_filters, size) * fft.rfft(noises, size)).sum(axis=1)
        return fft.irfft(spectra, size)[:, _FFT_SIZE // 2 : _FFT_SIZE // 2 + length]

    def spatialize(self, sound: Floats, path: Floats) -> Floats:
        """What the ears (2, samples) hear of `sound` (samples,) along a `path` of one azimuth a sample."""
        # The sound is cut into pieces that overlap by half. Each is filtered with the response for the azimuth at its
        # middle, which is interpolated between the two nearest stored responses.
        padded = np.pad(sound, (_PIECE_LENGTH // 2, _PIECE_LENGTH))
        pieces = np.lib.stride_tricks.sliding_window_view(padded, _PIECE_LENGTH)[:: _PIECE_LENGTH // 2] * _FADE
        position = path[np.minimum(np.arange(len(pieces)) * _PIECE_LENGTH // 2, len(path) - 1)] / RESOLUTION
        below = np.floor(position).astype(int)
        share = (position % 1).astype(np.float32)[:, None, None]
        spectra = fft.rfft(self.impulses, 3 * _PIECE_LENGTH // 2)
        between = (1 - share) * spectra[below % len(CIRCLE)] + share * spectra[(below + 1) % len(CIRCLE)]
        thirds = fft.irfft(between * fft.rfft(pieces, 3 * _PIECE_LENGTH // 2)[:, None]).reshape(
            len(pieces), self.channels, 3, -1
        )
        binaural = thirds[1:, :, 0] + thirds[:-1, :, 1]
        binaural[1:] += thirds[:-2, :, 2]
        return binaural.transpose(1, 0, 2).reshape(self.channels, -1)[:, : len(sound)]


def _around(azimuths: Floats, whole_circle: bool) -> tuple[Floats, Floats]:
    """Measured azimuths and their row numbers, closed into a ring if they go all around."""
    if whole_circle:
        return np.r_[azimuths[-1] - 360, azimuths, azimuths[0] + 360], np.arange(-1.0, len(azimuths) + 1)
    return azimuths, np.arange(float(len(azimuths)))
