"""Training the per-band networks for pairs of microphones: bare ones of any spacing, and those behind an ear."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy import fft

from rtloc.frontend import band_network
from rtloc.geometry.pair_networks import BEHIND_THE_EAR, SPANS
from rtloc.grid import RATE, SPEED_OF_SOUND, Floats
from rtloc.model.model import Model
from rtloc.progress import Report
from rtloc.scenes.heads import RESOLUTION, Head
from rtloc.scenes.rooms import SimulatedRoom, convolve
from rtloc.training.bands.calibration import SHAPE, Size
from rtloc.training.bands.dataset import DrawParts, Parts, collect, sounds_in_room
from rtloc.training.bands.network import fit_bands
from rtloc.training.sounds import Sounds

NETWORKS = (*SPANS, BEHIND_THE_EAR)
_MARGIN = 256  # samples of zeros, into which the microphones' filters ring
_KNOTS_HZ = np.geomspace(60, 8000, 9)


def _filtered(sound: Floats, decibels: Floats, radians: Floats) -> Floats:
    """Give the two channels of `sound` a level and a phase difference, which are given at `_KNOTS_HZ`."""
    size = fft.next_fast_len(sound.shape[1] + _MARGIN, real=True)
    frequencies = fft.rfftfreq(size, 1 / RATE)
    difference = np.interp(frequencies, _KNOTS_HZ, decibels * np.log(10) / 20 + 1j * radians).astype(np.complex64)
    half = np.exp(difference / 2)
    return fft.irfft(fft.rfft(sound, size) * np.stack([half, 1 / half]), size)[:, : sound.shape[1]]


def _through_microphones(
    angle: float, direct: Floats, diffuse: Floats, masker: Floats, rng: np.random.Generator
) -> Parts:
    """Record a scene with two microphones that differ in gain, in frequency response and in timing."""
    decibels = rng.normal(0, 1.5) + rng.normal(0, rng.uniform(0, 0.8), len(_KNOTS_HZ))
    radians = rng.normal(0, 2) / _KNOTS_HZ + 2 * np.pi * _KNOTS_HZ * rng.normal(0, 1e-6)  # high-pass corners, and skew
    direct, diffuse, masker = (_filtered(sound, decibels, radians) for sound in (direct, diffuse, masker))
    return Parts(angle, direct, diffuse, masker, -8)


def _draw_angle(rng: np.random.Generator) -> float:
    return RESOLUTION * float(np.clip(rng.integers(-37, 38), -36, 36))


def _draw_room(head: Head, rng: np.random.Generator) -> SimulatedRoom:
    """Bare microphones are often farther from the talker than ears are, so their rooms are more reverberant."""
    return replace(SimulatedRoom.draw(head, rng, anechoic=0.15), direct_to_reverberant=rng.uniform(-7, 10))


def _bare_parts(widest: Head, span: float, head: Head, sounds: Sounds, rng: np.random.Generator) -> Parts:
    """Draw a scene around `head`, whose talker has the delay that an angle gives on the `widest` pair.

    A device's body, where there is one, shadows the far microphone and makes the delay vary with frequency.
    """
    angle = _draw_angle(rng)
    dry, diffuse, masker = sounds_in_room(_draw_room(head, rng), angle, 180, sounds, rng)
    direct = convolve(dry, widest.at(angle))
    if rng.random() < 0.4:
        wavelengths = span * _KNOTS_HZ / SPEED_OF_SOUND
        strength = np.minimum(wavelengths, 1) * rng.random()
        side = np.sin(np.radians(angle))
        decibels = strength * (10 * side + rng.normal(0, 2, len(_KNOTS_HZ)))
        radians = strength * rng.normal(0, 0.25, len(_KNOTS_HZ))
        direct = _filtered(direct, decibels, radians)
    return _through_microphones(angle, direct, diffuse, masker, rng)


def _behind_the_ear_parts(head: Head, sounds: Sounds, rng: np.random.Generator) -> Parts:
    """Draw a scene around the left aid. Its angle is 90 degrees ahead, 0 at the wearer's left and -90 behind."""
    angle = _draw_angle(rng)
    on_other_side = abs(angle) > 60 and rng.random() < 0.3
    azimuth = angle - 90 if on_other_side else 90 - angle
    dry, diffuse, masker = sounds_in_room(_draw_room(head, rng), azimuth, 180, sounds, rng)
    pinna = np.minimum(_KNOTS_HZ / 4000, 1)  # which scatters only short waves
    scattering = pinna * rng.normal(0, 2, len(pinna)), pinna * rng.normal(0, 0.15, len(pinna))
    return _through_microphones(angle, _filtered(convolve(dry, head.at(azimuth)), *scattering), diffuse, masker, rng)


def _left_aids(rng: np.random.Generator) -> list[Head]:
    """Draw the front and the rear microphone of many left hearing aids."""
    return [Head("left aid", Head.with_aids(rng).impulses[:, ::2]) for _ in range(60)]


def fit_pair_network(
    model: Model, name: str, sounds: Sounds, size: Size, seed: int, checkpoint: Path | None, report: Report
) -> Model:
    """Return the model with a newly trained network for one of `NETWORKS`."""
    draw: DrawParts
    if name == BEHIND_THE_EAR:
        draw, heads = _behind_the_ear_parts, _left_aids(np.random.default_rng([seed, 8]))
    else:
        draw = partial(_bare_parts, Head.bare(SPANS[name]), SPANS[name])
        heads = [Head.bare(share * SPANS[name]) for share in np.linspace(0.6, 1, 9)]
    examples = collect(draw, heads, sounds, 2, size.examples, seed, report)
    return band_network.spec_of(name).install(model, fit_bands(examples, SHAPE, size.steps, seed, checkpoint, report))
