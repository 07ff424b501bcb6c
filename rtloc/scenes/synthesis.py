"""Sounds made from nothing but a random generator: noises, notes, and a stand-in for speech."""

import numpy as np
from scipy import fft

from rtloc.grid import RATE, Floats


def wander(rng: np.random.Generator, length: int, changes_per_second: float) -> Floats:
    """Make a random curve of unit variance that changes about `changes_per_second` times a second."""
    knots = rng.standard_normal(int(length * changes_per_second / RATE) + 3)
    return np.interp(
        np.arange(length) * (changes_per_second / RATE) + rng.random(), np.arange(len(knots)), knots
    ).astype(np.float32)


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Draw a number whose logarithm is uniform."""
    return np.exp(rng.uniform(np.log(low), np.log(high)))


def octaves_of(size: int) -> Floats:
    """Return each FFT bin's distance from 500 Hz, in octaves."""
    return np.log2(np.maximum(fft.rfftfreq(size, 1 / RATE), 40) / 500).astype(np.float32)


def equalise(sound: Floats, rng: np.random.Generator, ripple: float, tilt: float = 0.0) -> Floats:
    """Colour a sound with a smooth random curve of `ripple` dB, plus `tilt` dB an octave above 500 Hz."""
    length = sound.shape[-1]
    size = fft.next_fast_len(length + 512, real=True)
    octaves = octaves_of(size)
    knots = np.linspace(-3.7, 4, rng.integers(4, 14))
    gains = rng.normal(0, ripple, len(knots)) + tilt * np.maximum(knots, 0)
    curve = np.exp(np.interp(octaves, knots, gains * (np.log(10) / 20)).astype(np.float32))
    return fft.irfft(fft.rfft(sound, size) * curve, size)[..., :length]


def coloured_noise(rng: np.random.Generator, shape: int | tuple[int, int]) -> Floats:
    """Steady noise, from hiss to rumble."""
    return equalise(rng.standard_normal(shape, np.float32), rng, rng.uniform(0, 7), rng.uniform(-11, 1))


def modulated_noise(rng: np.random.Generator, length: int) -> Floats:
    """Coloured noise whose level wanders, as a whole and in up to six bands on their own."""
    size = fft.next_fast_len(length, real=True)
    spectrum = fft.rfft(coloured_noise(rng, length), size)
    band = np.digitize(octaves_of(size), np.sort(rng.uniform(-1.5, 3.5, rng.integers(0, 6))))
    changes_per_second = log_uniform(rng, 2, 25)
    depth = rng.uniform(0.2, 2.0)
    together = rng.random()
    common = wander(rng, length, changes_per_second * rng.uniform(0.4, 1))
    ceiling = rng.uniform(0.3, 2.5)
    sound = np.zeros(length, np.float32)
    for number in np.unique(band):
        level = np.sqrt(together) * common + np.sqrt(1 - together) * wander(rng, length, changes_per_second)
        sound += fft.irfft(spectrum * (band == number), size)[:length] * np.exp(depth * np.minimum(level, ceiling))
    return sound


def wind(rng: np.random.Generator, channels: int, length: int) -> Floats:
    """Wind on the microphones: low turbulence that differs at each of them, in gusts that they share."""
    turbulence = equalise(rng.standard_normal((channels, length), np.float32), rng, 2, rng.uniform(-14, -7))
    flutter = np.array([wander(rng, length, 25) for _ in range(channels)])
    return turbulence * np.exp(rng.uniform(0.3, 1.2) * wander(rng, length, 1.5) + 0.4 * flutter)


def harmonics(rng: np.random.Generator, pitch: Floats, slope: float, unevenness: float) -> Floats:
    """A periodic wave that follows `pitch` in Hz, with every harmonic that stays under 8 kHz."""
    numbers = np.arange(1, max(int(RATE / 2 / pitch.max()), 1) + 1)
    levels = numbers**-slope * np.exp(rng.normal(0, unevenness, len(numbers)))
    period = fft.irfft(np.r_[0, levels], 8192)
    return (period / period.std())[(np.cumsum(pitch / RATE) * 8192).astype(int) % 8192].astype(np.float32)


