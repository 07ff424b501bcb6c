"""The running check of the two channels, which gives each hop its condition."""

from typing import Any

import numpy as np

from rtloc.dsp.checks import noise_floor, spacing, wiring
from rtloc.dsp.checks.conditions import BOTH, IDENTICAL, MISMATCH, OK, SILENT, UNRELATED
from rtloc.grid import HOP
from rtloc.jit.compile import record, subkernel
from rtloc.jit.simd import WIDTH, broadcast, load, reduce_sum

SILENCE = 1e-13  # mean square under which a hop is digital silence: -130 dBFS
# A head shadows speech by about 20 dB at most, and real ears never agree to 37 dB, even for a talker straight ahead.
DEAD = 1e-4  # a channel is silent below this ratio of its power to the other channel's
COPY = 2e-4  # the channels are identical if less than this share of one's power differs from a copy of the other
# One hop may be a single hiss or a pure tone, so it is judged more strictly than the running sums.
_DEAD_HOP = 1e-5
_COPY_HOP = 1e-6
_RETENTION_PER_HOP = 0.97
_RESIDUAL_SMOOTHING_PER_HOP = 0.05
_RECOVERY = 10.0  # the factor by which the residual must rise to end a fault
_JUDGING_HOPS = 10  # between two judgements of the wiring, or of the spacing

STATE = record(
    floor=noise_floor.STATE,
    wiring=wiring.STATE,
    spacing=spacing.STATE,
    sums=np.dtype((np.float64, (3,))),  # leaky sums of the left power, the right power and the cross term
    residual=np.float64,
    level_condition=np.uint8,
    silent_channel=np.int8,
    enabled=np.bool_,
)


@subkernel
def judge_levels(left: float, right: float, cross: float, dead: float, copy: float) -> int:
    """Return OK, SILENT or IDENTICAL, given the sums of two channels' squares and of their product."""
    if min(left, right) < dead * max(left, right):
        return SILENT
    if cross * cross > (1 - copy) * left * right:
        return IDENTICAL
    return OK


@subkernel
def _check_levels(s: Any, left: float, right: float, cross: float) -> None:
    """Update `s.level_condition` from one hop's sums.

    In a pause, a silent or copied channel shows only its own noise, as a working one does. Such a fault ends only
    when the residual rises: the part of the weaker channel's power that is not a copy of the stronger channel.
    """
    for index, value in enumerate((left, right, cross)):
        s.sums[index] = _RETENTION_PER_HOP * s.sums[index] + value + 1e-60
    found = judge_levels(left, right, cross, _DEAD_HOP, _COPY_HOP)
    if found == OK:
        found = judge_levels(s.sums[0], s.sums[1], s.sums[2], DEAD, COPY)
    residual = min(left, right) - cross * cross / max(left, right)
    if found != OK and found != s.level_condition:
        s.level_condition, s.residual = found, residual
        s.silent_channel = right < left
    elif found == OK and residual > _RECOVERY * s.residual:
        s.level_condition = OK
    s.residual += (residual - s.residual) * _RESIDUAL_SMOOTHING_PER_HOP


@subkernel
def check_hop(s: Any, varies: bool, hop: Any) -> None:
    """Write a hop's `has_signal`, `condition`, `faulty_channel` and `spacing`, from its audio and its spectrum."""
    left_sum = right_sum = cross_sum = broadcast(0.0)
    for n in range(0, HOP, WIDTH):
        a, b = load(hop.audio, (0, n)), load(hop.audio, (1, n))
        left_sum, right_sum, cross_sum = left_sum + a * a, right_sum + b * b, cross_sum + a * b
    left, right, cross = reduce_sum(left_sum) * 1.0, reduce_sum(right_sum) * 1.0, reduce_sum(cross_sum) * 1.0
    hop.has_signal = left + right > 2 * HOP * SILENCE

    if hop.has_signal and varies:  # when the input stops suddenly, the high-pass rings out alike in both channels
        if s.enabled:
            _check_levels(s, left, right, cross)
        noise_floor.track_floor(s.floor, hop.power)
        if s.enabled and s.level_condition == OK:
            wiring.observe(s.wiring, s.floor, hop.spectrum, hop.power)
            if s.floor.hops % _JUDGING_HOPS == 0:
                wiring.judge(s.wiring)
        if s.level_condition == OK and s.wiring.condition == OK:
            spacing.observe(s.spacing, s.floor, hop.spectrum, hop.power)
            if s.floor.hops % _JUDGING_HOPS == _JUDGING_HOPS // 2:
                spacing.judge(s.spacing)

    hop.spacing = s.spacing.apparent
    hop.faulty_channel = BOTH
    if s.level_condition != OK:
        hop.condition = s.level_condition
        hop.faulty_channel = s.silent_channel if s.level_condition == SILENT else BOTH
    elif s.wiring.condition != OK:
        hop.condition = s.wiring.condition
        hop.faulty_channel = wiring.dead_channel(s.wiring) if s.wiring.condition == UNRELATED else BOTH
    else:
        hop.condition = MISMATCH if s.spacing.mismatch else OK
