"""Made-up sirens, beepers, horns and bells. Few recordings of warning sounds are public."""

import numpy as np
from scipy import signal

from rtloc.grid import RATE, Floats
from rtloc.scenes.synthesis import equalise, harmonics, log_uniform, wander


def _pattern(rng: np.random.Generator, length: int, on: float, off: float, count: int, pause: float) -> Floats:
    """Make a gain that is 1 during groups of `count` pulses. `on`, `off` and the `pause` after a group are seconds."""
    group = count * (on + off)
    time = (np.arange(length) / RATE) % (group + pause)
    within = time % (on + off)
    ramp = log_uniform(rng, 0.001, 0.02)
    return (np.clip(np.minimum(within, on - within) / ramp, 0, 1) * (time < group)).astype(np.float32)


def _buzzer(rng: np.random.Generator, pitch: Floats) -> Floats:
    """Follow `pitch` with the wave of an electronic driver: nearly a sine, a square wave, or any other."""
    if rng.random() < 0.4:
        return np.tanh(log_uniform(rng, 0.3, 4) * np.sin(2 * np.pi * np.cumsum(pitch / RATE))).astype(np.float32)
    return harmonics(rng, pitch, rng.choice([4, rng.uniform(0.5, 2.5)]), rng.uniform(0, 1))


def _one_siren(rng: np.random.Generator, length: int) -> Floats:
    shape = rng.choice(["wail", "yelp", "two tones", "whoop"], p=[0.38, 0.22, 0.28, 0.12])
    periods = {"wail": (1.5, 9), "yelp": (0.08, 0.6), "two tones": (0.3, 3), "whoop": (0.3, 4)}
    phase = (np.arange(length) / RATE / log_uniform(rng, *periods[shape]) + rng.random()) % 1
    if shape == "two tones":
        height, span = (phase < 0.5) * 1.0, rng.uniform(1.12, 1.55)
    else:
        peak = 0.999 if shape == "whoop" else rng.uniform(0.2, 0.75)
        curve = rng.uniform(1, 3)  # a capacitor or a motor approaches its goal ever more slowly
        rising, falling = 1 - np.abs(1 - phase / peak) ** curve, np.abs((1 - phase) / (1 - peak)) ** rng.uniform(0.7, 2)
        height, span = np.where(phase < peak, rising, falling), rng.uniform(1.3, 2.9)
    doppler = np.exp(rng.choice([0, 0.015]) * wander(rng, length, 0.4))
    wave = _buzzer(rng, log_uniform(rng, 330, 1000) * (1 + (span - 1) * height) * doppler)
    return wave * np.exp(rng.choice([0, 0.3, 0.6]) * wander(rng, length, rng.uniform(0.5, 8)))


def siren(rng: np.random.Generator, length: int) -> Floats:
    """One siren, or at times two, through a horn loudspeaker."""
    sound = _one_siren(rng, length) + (rng.uniform(0.3, 1) * _one_siren(rng, length) if rng.random() < 0.2 else 0)
    return equalise(sound, rng, 6, rng.uniform(-5, 2))


def beeper(rng: np.random.Generator, length: int) -> Floats:
    """A smoke alarm, an alarm clock, a reversing truck or an electronic telephone."""
    on = log_uniform(rng, 0.04, 1.2)
    off = on * log_uniform(rng, 0.2, 2)
    gain = _pattern(rng, length, on, off, int(rng.integers(1, 7)), rng.choice([0, rng.uniform(0.2, 1.5)]))
    time = np.arange(length) / RATE
    pitch = np.full(length, log_uniform(rng, *((900, 4300) if rng.random() < 0.75 else (300, 900))))
    kind = rng.random()
    if kind < 0.2:  # a warble
        pitch *= 1 + rng.uniform(0.1, 0.35) * (time * rng.uniform(6, 25) % 1 < 0.5)
    elif kind < 0.35:  # each beep is a sweep
        pitch *= np.exp(rng.uniform(-0.5, 0.5) * (time % (on + off)) / on).clip(0.5, 1.7)
    sound = _buzzer(rng, pitch)
    if rng.random() < 0.15:
        sound *= 1 + np.sin(2 * np.pi * rng.uniform(15, 120) * time).astype(np.float32)
    return equalise(sound * gain, rng, 4)


def horn(rng: np.random.Generator, length: int) -> Floats:
    """A vehicle's horn: one to three harsh tones that are about a third apart."""
    lowest = log_uniform(rng, 170, 520)
    on = log_uniform(rng, 0.15, 3)
    gain = _pattern(rng, length, on, log_uniform(rng, 0.06, 0.7), int(rng.integers(1, 5)), rng.uniform(0, 1))
    sound = np.zeros(length, np.float32)
    for tone in range(rng.choice([1, 2, 3], p=[0.25, 0.6, 0.15])):
        pitch = lowest * rng.uniform(1.14, 1.32) ** tone * np.exp(rng.uniform(0, 0.004) * wander(rng, length, 12))
        sound += harmonics(rng, pitch * (0.97 + 0.03 * gain), rng.uniform(0, 0.8), 0.6)
    return equalise(sound * gain, rng, 7, rng.uniform(-6, 1))


def bell(rng: np.random.Generator, length: int) -> Floats:
    """A bicycle's, a door's or a fire bell: a few partials that are not harmonic, struck again and again."""
    time = np.arange(min(length, 2 * RATE)) / RATE
    partials = log_uniform(rng, 600, 3000) * np.cumprod(np.r_[1, rng.uniform(1.02, 1.9, rng.integers(1, 7))])
    ring = np.zeros(len(time))
    for hertz in partials[partials < 0.48 * RATE]:
        ring += rng.lognormal(0, 0.7) * np.sin(2 * np.pi * hertz * time) * np.exp(-time / log_uniform(rng, 0.08, 0.5))
    strikes = np.zeros(length)
    step = int(RATE * (rng.uniform(0.03, 0.09) if rng.random() < 0.6 else rng.uniform(0.25, 1.2)))
    starts = np.arange(0, length - 40, step)
    strikes[starts + rng.integers(40, size=len(starts))] = rng.uniform(0.6, 1, len(starts))
    strikes *= _pattern(rng, length, rng.uniform(0.4, 3), rng.uniform(0.1, 1), 1, 0) > 0 if step < RATE / 10 else 1
    return signal.fftconvolve(strikes, ring)[:length].astype(np.float32)


def made_warning(rng: np.random.Generator, length: int) -> Floats:
    """Draw one of the four kinds."""
    return (siren, beeper, horn, bell)[rng.choice(4, p=[0.42, 0.3, 0.16, 0.12])](rng, length)
