"""The settings that a wearer or a researcher can change, and their checks."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from rtloc.aid.fitting import AUDIOGRAM_HZ, FITTING, PRESCRIPTIONS
from rtloc.errors import RtlocError
from rtloc.grid import Floats, Records
from rtloc.jit.compile import new_state, record
from rtloc.localization.yaw import checked_yaw

type Ear = Mapping[float, float] | Sequence[float] | Floats
type Audiogram = Ear | Sequence[Ear] | Mapping[str, Ear]
"""Hearing thresholds in dB HL. An `Ear` maps frequencies in Hz to thresholds.

It may also list six, for 250, 500, 1000, 2000, 4000 and 6000 Hz, or eleven, for all the standard frequencies.
One `Ear` applies to both ears. Give two as (left, right), or as a mapping with the keys "left" and "right".
"""
_DEFAULT_CEILING = -12.0  # dBFS
_LOWEST_CEILING = -80.0
_HIGHEST_GAIN_DB = 70.0
_SIX_HZ = (250, 500, 1000, 2000, 4000, 6000)
LISTED_HZ = {len(hertz): hertz for hertz in (_SIX_HZ, AUDIOGRAM_HZ)}
"""The frequencies that a plain list of thresholds stands for, by its length."""

CONTROLS = record(
    strength=np.float64,
    held=np.float64,  # the azimuth as it was set. This and the two yaws are NaN where there is none
    held_yaw=np.float64,  # the yaw at that time, or else the first yaw after it
    yaw=np.float64,  # unwrapped
    audiogram=np.dtype((np.float64, (2, len(AUDIOGRAM_HZ)))),
    fitting=FITTING,
)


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
            raise RtlocError("an audiogram must reach from 500 to 2000 Hz at least: the fitting needs those thresholds")
    else:
        hertz, levels = LISTED_HZ[len(given)], given
    return np.interp(
        np.log(AUDIOGRAM_HZ), np.log(hertz), [_checked_number("a threshold in dB HL", x, -20, 130) for x in levels]
    )


def thresholds(audiogram: Any) -> Floats:
    """Convert an `Audiogram` to an array (2 ears, standard frequencies). None means normal hearing."""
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
            f"that is not an audiogram. Give {{Hz: dB HL}}, or dB HL at {', '.join(map(str, _SIX_HZ))} Hz, for both "
            "ears or for each"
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


class Fitting(NamedTuple):
    """The options of `HearingAid` that choose the prescription."""

    prescription: str = "nal-r"
    input_full_scale_spl: float | None = None
    max_gain_db: float = 30.0

    @classmethod
    def checked(cls, prescription: str, input_full_scale_spl: float | None, max_gain_db: float) -> Fitting:
        """Refuse options that are out of range, or that do not go together."""
        if prescription not in PRESCRIPTIONS:
            raise RtlocError(f"there is no prescription {prescription!r}. Choose {' or '.join(PRESCRIPTIONS)}")
        max_gain_db = _checked_number("the highest gain", max_gain_db, 0, _HIGHEST_GAIN_DB)
        if input_full_scale_spl is not None:
            input_full_scale_spl = _checked_number("the input's full scale", input_full_scale_spl, 60, 160)
        elif prescription == "camfit":
            raise RtlocError(
                "compression needs the dB SPL at which a sine reaches full scale at the microphones. "
                "Give --input-full-scale-spl, or input_full_scale_spl in Python"
            )
        return cls(prescription, input_full_scale_spl, max_gain_db)

    def packed(self) -> Records:
        """Pack the options as `FITTING`."""
        return new_state(
            FITTING,
            compresses=self.prescription == "camfit",
            input_full_scale_spl=self.input_full_scale_spl or 0,
            max_gain_db=self.max_gain_db,
        )


class Controls:
    """The aid's controls. Each may be set at any time and from any thread, and acts from the next hop on."""

    def __init__(self, record: Records, hears_behind: bool = True) -> None:
        self._record = record
        self._held, self._held_yaw, self._yaw = (record[name] for name in ("held", "held_yaw", "yaw"))
        self._hears_behind = hears_behind

    @property
    def strength(self) -> float:
        """The strength of the enhancement, from 0 (a delayed pass-through) to 1."""
        return float(self._record["strength"][0])

    @strength.setter
    def strength(self, value: float) -> None:
        self._record["strength"] = _checked_number("strength", value, 0, 1)

    @property
    def hold_azimuth(self) -> float | None:
        """The direction to listen to, in degrees from the head, or None to follow whoever talks.

        With `yaw`, that direction stays fixed in the room, so this value changes as the head turns.
        """
        held, turn = float(self._held[0]), float(self._yaw[0] - self._held_yaw[0])
        return None if math.isnan(held) else held if math.isnan(turn) else math.remainder(held - turn, 360)

    @hold_azimuth.setter
    def hold_azimuth(self, value: float | None) -> None:
        limit = self.max_azimuth
        self._held[0] = math.nan if value is None else _checked_number("the held azimuth", value, -limit, limit)
        self._held_yaw[0] = self._yaw[0]

    @property
    def max_azimuth(self) -> float:
        """How far to each side an azimuth can be held: 180 degrees if front and back can be told apart, or else 90."""
        return 180 if self._hears_behind or self.yaw is not None else 90

    @property
    def yaw(self) -> float | None:
        """The head's heading in degrees, counter-clockwise from any zero. Setting None or NaN keeps the last."""
        return None if math.isnan(yaw := float(self._yaw[0])) else yaw

    @yaw.setter
    def yaw(self, degrees: float | None) -> None:
        if (yaw := checked_yaw(degrees)) is None:
            return
        if (last := self.yaw) is None:
            self._held_yaw[0] = last = yaw
        self._yaw[0] = yaw - 360 * round((yaw - last) / 360)

    def forget_yaw(self) -> None:
        """Go back to no yaw, and to the held azimuth as it was set."""
        self._yaw[0] = self._held_yaw[0] = math.nan

    @property
    def audiogram(self) -> list[list[float]] | None:
        """Each ear's thresholds in dB HL, or None for no gain. There are six if those say all, and otherwise eleven."""
        levels = self._record["audiogram"][0]
        if not levels.any():
            return None
        six = levels[:, np.isin(AUDIOGRAM_HZ, _SIX_HZ)]
        return (six if np.array_equal(thresholds(six), levels) else levels).tolist()

    @audiogram.setter
    def audiogram(self, value: Audiogram | None) -> None:
        self._record["audiogram"] = thresholds(value)

    @property
    def settings(self) -> dict[str, Any]:
        """The controls by name, as values that JSON can hold. `yaw` is among them once it has been given."""
        settings = {"strength": self.strength, "hold_azimuth": self.hold_azimuth, "audiogram": self.audiogram}
        return settings if self.yaw is None else settings | {"yaw": self.yaw}

    def set(
        self, strength: float, hold_azimuth: float | None, audiogram: Audiogram | None, yaw: float | None = None
    ) -> None:
        """Set all the controls."""
        self.yaw = yaw
        self.strength = strength
        self.hold_azimuth = hold_azimuth
        self.audiogram = audiogram
