"""The settings that a wearer or a researcher can change, and their checks."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from rtloc.aid.filter_design import AUDIOGRAM_HZ
from rtloc.errors import RtlocError
from rtloc.grid import Floats, Records

type Ear = Mapping[float, float] | Sequence[float] | Floats
type Audiogram = Ear | Sequence[Ear] | Mapping[str, Ear]
"""Hearing thresholds in dB HL. An `Ear` maps frequencies in Hz to thresholds, or lists six for 250 to 6000 Hz.

One `Ear` applies to both ears. Give two as (left, right), or as a mapping with the keys "left" and "right".
"""
_DEFAULT_CEILING = -12.0  # dBFS
_LOWEST_CEILING = -80.0


def _checked_number(name: str, value: object, least: float, most: float) -> float:
    if isinstance(value, Real) and least <= float(value) <= most:
        return float(value)
    raise RtlocError(f"{name} cannot be {value!r}. Give a number from {least:g} to {most:g}")


def _ear_thresholds(given: Any) -> Floats:
    if isinstance(given, Mapping):
        hertz, levels = zip(
            *sorted((_checked_number("a frequency", f, 50, 20000), level) for f, level in given.items()), strict=True
        )
        if hertz[0] > 500 or hertz[-1] < 2000:
            raise RtlocError("an audiogram must reach from 500 to 2000 Hz at least: NAL-R needs those thresholds")
    else:
        hertz, levels = AUDIOGRAM_HZ, given
    return np.interp(
        np.log(AUDIOGRAM_HZ), np.log(hertz), [_checked_number("a threshold in dB HL", x, -20, 130) for x in levels]
    )


def thresholds(audiogram: Any) -> Floats:
    """Convert an `Audiogram` to an array (2 ears, 6 frequencies). None means normal hearing."""
    try:
        if audiogram is None:
            return np.zeros((2, len(AUDIOGRAM_HZ)))
        if isinstance(audiogram, Mapping):
            ears = (audiogram["left"], audiogram["right"]) if {"left", "right"} & set(audiogram) else (audiogram,) * 2
        else:
            ears = audiogram if len(audiogram) == 2 else (audiogram,) * 2
        return np.array([_ear_thresholds(ear) for ear in ears])
    except RtlocError:
        raise
    except KeyError, TypeError, ValueError:
        raise RtlocError(
            f"that is not an audiogram. Give dB HL at {', '.join(map(str, AUDIOGRAM_HZ))} Hz, for both ears or for each"
        ) from None


def ceiling_of(dbfs: float | None, spl: float | None, full_scale_spl: float | None) -> float:
    """Return the ceiling in dBFS, from `dbfs`, or from `spl` and the earphones' level at full scale.

    If both ceilings are given, the lower applies. If neither is given, the default applies.
    """
    if (spl is None) != (full_scale_spl is None):
        raise RtlocError("a ceiling in dB SPL goes with the earphones' level at full scale. Give both, or neither")
    given = [] if dbfs is None else [_checked_number("the ceiling in dBFS", dbfs, _LOWEST_CEILING, 0)]
    if spl is not None:
        full_scale = _checked_number("the level at full scale", full_scale_spl, 60, 150)
        given.append(min(_checked_number("the ceiling in dB SPL", spl, 40, 130) - full_scale, 0))
    return _checked_number("the ceiling in dBFS", min(given, default=_DEFAULT_CEILING), _LOWEST_CEILING, 0)


class Controls:
    """The aid's controls. Each may be set at any time and from any thread, and acts from the next hop on."""

    def __init__(self, record: Records) -> None:
        self._record = record

    @property
    def strength(self) -> float:
        """The strength of the enhancement, from 0 (a delayed pass-through) to 1."""
        return float(self._record["strength"][0])

    @strength.setter
    def strength(self, value: float) -> None:
        self._record["strength"] = _checked_number("strength", value, 0, 1)

    @property
    def hold_azimuth(self) -> float | None:
        """The direction to listen to, in degrees, or None to follow whoever talks."""
        held = float(self._record["held"][0])
        return None if math.isnan(held) else held

    @hold_azimuth.setter
    def hold_azimuth(self, value: float | None) -> None:
        self._record["held"] = math.nan if value is None else _checked_number("the held azimuth", value, -90, 90)

    @property
    def audiogram(self) -> list[list[float]] | None:
        """Each ear's thresholds in dB HL at 250, 500, 1000, 2000, 4000 and 6000 Hz, or None for no gain."""
        levels = self._record["audiogram"][0]
        return levels.tolist() if levels.any() else None

    @audiogram.setter
    def audiogram(self, value: Audiogram | None) -> None:
        self._record["audiogram"] = thresholds(value)

    @property
    def settings(self) -> dict[str, Any]:
        """All three controls by name, as values that JSON can hold."""
        return {"strength": self.strength, "hold_azimuth": self.hold_azimuth, "audiogram": self.audiogram}

    def set(self, strength: float, hold_azimuth: float | None, audiogram: Audiogram | None) -> None:
        """Set all three controls."""
        self.strength = strength
        self.hold_azimuth = hold_azimuth
        self.audiogram = audiogram
