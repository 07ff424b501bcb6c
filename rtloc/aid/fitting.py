"""The gain for a hearing loss: linear by NAL-R, or with wide dynamic range compression by the Cambridge rule."""

from typing import Any

import numpy as np

from rtloc.dsp.stft import WINDOW
from rtloc.grid import BINS, FFT_SIZE, RATE, Floats
from rtloc.jit.compile import record, subkernel
from rtloc.jit.simd import WIDTH, broadcast, load, reduce_sum

AUDIOGRAM_HZ = (125, 250, 500, 750, 1000, 1500, 2000, 3000, 4000, 6000, 8000)
"""The standard audiometric frequencies. Each is the centre of a band, and gains are interpolated between them."""
_AT_500, _AT_1000, _AT_2000 = (AUDIOGRAM_HZ.index(hertz) for hertz in (500, 1000, 2000))

PRESCRIPTIONS = ("nal-r", "camfit")
# A session compares the controls as bytes, so all fields are of one size. A boolean would leave undefined padding.
FITTING = record(compresses=np.int64, input_full_scale_spl=np.float64, max_gain_db=np.float64)

# NAL-R is defined from 250 to 6000 Hz. Beyond that, its nearest constant is used.
_NAL_R_DB = np.array([-17.0, -17, -8, -3, 1, 1, -1, -2, -2, -2, -2])
_SEVERE_MEAN_DB = 60.0
# The correction for a profound loss at 2 kHz, with a row for each 5 dB from 90 dB HL on.
_PROFOUND_LOSSES = np.arange(90.0, 121, 5)
_PROFOUND_DB = np.array(
    [
        np.interp(AUDIOGRAM_HZ, (250, 500, 1000, 1500, 2000), (at_250, at_500, 0, at_1500, at_2000))
        for at_250, at_500, at_1500, at_2000 in [
            (0, 0, 0, 0),
            (4, 3, -1, -2),
            (6, 4, -2, -3),
            (8, 5, -3, -5),
            (11, 7, -3, -6),
            (13, 8, -4, -8),
            (15, 9, -5, -9),
        ]
    ]
).T.copy()

# A band measures the level of the octave around its centre, but of no less than the filters can resolve.
_CENTRES = np.array(AUDIOGRAM_HZ, float)
_LEAST_HALF_WIDTH_HZ = 375.0
LOW_EDGES_HZ = np.minimum(_CENTRES / np.sqrt(2), _CENTRES - _LEAST_HALF_WIDTH_HZ).clip(min=0)
HIGH_EDGES_HZ = np.maximum(_CENTRES * np.sqrt(2), _CENTRES + _LEAST_HALF_WIDTH_HZ).clip(max=RATE / 2)


def _shares(edges: Floats) -> Floats:
    """Return the share (bands, intervals) of each interval between `edges` that lies in each band."""
    overlap = np.minimum(HIGH_EDGES_HZ[:, None], edges[1:]) - np.maximum(LOW_EDGES_HZ[:, None], edges[:-1])
    return overlap.clip(min=0) / np.diff(edges)


# These weights sum the bins' powers to 1 for a full-scale sine.
_BIN_WEIGHTS = _shares((np.arange(BINS + 1) + 0.5) * RATE / FFT_SIZE) * 4 / (FFT_SIZE * np.square(WINDOW).sum())
_BIN_WEIGHTS = _BIN_WEIGHTS.astype(np.float32)

SPEECH_THIRDS_HZ = 1000 * 2 ** (np.arange(-12, 10) / 3)
SPEECH_THIRDS_SPL = -5 + np.array(
    [
        *(38.6, 43.5, 54.4, 57.7, 56.8, 60.2, 60.3, 59.0, 62.1, 62.1, 60.5),
        *(56.8, 53.7, 53.0, 52.0, 48.7, 48.1, 46.8, 45.6, 44.5, 44.3, 43.7),
    ]
)
"""The long-term average spectrum of speech at 65 dB SPL, in third octaves (Byrne et al. 1994)."""
_THIRDS_EDGES_HZ = np.r_[0, SPEECH_THIRDS_HZ * 2 ** (1 / 6)]
_SPEECH_SPL = 10 * np.log10(_shares(_THIRDS_EDGES_HZ) @ 10 ** (SPEECH_THIRDS_SPL / 10))

