"""Rooms that place a dry sound at the two ears: measured ones, and ones simulated around a head."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import fft, signal

from rtloc.errors import RtlocError
from rtloc.grid import AZIMUTHS, RATE, Floats
from rtloc.io.sofa import read_sofa
from rtloc.scenes.arrays import ArrayRoom
from rtloc.scenes.heads import TAPS, Head

MIN_SEPARATION = 10.0  # degrees between a talker and a masker
_LONGEST_TAIL = 0.8  # seconds, or in a hall two thirds of the T60. The rest is 40 dB down


def convolve(sound: Floats, impulse: Floats) -> Floats:
    """What the ears (2, samples) hear of `sound` (samples,) through `impulse` (2, taps), cut to the sound's length."""
    return signal.fftconvolve(sound[None], impulse, axes=1)[:, : len(sound)]


@dataclass(frozen=True)
class MeasuredRoom:
    """The responses of a SOFA file that lie on the 5 degree grid."""

    name: str
    azimuths: Floats
    impulses: Floats

    @classmethod
    def read(cls, path: Path) -> MeasuredRoom:
        """Read a room that has at least two grid directions 10 degrees apart."""
        measured = read_sofa(path)
        distance = np.abs(AZIMUTHS[:, None] - measured.azimuths)
        found = distance.min(axis=1) <= 0.5
        if not found.any() or np.ptp(AZIMUTHS[found]) < MIN_SEPARATION:
            raise RtlocError(
                f"{path} lacks the needed directions: two on the 5 degree grid from -90 to 90, at least "
                f"{MIN_SEPARATION:g} degrees apart. Remove it from the folder"
            )
        return cls(measured.name, AZIMUTHS[found], measured.impulses[distance.argmin(axis=1)[found]])

    def impulse(self, azimuth: float, rng: np.random.Generator) -> Floats:
        """The response (2, taps) of one of the room's azimuths."""
        return self.impulses[np.abs(self.azimuths - azimuth).argmin()]

    def t60(self) -> float:
        """Reverberation time in seconds, from the decay between -15 and -35 dB (Schroeder's method)."""
        remaining = np.cumsum(np.square(self.impulses).sum(axis=(0, 1), dtype=float)[::-1])[::-1]
        in_range = (remaining < remaining[0] * 10**-1.5) & (remaining > remaining[0] * 10**-3.5)
        return 3 * int(np.count_nonzero(in_range)) / RATE


@dataclass(frozen=True)
class SimulatedRoom:
    """A few early reflections through the head, then a diffuse tail that decays faster at high frequencies."""

    head: Head
    decay: float
    """T60 in seconds; 0 is anechoic."""
    direct_to_reverberant: float
    """The direct-to-reverberant ratio in dB."""

    azimuths = AZIMUTHS

    @classmethod
    def draw(cls, head: Head, rng: np.random.Generator, anechoic: float = 0.2, harsh: float = 0) -> SimulatedRoom:
        """Draw a room between a booth and a hall, which with probability `anechoic` has no reverberation.

        With probability `harsh` it is instead one in which reverberation dominates, with a T60 of up to 2 s.
        """
        if harsh and rng.random() < harsh:
            return cls(head, np.exp(rng.uniform(np.log(0.3), np.log(2.0))), rng.uniform(-10, 1))
        decay = np.exp(rng.uniform(np.log(0.15), np.log(1.1))) if rng.random() >= anechoic else 0.0
        return cls(head, decay, rng.uniform(-2, 12))

    def farther(self, decibels: float) -> SimulatedRoom:
        """Return the room for a source that is farther away, so that its direct sound is weaker by `decibels`."""
        return replace(self, direct_to_reverberant=self.direct_to_reverberant - decibels)

    def impulse(self, azimuth: float, rng: np.random.Generator) -> Floats:
        """The whole response (2, taps) of a source at `azimuth`."""
        impulse = self.reverberation(azimuth, rng)
        impulse[:, :TAPS] += self.head.at(azimuth)
        return impulse

    def reverberation(self, azimuth: float, rng: np.random.Generator) -> Floats:
        """The response without the direct sound. Each call draws a new place in the room."""
        if not self.decay:
            return np.zeros((self.head.channels, TAPS), np.float32)
        seconds = min(0.05 + 0.8 * self.decay, max(_LONGEST_TAIL, 2 / 3 * self.decay))
        length = fft.next_fast_len(int(RATE * seconds), real=True)
        early = self._reflections(azimuth, length, rng)
        share = rng.uniform(0.2, 0.7)
        tail = self.tail(length, rng)
        mixed = early * np.sqrt(share / np.square(early).sum()) + tail * np.sqrt((1 - share) / np.square(tail).sum())
        ratio = self.direct_to_reverberant + rng.normal(0, 1)
        return (mixed * np.sqrt(np.square(self.head.at(azimuth)).sum() * 10 ** (-ratio / 10))).astype(np.float32)

    def _reflections(self, azimuth: float, length: int, rng: np.random.Generator) -> Floats:
        walls = rng.integers(3, 12)
        # The floor and the ceiling keep the source's azimuth, but their elevation moves them toward the median plane.
        raised = np.degrees(np.arcsin(np.sin(np.radians(azimuth)) * np.cos(np.radians(rng.uniform(25, 70, 2)))))
        directions = np.r_[raised, rng.uniform(-180, 180, walls)]
        delays = np.r_[rng.uniform(0.0015, 0.012, 2), rng.uniform(0.003, 0.04, walls)]
        early = np.zeros((self.head.channels, length))
        for direction, delay in zip(directions, delays, strict=True):
            gain = rng.uniform(0.2, 1) / (1 + delay / 0.008)
            dull = rng.uniform(-0.1, 0.5)
            start = int(delay * RATE)
            early[:, start : start + TAPS] += gain * (1 - dull) * self.head.at(direction)
            early[:, start + 1 : start + 1 + TAPS] += gain * dull * self.head.at(direction)
        return early

    def tail(self, length: int, rng: np.random.Generator) -> Floats:
        """Draw the diffuse part of a response (2, length), at no particular level."""
        time = np.arange(length, dtype=np.float32) / RATE
        noise = rng.standard_normal((self.head.channels, length), np.float32)
        low = signal.lfilter([0.4], [1, -0.6], noise).astype(np.float32)
        slow, fast = (np.exp(np.float32(-6.91 / t60) * time) for t60 in (self.decay, self.decay * rng.uniform(0.5, 1)))
        swell = np.clip((time - 0.004) / rng.uniform(0.005, 0.03), 0, 1)
        return self.head.diffuse((low * slow + (noise - low) * fast * rng.uniform(0.4, 1)) * swell)


type Room = MeasuredRoom | SimulatedRoom | ArrayRoom
