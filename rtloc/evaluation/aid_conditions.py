"""The conditions that `evaluate_aid` compares: the aid with any settings, or a researcher's own processor."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import signal

from rtloc.aid.hearing_aid import HearingAid
from rtloc.aid.own_mask import MaskGraph
from rtloc.errors import RtlocError
from rtloc.grid import RATE, Floats
from rtloc.model.model import Model

type Processor = Callable[[Floats, int], ArrayLike]
"""Takes a whole scene (frames, 2) and its sample rate, and returns as many frames."""
type Condition = Mapping[str, Any] | Processor
"""Options of `HearingAid`, or a processor. A `hold_azimuth` of "talker" holds each scene's true azimuth."""

_LONGEST_DELAY = RATE // 10


def _new_aid(options: Mapping[str, Any], model: Model, azimuth: float) -> HearingAid:
    held = {"hold_azimuth": azimuth} if options.get("hold_azimuth") == "talker" else {}
    chosen: dict[str, Any] = {"model": model, "check_channels": False, **options, **held}
    return HearingAid(RATE, **chosen)


def _name_of(function: object) -> str:
    return getattr(function, "__qualname__", type(function).__qualname__)


def describe(name: str, condition: Condition, model: Model) -> object:
    """Check a condition before any scene runs, and describe it for the run's identity."""
    if callable(condition):
        return _name_of(condition)
    try:
        aid = _new_aid(condition, model, 0)
    except TypeError as error:
        raise RtlocError(f"condition {name} must be a function, or options of HearingAid: {error}") from error
    described = {key: _name_of(value) if callable(value) else repr(value) for key, value in condition.items()}
    return (
        described
        | {"model": aid.model.identity}
        | ({"mask": aid.setup.mask.digest} if isinstance(aid.setup.mask, MaskGraph) else {})
    )


def _delay_of(before: Floats, after: Floats) -> int:
    """Find a processor's delay by whitened cross-correlation, since a plain one has many peaks for voiced speech."""
    _, cross = signal.csd(before, after, nperseg=4 * _LONGEST_DELAY, axis=0)
    correlation = np.abs(np.fft.irfft(cross / (np.abs(cross) + 1e-30), axis=0)).sum(axis=1)
    return int(correlation[: _LONGEST_DELAY + 1].argmax())


def process(name: str, condition: Condition, model: Model, audio: Floats, azimuth: float) -> tuple[Floats, int]:
    """Run a scene in one condition. Returns the output, and its delay in samples."""
    if not callable(condition):
        aid = _new_aid(condition, model, azimuth)
        return aid.process(audio), round(aid.latency * RATE)
    after = np.asarray(condition(audio.copy(), RATE), np.float32)
    if after.shape != audio.shape or not np.isfinite(after).all():
        raise RtlocError(f"condition {name} must return finite audio of its input's shape, {audio.shape}")
    return after, _delay_of(audio, after)