_CAMBRIDGE_DB = np.array([-11.0, -10, -8, -6, 0, -1, 1, -1, 0, 1, 1])
_NORMAL_THRESHOLD_SPL = np.array([22.1, 11.4, 4.4, 2.4, 2.4, 2.2, -1.3, -5.6, -5.4, 4.3, 12.6])  # in a free field
_SPEECH_RANGE_DB = 38.0  # from the weakest parts of soft speech up to the mean level of ordinary speech
_LEAST_OUTPUT_RANGE_DB = 13.0  # into which that range is compressed, which limits the ratio to 2.92

_ATTACK_ALPHA = 0.63  # per hop: a time constant of 10 ms
_RELEASE_ALPHA = 0.095  # 100 ms
_LEAST_STEP_DB = 0.001  # so that the compressor's gain arrives at its goal
_DECIBELS_PER_HOP = 0.5  # a linear gain moves no faster, so that a change of the audiogram makes no click


@subkernel
def nal_r(thresholds: Floats, band: int) -> float:
    """Return NAL-R's gain in dB (Byrne and Dillon 1986), with NAL-RP's terms for severe and profound losses.

    `thresholds` are one ear's, in dB HL at `AUDIOGRAM_HZ`.
    """
    mean = (thresholds[_AT_500] + thresholds[_AT_1000] + thresholds[_AT_2000]) / 3
    severe = 0.2 * max(mean - _SEVERE_MEAN_DB, 0.0)
    row = min(max((thresholds[_AT_2000] - _PROFOUND_LOSSES[0]) / 5, 0.0), len(_PROFOUND_LOSSES) - 1.000001)
    below, above = _PROFOUND_DB[band, int(row)], _PROFOUND_DB[band, int(row) + 1]
    profound = below + row % 1 * (above - below)
    return 0.15 * mean + severe + 0.31 * thresholds[band] + _NAL_R_DB[band] + profound


@subkernel
def camfit(threshold: float, band: int, level: float) -> float:
    """Return the compressive Cambridge rule's gain in dB, for a `level` in dB SPL in the band.

    Speech at 65 dB SPL gets the linear Cambridge gain, and the weakest parts of soft speech are just audible.
    """
    knee = _SPEECH_SPL[band] - _SPEECH_RANGE_DB
    knee_gain = threshold + _NORMAL_THRESHOLD_SPL[band] - knee
    speech_gain = max(0.48 * threshold + _CAMBRIDGE_DB[band], 0.0)
    output_range = max(_SPEECH_RANGE_DB + speech_gain - knee_gain, _LEAST_OUTPUT_RANGE_DB)
    ratio = max(_SPEECH_RANGE_DB / output_range, 1.0)
    return knee_gain - (1 - 1 / ratio) * max(level - knee, 0.0)


@subkernel
def _level_dbfs(power: Floats, band: int) -> float:
    """Return the louder ear's level in a band. Both ears follow that one level, so compression keeps the ILD."""
    left = right = broadcast(0.0)
    for k in range(0, BINS, WIDTH):
        weights = load(_BIN_WEIGHTS, (band, k))
        left += weights * load(power, (0, k))
        right += weights * load(power, (1, k))
    return 10 * np.log10(max(reduce_sum(left), reduce_sum(right)) + 1e-20)


@subkernel
def toward(value: float, goal: float, step: float) -> float:
    """Move a value toward its goal, by no more than `step`."""
    return min(max(goal, value - step), value + step)


@subkernel
def update_gains(decibels: Floats, fitting: Any, audiogram: Floats, power: Floats, jump: bool) -> None:
    """Move each ear's gains `decibels` (2, bands) toward the prescription, for one hop's `power` (2, bins).

    With `jump`, no sound has come yet, and the gains are set at once to those for ordinary speech.
    """
    for band in range(len(AUDIOGRAM_HZ)):
        level = _SPEECH_SPL[band]
        if fitting.compresses and not jump:
            level = _level_dbfs(power, band) + fitting.input_full_scale_spl
        for ear in range(2):
            thresholds = audiogram[ear]
            goal = 0.0
            if thresholds.any():  # the formulas would give even normal hearing a little gain
                goal = camfit(thresholds[band], band, level) if fitting.compresses else nal_r(thresholds, band)
            goal = min(max(goal, 0.0), fitting.max_gain_db)
            gain = decibels[ear, band]
            step = _DECIBELS_PER_HOP
            if fitting.compresses:
                step = max(abs(goal - gain) * (_ATTACK_ALPHA if goal < gain else _RELEASE_ALPHA), _LEAST_STEP_DB)
            decibels[ear, band] = goal if jump else toward(gain, goal, step)
