"""The conditions in words. Each line names the channels, the cause and the remedy."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rtloc.dsp.checks.conditions import BOTH, CONDITIONS
from rtloc.geometry.microphones import MAX_CHANNELS
from rtloc.grid import HOPS_PER_SECOND

if TYPE_CHECKING:
    from rtloc.localization.estimates import Estimates

MISWIRED = ("inverted", "unrelated")
"""These conditions are detected only after about a second of sound, so the estimates before that are wrong too."""
LEFT_OUT = "left out"
ALL_CHANNELS = range(1, MAX_CHANNELS + 1)
_LASTING_HOPS = 20
_HEAD_SPACING = 0.2  # in metres. Microphones that seem further apart than this may well be on a head


def _listed(channels: Sequence[int]) -> str:
    *others, last = map(str, channels)
    return f"channels {', '.join(others)} and {last}" if others else f"channel {last}"


def advice_for(result: Any, channels: Sequence[int]) -> str:
    """Write one line about a result's condition. `channels` are the numbers by which the user knows the columns."""
    condition, faulty = CONDITIONS[result["condition"]], result["faulty_channel"]
    both = "the array's channels" if result["in_array"] else _listed(channels[:2])
    if faulty != BOTH and condition in ("silent", "unrelated"):
        ear = "" if result["in_array"] else f" (the {'right' if faulty else 'left'} ear)"
        fault = "is silent" if condition == "silent" else "hears nothing but its own noise"
        return (
            f"channel {channels[faulty]}{ear} {fault}, which gives no direction. Check its microphone, cable and "
            "power, or choose others with --channels"
        )
    if condition == "identical":
        return (
            f"{both} are identical, which gives no direction. Set the input to stereo and turn its voice processing "
            "off, or choose others with --channels"
        )
    if condition == "inverted":
        remedy = "Check their wiring" if result["in_array"] else "Flip one with --invert, or rewire it"
        return f"{both} have opposite polarity, which gives no direction. {remedy}"
    if condition == "unrelated":
        return (
            f"{both} do not hear the same sound at the same time, which gives no direction. Choose two raw microphones "
            "of one device with --channels; rtloc live --check measures a fixed delay, which --delay undoes"
        )
    spacing = result["spacing"]
    remedy = "Use the default model" if spacing > _HEAD_SPACING else "Locate with --microphones METRES"
    return (
        f"the microphones of {both} sound about {100 * spacing:.0f} cm apart, which does not fit the model, so angles "
        f"may be far off. {remedy}, or make a model with rtloc calibrate"
    )


def left_out_advice(result: Any, channels: Sequence[int]) -> str:
    """Write one line about the microphones that an array has left out."""
    causes = {"dead_channels": "dead, or unrelated to the others", "inverted_channels": "inverted"}
    found = []
    for name, cause in causes.items():
        if numbers := [number for column, number in enumerate(channels) if int(result[name]) >> column & 1]:
            found.append(f"{_listed(numbers)} {'are' if len(numbers) > 1 else 'is'} {cause}")
    return f"{'; '.join(found)}. The other microphones go on alone. Check the wiring"


class ConditionLog:
    """Keeps how long each condition has lasted in a stream of estimates, and the latest advice on it."""

    def __init__(self, channels: Sequence[int] | None = None) -> None:
        self._channels = channels
        self._advice: dict[str, str] = {}
        self._hops: Counter[str] = Counter()
        self._active_hops = 0

    def add(self, estimates: Estimates) -> None:
        """Count the conditions of the next hops."""
        self._active_hops += int(np.count_nonzero(estimates.active))
        if advice := estimates.advice(self._channels):
            self._advice |= advice
            self._hops.update(estimates.condition.tolist())
            self._hops[LEFT_OUT] += int(np.count_nonzero(estimates.has_left_out))

    @property
    def lasting(self) -> dict[str, str]:
        """The advice on each condition that has lasted for at least 0.2 s."""
        return {name: advice for name, advice in self._advice.items() if self._hops[name] >= _LASTING_HOPS}

    @property
    def miswiring(self) -> str | None:
        """The advice on faulty wiring if more hops have had such a fault than an active talker, or else None."""
        worst = max(MISWIRED, key=self._hops.__getitem__)
        return self._advice[worst] if sum(self._hops[name] for name in MISWIRED) > self._active_hops else None

    def warn(self, name: str) -> None:
        """Log each lasting condition of the recording called `name`."""
        for condition, advice in self.lasting.items():
            seconds = self._hops[condition] / HOPS_PER_SECOND
            logging.getLogger("rtloc").warning("%s: for %.1f s, %s", name, seconds, advice)
