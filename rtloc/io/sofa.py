"""Two-ear impulse responses of the horizontal plane, from a SOFA file."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import sofar
from scipy import fft, signal

from rtloc.errors import RtlocError
from rtloc.grid import RATE, Floats, wrap

MAX_VALUES = 100_000_000
MAX_SECONDS = 30
_MAX_ELEVATION = 1.0  # degrees of elevation that still count as horizontal
_MAX_ARRAY_ELEVATION = 45.0


@dataclass(frozen=True)
class Responses:
    """A head's or a room's responses at 16 kHz."""

    name: str
    azimuths: Floats
    """(directions,) degrees in (-180, 180], rising; positive is left."""
    impulses: Floats
    """(directions, microphones, samples); of two ears, the left is first."""
    mirrored: bool = False
    """The file had left and right the other way round, which is corrected here."""


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    if not path.is_file():
        raise RtlocError(f"{path} is not a file")
    try:
        with sofar.SofaStream(str(path)) as file:
            if file.Data_IR.ndim != 3:
                raise RtlocError(
                    f"{path} has {file.Data_IR.ndim}-dimensional responses. Export it as SimpleFreeFieldHRIR"
                )
            yield file
    except RtlocError:
        raise
    except (OSError, AttributeError, IndexError, RuntimeError, TypeError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise RtlocError(f"{path} is not a SOFA file of impulse responses: {cause}") from error


def receivers_in(path: Path) -> int:
    """Count the microphones of a SOFA file."""
    with _opened(path) as file:
        return int(file.Data_IR.shape[1])


def read_array_sofa(path: Path) -> tuple[Responses, Floats]:
    """Read the responses of any number of microphones, and their positions (microphones, 3) in metres.

    Of several elevations, it takes the one nearest to the horizontal plane.
    """
    with _opened(path) as file:
        azimuths, impulses = _read(path, file, _MAX_ARRAY_ELEVATION)
        positions = _points(file, "ReceiverPosition", impulses.shape[1], (0, 0, 0))
    order = np.argsort(azimuths)
    return Responses(path.stem, azimuths[order], impulses[order].astype(np.float32)), positions


def read_sofa(path: Path) -> Responses:
    """Read two ears' horizontal directions, checking left against right from the responses themselves."""
    with _opened(path) as file:
        if (receivers := file.Data_IR.shape[1]) != 2:
            raise RtlocError(f"{path} has {receivers} receivers. Export the left and the right ear alone")
        azimuths, impulses = _read(path, file, 0)
    mirrored = _is_mirrored(path, azimuths, impulses)
    if mirrored:
        logging.getLogger("rtloc").warning("%s is mirrored: its left is the listener's right. This was corrected", path)
        azimuths = wrap(-azimuths)
    order = np.argsort(azimuths)
    return Responses(path.stem, azimuths[order], impulses[order].astype(np.float32), mirrored)


def _read(path: Path, file: Any, max_elevation: float) -> tuple[Floats, Floats]:
    stored = file.Data_IR
    count, receivers, length = stored.shape
    rate = float(file.Data_SamplingRate[:].flat[0])
    if not 8_000 <= rate <= 768_000:
        raise RtlocError(f"{path} has a sample rate of {rate:g} Hz. Use 8 to 768 kHz")
    if count * receivers * length > MAX_VALUES or length > MAX_SECONDS * rate:
        raise RtlocError(
            f"{path} has over {MAX_VALUES:,} samples, or responses over {MAX_SECONDS} s. Export fewer or shorter ones"
        )

    rows, azimuths = _horizontal(file, count, max_elevation)
    if len(rows) < 2:
        raise RtlocError(f"{path} has {len(rows)} horizontal direction(s). Measure around the head at elevation 0")
    impulses = np.ma.filled(stored[rows], np.nan).astype(float)
    delays = np.broadcast_to(np.asarray(file.Data_Delay[:]), (count, receivers))[rows]
    if not np.isfinite(impulses).all() or not impulses.any(axis=2).all():
        raise RtlocError(f"{path} has responses that are empty or not numbers. Export it again")
    if not np.ptp(delays) < rate:
        raise RtlocError(f"{path} has delays that are over a second or not numbers. Export it again")
    return azimuths, _delay_and_resample(impulses, delays - delays.min(), round(rate))


