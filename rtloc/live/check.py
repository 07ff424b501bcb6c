"""Checking the wiring from two short recordings of the user: from straight ahead, and from their left."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rtloc.dsp import channels
from rtloc.dsp.mend import MAX_DELAY_MS, MAX_GAIN_DB
from rtloc.grid import Floats
from rtloc.live.listener import ALL_ZEROS

DELAYED_MS = 0.15  # from ahead; about 17 degrees of poor aim
UNEQUAL_DB = 4.0
_ASIDE_MS = 0.06  # what two microphones 3 cm apart still show for a talker at 45 degrees
_CLIPPED_SHARE = 0.001
_SPEECH_DB = 8.0  # above the quiet parts
_DEAD = 10 ** (-30 / 10)  # a microphone that only hisses, against one that is spoken to
_CLEAR_PEAK = 8.0  # times the correlation's standard deviation
_FRAME = 0.2  # seconds, well over the longest delay
_UPSAMPLING = 8


@dataclass(frozen=True)
class Finding:
    """One fault, and the flag that mends it, if one does."""

    name: str
    text: str
    flag: str = ""


class _Heard(NamedTuple):
    lead_ms: float  # of the left channel
    inverted: bool
    left_over_right_db: float


def _hear(audio: Floats, rate: int) -> _Heard | None:
    """The loud parts' delay (by GCC-PHAT), polarity and level difference; None if nobody spoke."""
    short = audio[: len(audio) // (rate // 50) * (rate // 50)].reshape(-1, rate // 50, 2).var(axis=1).sum(axis=1)
    if np.percentile(short, 95) <= np.percentile(short, 5) * 10 ** (_SPEECH_DB / 10):
        return None
    size = int(_FRAME * rate)
    frames = np.lib.stride_tricks.sliding_window_view(audio, size, axis=0)[:: size // 4]
    frequencies = np.fft.rfftfreq(size, 1 / rate)
    spectra = np.fft.rfft(frames * np.hanning(size)) * ((frequencies > 150) & (frequencies < 5000))
    cross = (spectra[:, 1] * spectra[:, 0].conj()).sum(axis=0)
    correlation = np.fft.irfft(cross / (np.abs(cross) + 1e-30), _UPSAMPLING * size)
    reach = int(MAX_DELAY_MS / 1000 * rate * _UPSAMPLING)
    correlation = np.roll(correlation, reach)[: 2 * reach + 1]
    peak = int(np.abs(correlation).argmax())
    if abs(correlation[peak]) < _CLEAR_PEAK * correlation.std():
        return None
    left, right = np.square(np.abs(spectra)).sum(axis=(0, 2))
    return _Heard(
        1000 * (peak - reach) / _UPSAMPLING / rate, bool(correlation[peak] < 0), 10 * math.log10(left / right)
    )


def diagnose(ahead: Floats, left: Floats, rate: int, numbers: tuple[int, int]) -> list[Finding]:
    """What is wrong with the channels `numbers`, from their raw audio (frames, 2). Nothing, if all is well."""
    ahead, left = (np.nan_to_num(part.astype(float), posinf=0, neginf=0) for part in (ahead, left))
    both = np.concatenate([ahead, left])
    if not both.any():
        return [Finding("no input", ALL_ZEROS)]
    (first, cross), (_, second) = np.cov(both.T)
    condition = channels.judge(first, second, cross, _DEAD, channels.COPY)
    if condition == channels.SILENT:
        dead = numbers[int(second < first)]
        return [Finding("dead", f"channel {dead} is dead. Check its cable and power, or choose others with --channels")]
    if condition == channels.IDENTICAL:
        advice = "Set the input to stereo and turn off its voice processing, or choose others with --channels"
        return [Finding("identical", f"both channels carry the same signal. {advice}")]

    findings = []
    if (np.abs(both) > 0.99).mean(axis=0).max() > _CLIPPED_SHARE:
        findings.append(Finding("clipping", "the input reaches full scale. Turn the device's input gain down"))
    front, side = _hear(ahead, rate), _hear(left, rate)
    if front is None or side is None:
        where = "ahead" if front is None else "the left"
        return [
            *findings,
            Finding("no speech", f"both microphones did not hear a voice from {where}. Speak up, and try again"),
        ]

    # Swapping comes first, so the other flags are given for the channels as they will be then.
    moved = side.lead_ms - front.lead_ms
    sign = -1 if moved < -_ASIDE_MS else 1
    if sign < 0:
        findings.append(Finding("swapped", "left and right are swapped", f"--channels {numbers[1]},{numbers[0]}"))
    elif moved < _ASIDE_MS:
        findings.append(Finding("no movement", "the voice came from the same direction both times. Try again"))
    if front.inverted:
        findings.append(Finding("inverted", "one channel's polarity is inverted", "--invert"))
    if abs(front.lead_ms) > DELAYED_MS:
        text = f"channel {numbers[front.lead_ms > 0]} is {abs(front.lead_ms):.2f} ms late"
        findings.append(Finding("delayed", text, f"--delay {-sign * front.lead_ms:.2f}"))
    if abs(level := front.left_over_right_db) > UNEQUAL_DB:
        text = f"channel {numbers[level > 0]} is {abs(level):.0f} dB weaker"
        findings.append(Finding("unequal", text, f"--gain {np.clip(sign * level, -MAX_GAIN_DB, MAX_GAIN_DB):.1f}"))
    return findings