def notes(rng: np.random.Generator, length: int) -> Floats:
    """A made-up instrument that plays a made-up tune."""
    sound = np.zeros(length, np.float32)
    centre = log_uniform(rng, 90, 1100)
    pace = log_uniform(rng, 0.12, 1.5)
    slope = rng.uniform(0.3, 2.5)
    vibrato = rng.choice([0, 0.004, 0.015])
    fade = rng.choice([0, 1.5, 6])
    attack = log_uniform(rng, 0.003, 0.1)
    overlap = rng.uniform(0.7, 2)
    start = 0
    while start < length - 100:
        step = int(RATE * pace * rng.uniform(0.5, 1.5))
        time = np.arange(min(int(step * overlap), length - start)) / RATE
        pitch = centre * 2 ** (rng.integers(-7, 8) / 12) * (1 + vibrato * np.sin(2 * np.pi * rng.uniform(4, 7) * time))
        envelope = np.minimum(time / attack, 1) * np.minimum(time[::-1] / 0.03, 1) * np.exp(-fade * time)
        sound[start : start + len(time)] += harmonics(rng, pitch, slope, 0.7) * envelope * rng.uniform(0.4, 1)
        start += step
    return equalise(sound + rng.standard_normal(length, np.float32) * 10 ** rng.uniform(-3.5, -1.3), rng, 4)


def calls(rng: np.random.Generator, length: int) -> Floats:
    """A made-up animal or engine: bursts of a rough, gliding pitch, through one fixed filter."""
    sound = np.zeros(length, np.float32)
    centre = log_uniform(rng, 60, 700)
    pace = log_uniform(rng, 0.25, 3)
    glide = rng.uniform(0.01, 0.25)
    tremor = rng.choice([0, 0.01, 0.03])
    breath = 10 ** rng.uniform(-1.5, 0.5)
    start = int(rng.uniform(0, 0.3) * RATE)
    rest = rng.choice([0.05, 0.3, 1])
    while start < length - 400:
        count = min(int(RATE * pace * rng.uniform(0.5, 1.5)), length - start)
        shake = wander(rng, count, rng.uniform(10, 60))
        pitch = centre * np.exp(rng.normal(0, 0.08) + glide * wander(rng, count, 2 / pace) + tremor * shake)
        burst = harmonics(rng, pitch, 0.5, 0.3) + breath * rng.standard_normal(count, np.float32)
        envelope = np.sin(np.pi * np.linspace(0, 0.999, count) ** rng.uniform(0.2, 1)) ** rng.uniform(0.2, 1.5)
        sound[start : start + count] = burst * envelope * np.exp(12 * tremor * shake)
        start += count + int(RATE * rng.exponential(rest))
    return equalise(sound, rng, 8, rng.uniform(-8, 0))


def syllables(rng: np.random.Generator, length: int) -> Floats:
    """Synthesize bursts with the pace, pitch and spectrum of speech, so that calibration needs no speech corpus."""
    sound = np.zeros(length, np.float32)
    voice = rng.uniform(85, 250)
    start = 0
    while start < length - 400:
        count = min(int(RATE * rng.uniform(0.06, 0.3)), length - start)
        burst = rng.standard_normal(count, np.float32)
        if voiced := rng.random() < 0.7:
            burst = 0.15 * burst + harmonics(rng, voice * np.exp(0.12 * wander(rng, count, 6)), 0.3, 0.1)
        burst = equalise(burst, rng, 7, -7 if voiced else 1)
        envelope = np.sin(np.pi * np.linspace(0, 0.999, count) ** rng.uniform(0.4, 1)) * rng.uniform(0.3, 1)
        sound[start : start + count] = burst / burst.std() * envelope * (1 if voiced else 0.3)
        start += count + int(RATE * rng.exponential(0.04))
    return sound
