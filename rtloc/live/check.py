"""Checking the wiring from two short recordings of the user: from straight ahead, and from their left."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rtloc.dsp.channel_correction import MAX_DELAY_MS, MAX_GAIN_DB, ChannelCorrector, Mend
from rtloc.dsp.checks.conditions import BOTH
from rtloc.grid import Floats
from rtloc.io.checks import LevelCheck
from rtloc.localization.advice import ConditionLog
from rtloc.localization.localizer import locate
from rtloc.model.model import ModelLike

DELAYED_MS = 0.15  # a longer delay from ahead is a fault. A talker 17 degrees off centre would also cause this much
UNEQUAL_DB = 4.0
_MIN_MOVEMENT_MS = 0.06  # the delay between two microphones 3 cm apart, for a talker at 45 degrees
_SPEECH_DB = 8.0  # speech is at least this far above the quiet parts of the recording
_CLEAR_PEAK = 8.0  # a clear peak is at least this many times the correlation's standard deviation
_WINDOW_SECONDS = 0.2  # much longer than the longest delay
_UPSAMPLING = 8


@dataclass(frozen=True)
class Finding:
    """One fault, and the flag that fixes it, if there is one."""

    name: str
    text: str
    flag: str = ""


class _Cues(NamedTuple):
    lead_ms: float  # by how much the left channel leads
    left_over_right_db: float


def _measure_cues(audio: Floats, rate: int) -> _Cues | None:
    """Measure the delay (by GCC-PHAT) and the level difference between the channels; None if nobody spoke."""
    segment = rate // 50  # 20 ms
    powers = audio[: len(audio) // segment * segment].reshape(-1, segment, 2).var(axis=1).sum(axis=1)
    if np.percentile(powers, 95) <= np.percentile(powers, 5) * 10 ** (_SPEECH_DB / 10):
        return None
    size = int(_WINDOW_SECONDS * rate)
    windows = np.lib.stride_tricks.sliding_window_view(audio, size, axis=0)[:: size // 4]
    frequencies = np.fft.rfftfreq(size, 1 / rate)
    spectra = np.fft.rfft(windows * np.hanning(size)) * ((frequencies > 150) & (frequencies < 5000))
    cross = (spectra[:, 1] * spectra[:, 0].conj()).sum(axis=0)
    correlation = np.fft.irfft(cross / (np.abs(cross) + 1e-30), _UPSAMPLING * size)
    max_lag = int(MAX_DELAY_MS / 1000 * rate * _UPSAMPLING)
    correlation = np.roll(correlation, max_lag)[: 2 * max_lag + 1]
    peak = int(np.abs(correlation).argmax())
    if abs(correlation[peak]) < _CLEAR_PEAK * correlation.std():
        return None
    left, right = np.square(np.abs(spectra)).sum(axis=(0, 2))
    return _Cues(1000 * (peak - max_lag) / _UPSAMPLING / rate, 10 * math.log10(left / right))


def _conditions(audio: Floats, rate: int, numbers: tuple[int, int], model: ModelLike, mend: Mend) -> dict[str, Finding]:
    """Find the engine's own conditions in the corrected audio, so that the check and a run cannot disagree."""
    estimates = locate(ChannelCorrector(mend, rate).process(audio), rate, model, "nmf")
    log = ConditionLog(numbers)
    log.add(estimates[len(estimates) // 2 :])  # by then the checks have had enough sound
    dead = estimates.faulty_channel[-1] != BOTH
    names = {"silent": "dead", "unrelated": "dead" if dead else "unrelated"}
    return {condition: Finding(names.get(condition, condition), advice) for condition, advice in log.lasting.items()}


def diagnose(
    ahead: Floats, left: Floats, rate: int, numbers: tuple[int, int], model: ModelLike = None
) -> list[Finding]:
    """List what is wrong with the channels `numbers`, from their raw audio (frames, 2). The list may be empty."""
    ahead, left = (np.nan_to_num(part.astype(float), posinf=0, neginf=0) for part in (ahead, left))
    both = np.concatenate([ahead, left])
    levels = LevelCheck(rate, numbers)
    levels.add(both)
    findings = [Finding(name, advice) for name, advice in levels.overall().items()]
    if not both.any():
        return findings
    conditions = _conditions(both, rate, numbers, model, Mend())
    if without_direction := [each for each in conditions.values() if each.name in ("dead", "identical")]:
        return findings + without_direction[:1]

    front, side = _measure_cues(ahead, rate), _measure_cues(left, rate)
    if front and side and abs(front.lead_ms) > DELAYED_MS:  # look for the faults that remain once the delay is undone
        conditions = _conditions(both, rate, numbers, model, Mend(delay_ms=-front.lead_ms))
    if "unrelated" in conditions:
        return [*findings, conditions["unrelated"]]
    if front is None or side is None:
        where = "ahead" if front is None else "the left"
        return [
            *findings,
            Finding("no speech", f"no voice from {where} reached both microphones. Speak up, and try again"),
        ]

    # A swap is applied before the other corrections, so their flags refer to the channels after the swap.
    moved = side.lead_ms - front.lead_ms
    sign = -1 if moved < -_MIN_MOVEMENT_MS else 1
    if sign < 0:
        findings.append(Finding("swapped", "left and right are swapped", f"--channels {numbers[1]},{numbers[0]}"))
    elif moved < _MIN_MOVEMENT_MS:
        findings.append(Finding("no movement", "the voice came from the same direction both times. Try again"))
    if "inverted" in conditions:
        text = f"channels {numbers[0]} and {numbers[1]} have opposite polarity"
        findings.append(Finding("inverted", text, "--invert"))
    if abs(front.lead_ms) > DELAYED_MS:
        text = f"channel {numbers[front.lead_ms > 0]} is {abs(front.lead_ms):.2f} ms late"
        findings.append(Finding("delayed", text, f"--delay {-sign * front.lead_ms:.2f}"))
    if abs(level := front.left_over_right_db) > UNEQUAL_DB:
        text = f"channel {numbers[level > 0]} is {abs(level):.0f} dB weaker"
        findings.append(Finding("unequal", text, f"--gain {np.clip(sign * level, -MAX_GAIN_DB, MAX_GAIN_DB):.1f}"))
    if "mismatch" in conditions:
        findings.append(conditions["mismatch"])
    return findings