def _points(file: Any, name: str, count: int, default: tuple[int, int, int]) -> Floats:
    """A position or view as (count, 3) Cartesian points."""
    if not hasattr(file, name):
        return np.broadcast_to(np.array(default, float), (count, 3))
    points = np.broadcast_to(np.asarray(getattr(file, name)[:], float).reshape(-1, 3), (count, 3))
    if getattr(file, f"{name}_Type", "cartesian") != "spherical":
        return points
    azimuth, elevation = np.radians(points[:, :2]).T
    unit = np.stack([np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)], 1)
    is_direction = (points[:, 2:] <= 0) & (name != "ReceiverPosition")  # some files give no distance
    return unit * np.where(is_direction, 1.0, points[:, 2:])


def _horizontal(file: Any, count: int, max_elevation: float) -> tuple[Any, Floats]:
    """Return the row of the farthest source for each azimuth at the lowest elevation, and those azimuths.

    The azimuths are relative to the listener's nose.
    """
    source = _points(file, "SourcePosition", count, (1, 0, 0))
    if file.SourcePosition_Type != "spherical":  # spherical positions are published around the listener
        source = source - _points(file, "ListenerPosition", count, (0, 0, 0))
    view = _points(file, "ListenerView", count, (1, 0, 0))
    azimuths = wrap(np.degrees(np.arctan2(source[:, 1], source[:, 0]) - np.arctan2(view[:, 1], view[:, 0])).round(1))
    tilts = [np.degrees(np.arctan2(p[:, 2], np.hypot(p[:, 0], p[:, 1]))) for p in (source, view)]
    tilts[0] -= np.clip(tilts[0][np.nanargmin(np.abs(tilts[0]))], -max_elevation, max_elevation)
    horizontal = np.flatnonzero((np.abs(tilts) < _MAX_ELEVATION).all(axis=0) & np.isfinite(azimuths))
    horizontal = horizontal[np.argsort(-np.linalg.norm(source[horizontal], axis=1).round(2), kind="stable")]
    rows = np.sort(horizontal[np.unique(azimuths[horizontal].round(1), return_index=True)[1]])
    return rows, azimuths[rows].round(1)


def _delay_and_resample(impulses: Floats, delays: Floats, rate: int) -> Floats:
    if rate != RATE or delays.any():
        margin = round(0.001 * rate)  # space for the ringing of both steps
        impulses = np.pad(impulses, ((0, 0), (0, 0), (margin, margin + int(delays.max()))))
        length = impulses.shape[2]
        impulses = fft.irfft(
            fft.rfft(impulses) * np.exp(-2j * np.pi * fft.rfftfreq(length) * delays[..., None]), length
        )
    ratio = Fraction(RATE, rate).limit_denominator(2000)
    return signal.resample_poly(impulses, ratio.numerator, ratio.denominator, axis=2)


def direct_sound(impulses: Floats, before: int, after: int) -> Floats:
    """Cut each direction's first arrival out of (directions, 2, samples), keeping the delay between the ears."""
    envelope = np.abs(impulses).max(axis=1)
    onsets = (envelope > 0.3 * envelope.max(axis=1, keepdims=True)).argmax(axis=1)
    padded = np.pad(impulses, ((0, 0), (0, 0), (before, after)))
    return np.stack([pair[:, onset : onset + before + after] for pair, onset in zip(padded, onsets, strict=True)])


def _is_mirrored(path: Path, azimuths: Floats, impulses: Floats) -> bool:
    """Decide whether left and right are exchanged: the nearer ear should get a source first, and louder.

    The ITD decides. The ILD decides only where there is no ITD.
    """
    side = np.sin(np.radians(azimuths))
    lateral = np.abs(side) > 0.25
    if not lateral.any():
        raise RtlocError(
            f"{path} has no direction to the side, so left cannot be told from right. Measure the sides too"
        )
    direct = direct_sound(impulses[lateral], 16, 48)
    left, right = fft.rfft(direct, 256).transpose(1, 0, 2)
    correlation = fft.irfft((right * left.conj())[:, :33], 2048)  # below 2 kHz, in eighths of a sample
    itd = ((correlation.argmax(axis=1) + 1024) % 2048 - 1024) / 8
    energy = np.square(direct).sum(axis=2) + 1e-30
    ild = 10 * np.log10(energy[:, 0] / energy[:, 1])
    for cue, threshold in ((itd, 0.2), (ild, 1.0)):
        votes = np.mean(np.sign(cue * side[lateral]) * (np.abs(cue) > threshold))
        if abs(votes) > 0.6:
            return bool(votes < 0)
    raise RtlocError(f"{path} is not a head: neither ear hears a source at its side first or louder. Check its labels")
